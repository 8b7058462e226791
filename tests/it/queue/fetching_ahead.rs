//! A worker that has been running instant jobs meets two that fill its slots for good.

use std::sync::Arc;
use std::time::Duration;

use retro::queue::{Job, JobHandle, Worker};
use retro_tests::store::{Running, Store, start};
use retro_tests::tasks::Step::*;
use retro_tests::tasks::{Log, job, worker};
use retro_tests::{eventually, on_both_stores};

on_both_stores!(
    jobs_behind_slow_ones_go_back_with_nothing_spent,
    shutdown_hands_back_what_has_not_started,
    it_can_be_switched_off,
    it_holds_at_most_half_as_many_as_it_has_run,
    a_job_that_has_lapsed_is_not_fetched_ahead,
    jobs_too_large_to_hold_go_back_and_run_later,
);

const INSTANT: usize = 500;
/// Of the jobs behind the two slow ones.
const EVER_CLAIMED: &str = "SELECT count(*) FROM retro_jobs WHERE id > 502 AND delivery > 0";
const RUNNING: &str = "SELECT count(*) FROM retro_jobs WHERE state = 'running'";
const SPENT: &str = "SELECT count(*) FROM retro_jobs WHERE id > 502 AND (state <> 'pending'
    OR attempts > 0 OR lapses > 0 OR started_at IS NOT NULL OR due_at > created_at + 1)";

/// Gives the handles of `behind`.
async fn fill(store: &Store, behind: Vec<Job<u64>>) -> Vec<JobHandle<u64>> {
    let queue = store.open().await;
    queue.enqueue_all(vec![job([]); INSTANT]).await.unwrap();
    queue.enqueue_all([job([Block]), job([Block])]).await.unwrap();
    queue.enqueue_all(behind).await.unwrap()
}

async fn run_until_blocked(store: &Store, adjust: fn(Worker) -> Worker) -> (Running, Arc<Log>) {
    let (worker, log) = worker(&store.open().await);
    let running = start(adjust(worker.concurrency(2).grace(Duration::ZERO)));
    eventually("both slots are blocked", async || log.len() == INSTANT + 2).await;
    (running, log)
}

async fn number(store: &Store, query: &'static str) -> i64 {
    store.connect().await.numbers(query).await[0]
}

async fn jobs_behind_slow_ones_go_back_with_nothing_spent(store: Store) {
    let behind = fill(&store, vec![job([]); 200]).await;
    let (_blocked, log) = run_until_blocked(&store, |worker| worker).await;
    eventually("it fetches ahead", async || number(&store, EVER_CLAIMED).await > 0).await;
    eventually("they go back", async || number(&store, SPENT).await == 0).await;

    let _idle = start(worker(&store.open().await).0);
    for job in behind {
        assert_eq!(job.wait().await.unwrap(), 1);
    }
    assert_eq!(log.len(), INSTANT + 2);
}

async fn shutdown_hands_back_what_has_not_started(store: Store) {
    fill(&store, vec![job([]); 200]).await;
    let (running, _) = run_until_blocked(&store, |worker| worker).await;
    eventually("it fetches ahead", async || number(&store, EVER_CLAIMED).await > 0).await;
    running.stop().await.unwrap();
    assert_eq!((number(&store, SPENT).await, number(&store, RUNNING).await), (0, 0));
}

/// Gives how many of the jobs behind the slow ones it claimed.
async fn claimed_behind(store: &Store, adjust: fn(Worker) -> Worker) -> i64 {
    let (running, _) = run_until_blocked(store, adjust).await;
    eventually("it holds only what runs", async || number(store, RUNNING).await == 2).await;
    running.stop().await.unwrap();
    number(store, EVER_CLAIMED).await
}

async fn it_can_be_switched_off(store: Store) {
    fill(&store, vec![job([]); 200]).await;
    assert_eq!(claimed_behind(&store, |worker| worker.fetch_ahead(false)).await, 0);
}

async fn it_holds_at_most_half_as_many_as_it_has_run(store: Store) {
    fill(&store, vec![job([]); 1_000]).await;
    let claimed = claimed_behind(&store, |worker| worker).await;
    assert!(claimed <= INSTANT as i64 / 2, "{claimed}");
}

async fn a_job_that_has_lapsed_is_not_fetched_ahead(store: Store) {
    fill(&store, vec![job([]); 200]).await;
    store.connect().await.run("UPDATE retro_jobs SET lapses = 1 WHERE id > 502").await;
    assert_eq!(claimed_behind(&store, |worker| worker).await, 0);
}

async fn jobs_too_large_to_hold_go_back_and_run_later(store: Store) {
    let behind = fill(&store, vec![job([Fatal("x".repeat(1_000_000))]); 24]).await;
    let (_running, log) = run_until_blocked(&store, |worker| worker).await;
    eventually("it fetches ahead", async || number(&store, EVER_CLAIMED).await > 0).await;
    log.gate.cancel();
    for job in behind {
        let record = super::failure(&job).await;
        assert!(record.attempts() == 1 && super::last_error(&record).contains("xxx"));
    }
}

/// A claim rewrites each row, in memory until its statement ends.
#[tokio::test(flavor = "multi_thread")]
async fn sqlite_takes_no_row_that_it_cannot_hold() {
    let store = Store::sqlite();
    fill(&store, vec![job([Fatal("x".repeat(1_000_000))]); 48]).await;
    let megabytes = claimed_behind(&store, |worker| worker).await;
    assert!(megabytes <= 32, "{megabytes}");
}
