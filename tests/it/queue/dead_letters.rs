//! Counting, listing, replaying, purging and pruning.

use std::time::Duration;

use retro::queue::{Error, JobRecord, JobState, Queue, Worker};
use retro_tests::store::{Store, start};
use retro_tests::tasks::Step::*;
use retro_tests::tasks::{job, worker};
use retro_tests::{eventually, on_both_stores};

use super::failure;

on_both_stores!(
    replay_keeps_the_id_and_resets_the_counts,
    they_are_counted_paged_replayed_and_purged_by_task,
    replay_respects_unique_keys,
    only_dead_letters_outlive_the_retention,
);

#[retro::task(on = _ => stop)]
async fn doomed() -> Result<u64, &'static str> {
    Err("doomed")
}

async fn kill(queue: &Queue, jobs: impl IntoIterator<Item = retro::queue::Job<u64>>) {
    let running = start(worker(queue).0.register(doomed::handler()));
    for job in jobs {
        assert_eq!(failure(&queue.enqueue(job).await.unwrap()).await.state(), JobState::Dead);
    }
    running.stop().await.unwrap();
}

async fn replay_keeps_the_id_and_resets_the_counts(store: Store) {
    let queue = store.open().await;
    let (worker, log) = worker(&queue);
    let _running = start(worker);
    let handle = queue.enqueue(job(vec![Flaky; 9])).await.unwrap();
    failure(&handle).await;
    queue.replay(handle.id()).await.unwrap();
    let record = failure(&handle).await;
    assert_eq!((record.attempts(), record.errors().len()), (4, 8));
    assert_eq!(log.jobs(), [1; 8]);
}

async fn they_are_counted_paged_replayed_and_purged_by_task(store: Store) {
    let queue = store.open().await;
    kill(&queue, (0..6).map(|n| if n % 2 == 0 { job([Unmatched]) } else { doomed::job() })).await;
    let page = async |task, after: Option<i64>| -> Vec<i64> {
        let records = queue.list_dead(task, after.map(Into::into), 2).await.unwrap();
        records.iter().map(JobRecord::id).map(i64::from).collect()
    };
    assert_eq!(
        [page(None, None).await, page(None, Some(2)).await, page(None, Some(6)).await],
        [vec![1, 2], vec![3, 4], vec![]]
    );
    assert_eq!(page(Some("doomed"), Some(2)).await, [4, 6]);
    assert_eq!(queue.count_dead(Some("doomed")).await.unwrap(), 3);
    assert_eq!(queue.purge_all(Some("' OR 1=1 --")).await.unwrap(), 0);

    assert_eq!(queue.replay_all(Some("scripted")).await.unwrap(), 3);
    assert_eq!(queue.replay(1.into()).await.unwrap_err().to_string(), "job 1 is pending, not dead");
    assert!(matches!(queue.purge(1.into()).await, Err(Error::NotDead(_, JobState::Pending))));
    queue.purge(6.into()).await.unwrap();
    assert_eq!(queue.purge_all(None).await.unwrap(), 2);
    assert_eq!(queue.count_dead(None).await.unwrap(), 0);
    assert_eq!(queue.stats().await.unwrap()[0].count(JobState::Pending), 3);
    // An id is an idempotency key, so the purged 6 must not come back.
    assert_eq!(i64::from(queue.enqueue(job([])).await.unwrap().id()), 7);
}

async fn replay_respects_unique_keys(store: Store) {
    let queue = store.open().await;
    kill(&queue, ["a", "a", "b"].map(|key| doomed::job().unique(key))).await;
    queue.enqueue(doomed::job().unique("b")).await.unwrap();
    assert!(matches!(queue.replay(3.into()).await, Err(Error::KeyInUse(_))));
    assert_eq!(queue.replay_all(None).await.unwrap(), 1);
    assert_eq!(queue.count_dead(None).await.unwrap(), 2);
}

async fn only_dead_letters_outlive_the_retention(store: Store) {
    let queue = store.open().await;
    let jobs = queue
        .enqueue_all([job([]), job([Gone]), job([]), job([Unmatched]), job([])])
        .await
        .unwrap();
    jobs[2].cancel().await.unwrap();
    let running = start(worker(&queue).0);
    for job in &jobs {
        let _ = job.wait().await;
    }
    running.stop().await.unwrap();
    let mut sql = store.connect().await;
    sql.run(
        "UPDATE retro_jobs SET finished_at = finished_at - 3600000 * CASE id WHEN 5 \
         THEN 167 ELSE 169 END",
    )
    .await;
    let mut remain = async |worker: Worker, ids: &[i64]| {
        let running = start(worker);
        eventually("pruning", async || {
            sql.numbers("SELECT id FROM retro_jobs ORDER BY id").await == ids
        })
        .await;
        running.stop().await.unwrap();
    };
    remain(worker(&queue).0, &[4, 5]).await;
    remain(worker(&queue).0.retention(Duration::ZERO), &[4]).await;
    assert!(matches!(jobs[0].wait().await, Err(Error::UnknownJob(_))));
}
