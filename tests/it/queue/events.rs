//! A job's events tell what was stored. The runtimes have one thread, whose events are recorded.

use retro::queue::{JobState, Worker};
use retro_tests::events::Events;
use retro_tests::eventually;
use retro_tests::store::{Store, start};
use retro_tests::tasks::Step::{self, *};
use retro_tests::tasks::{Log, job, worker};
use std::sync::Arc;

use super::failure;

#[tokio::test]
async fn an_event_has_the_attempts_number_in_the_record() {
    let (queue, events) =
        (retro::queue::Queue::open("sqlite::memory:").await.unwrap(), Events::record());
    let running = start(worker(&queue).0);
    let steps = [Busy, Busy, Flaky, Fatal("no".into())];
    let record = failure(&queue.enqueue(job(steps)).await.unwrap()).await;
    running.stop().await.unwrap();
    assert_eq!(record.attempts(), 4);
    assert_eq!(
        events.take(&["message", "attempt", "error"]),
        ["retrying 3 flaky", "giving up 4 no", "dead letter no"]
    );
}

async fn a_result_that_was_not_stored_is_not_reported(store: Store) {
    #[retro::task(on = Flaky => constant(1h), max_retries = 1, attempt = attempt)]
    async fn gated(#[state] log: &Log, error: Step) -> Result<(), Step> {
        log.attempts.lock().unwrap().push((attempt, std::time::Instant::now()));
        log.gate.cancelled().await;
        Err(error)
    }
    let (queue, log) = (store.open().await, Arc::new(Log::default()));
    let errors = [Flaky, Gone, Fatal("kept".into())];
    let jobs = queue.enqueue_all(errors.map(gated::job)).await.unwrap();
    let events = Events::record();
    let running = start(Worker::new(&queue).register(gated::handler(Arc::clone(&log))));
    eventually("they start", async || log.len() == 3).await;
    assert!(jobs[0].cancel().await.unwrap() && jobs[1].cancel().await.unwrap());
    log.gate.cancel();
    running.stop().await.unwrap();
    assert_eq!(jobs[1].state().await.unwrap(), JobState::Cancelled);
    assert_eq!(events.take(&["message", "error"]), ["giving up kept", "dead letter kept"]);
}

#[tokio::test]
async fn sqlite_reports_only_what_it_stored() {
    a_result_that_was_not_stored_is_not_reported(Store::sqlite()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_reports_only_what_it_stored() {
    a_result_that_was_not_stored_is_not_reported(Store::postgres()).await;
}
