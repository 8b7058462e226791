use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use serde::{Deserialize, Serialize};

use crate::contender::{RAN, enqueue_rate, time};

#[derive(Clone, Serialize, Deserialize)]
struct Nothing {
    number: usize,
}

impl TaskHandler for Nothing {
    const IDENTIFIER: &'static str = "nothing";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        RAN.fetch_add(1, Relaxed);
        Ok::<(), String>(())
    }
}

pub async fn drain(
    url: &str,
    count: usize,
    concurrency: usize,
    prefetch: usize,
) -> anyhow::Result<Duration> {
    let worker = WorkerOptions::default()
        .database_url(url)
        .concurrency(concurrency)
        .local_queue(LocalQueueConfig::default().with_size(prefetch))
        .complete_job_batch_delay(Duration::from_millis(1))
        .listen_os_shutdown_signals(false)
        .define_job::<Nothing>()
        .init()
        .await?;
    let spec = JobSpec::default();
    let jobs: Vec<_> = (0..count).map(|number| (Nothing { number }, &spec)).collect();
    worker.create_utils().add_jobs(&jobs).await?;
    time(
        url,
        count,
        "SELECT CAST(1 AS BIGINT) FROM graphile_worker._private_jobs LIMIT 1",
        async move { worker.run().await },
    )
    .await
}

pub async fn enqueue(url: &str, clients: usize) -> anyhow::Result<f64> {
    let worker = WorkerOptions::default()
        .database_url(url)
        .max_pg_conn(32)
        .listen_os_shutdown_signals(false);
    let utils = std::sync::Arc::new(worker.define_job::<Nothing>().init().await?.create_utils());
    let add = move |number| {
        let utils = std::sync::Arc::clone(&utils);
        async move { Ok(utils.add_job(Nothing { number }, JobSpec::default()).await.map(drop)?) }
    };
    enqueue_rate(clients, add).await
}
