//! Records the queue's gauges as metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use metrics::gauge;

use super::backoff::Backoff;
use crate::queue::{Error, Queue, TaskGauges};

/// Prometheus is usually set to scrape no more often than this.
const INTERVAL: Duration = Duration::from_secs(15);

/// A task in `known` reads zero while it has no job, and so does any that has had one.
pub async fn publish(queue: Queue, mut known: BTreeSet<String>) {
    let mut backoff = Backoff::new(module_path!(), INTERVAL);
    loop {
        let pause = match queue.gauges().await {
            Ok(tasks) => {
                let now: BTreeSet<String> = tasks.iter().map(|it| it.task.clone()).collect();
                let empty = |task: &String| TaskGauges { task: task.clone(), ..Default::default() };
                known.difference(&now).map(empty).chain(tasks).for_each(record);
                known.extend(now);
                backoff.reset();
                INTERVAL
            }
            Err(Error::Database(error)) => backoff.after("gauges", &error),
            Err(_) => INTERVAL,
        };
        tokio::time::sleep(pause).await;
    }
}

fn record(TaskGauges { task, due, oldest_due, dead }: TaskGauges) {
    gauge!("retro_jobs_due", "task" => task.clone()).set(due as f64);
    gauge!("retro_oldest_due_seconds", "task" => task.clone()).set(oldest_due.unwrap_or_default());
    gauge!("retro_dead_letters", "task" => task).set(dead as f64);
}
