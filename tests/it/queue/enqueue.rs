//! The ways in, and a job's handle.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use retro::queue::{Error, Job, JobId, JobState, Queue};
use retro_tests::script::millis;
use retro_tests::store::{Sql, Store, reaches, start};
use retro_tests::tasks::Step::*;
use retro_tests::tasks::{job, worker};
use retro_tests::{eventually, on_both_stores};
use serde_json::json;
use sqlx::Connection;
use tokio::task::JoinSet;

use super::failure;

on_both_stores!(
    a_delayed_job_is_scheduled_until_it_is_due,
    a_unique_key_gives_the_unfinished_job,
    bulk_keeps_its_order_and_is_all_or_nothing,
    bad_jobs_are_refused_by_cause,
    a_job_in_a_transaction_exists_only_if_that_commits,
    a_handle_can_be_had_from_an_id_elsewhere,
    cancelling_stops_a_waiting_or_running_job,
    an_unknown_id_is_an_error,
);

async fn total(queue: &Queue) -> u64 {
    queue.stats().await.unwrap().iter().map(|task| task.count(JobState::Pending)).sum()
}

async fn a_delayed_job_is_scheduled_until_it_is_due(store: Store) {
    let queue = store.open().await;
    let (worker, log) = worker(&queue);
    let _running = start(worker);
    let never = queue.enqueue(job([]).delay(Duration::MAX)).await.unwrap();
    let before = Instant::now();
    queue.enqueue(job([]).delay(millis(200))).await.unwrap().wait().await.unwrap();
    assert!(log.attempts.lock().unwrap()[0].1 - before >= millis(200));
    assert_eq!((never.state().await.unwrap(), log.len()), (JobState::Scheduled, 1));
}

async fn a_unique_key_gives_the_unfinished_job(store: Store) {
    let queue = store.open().await;
    let key = "\0".repeat(255) + "'";
    let mut racers = JoinSet::new();
    for _ in 0..8 {
        let (queue, job) = (store.open().await, job([Block]).unique(&key));
        racers.spawn(async move { queue.enqueue(job).await.unwrap().id() });
    }
    let ids: HashSet<JobId> = racers.join_all().await.into_iter().collect();
    let first = queue.enqueue(job([]).unique(&key)).await.unwrap();
    assert_eq!(ids, HashSet::from([first.id()]));
    assert_ne!(
        queue.enqueue(Job::named("other", json!({})).unique(&key)).await.unwrap().id(),
        first.id()
    );

    let (worker, log) = worker(&queue);
    let _running = start(worker);
    reaches(&first, JobState::Running).await;
    assert_eq!(queue.enqueue(job([]).unique(&key)).await.unwrap().id(), first.id());
    log.gate.cancel();
    first.wait().await.unwrap();
    assert_ne!(queue.enqueue(job([]).unique(&key)).await.unwrap().id(), first.id());
}

async fn bulk_keeps_its_order_and_is_all_or_nothing(store: Store) {
    let queue = store.open().await;
    let numbered = |n: usize| Job::named("numbered", json!({ "n": n }));
    let jobs =
        (0..4_500).map(|n| if n % 2_200 == 7 { numbered(7).unique("seven") } else { numbered(n) });
    let handles = queue.enqueue_all(jobs).await.unwrap();
    for (position, n) in [(0, 0), (7, 7), (8, 8), (2_100, 2_100), (2_207, 7), (4_499, 4_499)] {
        assert_eq!(
            queue.inspect(handles[position].id()).await.unwrap().payload(),
            format!(r#"{{"n":{n}}}"#)
        );
    }
    assert_eq!((handles.len(), total(&queue).await), (4_500, 4_498));

    queue.enqueue_all([numbered(1), Job::named("", json!({}))]).await.unwrap_err();
    // The database refuses the last of three statements, after two have taken effect.
    let trap = "CREATE UNIQUE INDEX trap ON retro_jobs (payload) WHERE task = 'trapped'";
    store.connect().await.run(trap).await;
    let trapped = |n: usize| Job::named("trapped", json!({ "n": n % 4_400 }));
    assert!(matches!(queue.enqueue_all((0..4_500).map(trapped)).await, Err(Error::Database(_))));
    assert!(queue.enqueue_all(Vec::<Job<()>>::new()).await.unwrap().is_empty());
    assert_eq!(total(&queue).await, 4_498);
}

async fn bad_jobs_are_refused_by_cause(store: Store) {
    let queue = store.open().await;
    let sized = |bytes: usize| Job::named("big", json!({ "a": "x".repeat(bytes - 8) }));
    let cases = [
        (sized((1 << 20) + 1), "the payload is 1048577 bytes, over the limit of 1048576"),
        (Job::named("list", [1, 2]), "must be a JSON object"),
        (Job::named("map", HashMap::from([((1, 2), 3)])), "does not encode"),
        (Job::named("nul\0", json!({})), "no control characters"),
        (Job::named("x".repeat(201), json!({})), "1 to 200 bytes"),
        (sized(9).unique("k".repeat(257)), "257 bytes, over the limit of 256"),
    ];
    for (job, cause) in cases {
        let error = queue.enqueue(job).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(total(&queue).await, 0);
    queue.enqueue(sized(1 << 20)).await.unwrap();
    queue.clone().max_payload(2 << 20).enqueue(sized(2 << 20)).await.unwrap();
    let error = queue.max_payload(10).enqueue(sized(11)).await.unwrap_err();
    assert!(matches!(error, Error::PayloadTooLarge { size: 11, limit: 10, .. }));
}

async fn a_job_in_a_transaction_exists_only_if_that_commits(store: Store) {
    let queue = store.open().await;
    let (worker, log) = worker(&queue);
    let _running = start(worker);
    macro_rules! roll_back_then_commit {
        ($connection:expr) => {{
            let mut transaction = $connection.begin().await.unwrap();
            queue.enqueue_in(&mut transaction, job([Gone])).await.unwrap();
            transaction.rollback().await.unwrap();
            let mut transaction = $connection.begin().await.unwrap();
            let handle = queue.enqueue_in(&mut *transaction, job([])).await.unwrap();
            transaction.commit().await.unwrap();
            handle
        }};
    }
    let handle = match store.connect().await {
        Sql::Sqlite(mut connection) => roll_back_then_commit!(connection),
        Sql::Postgres(mut connection) => roll_back_then_commit!(connection),
    };
    assert_eq!((handle.wait().await.unwrap(), log.len()), (1, 1));
}

async fn a_handle_can_be_had_from_an_id_elsewhere(store: Store) {
    let (queue, elsewhere) = (store.open().await, store.open().await);
    let _running = start(worker(&queue).0);
    let id = elsewhere.enqueue(Job::named("scripted", json!({ "steps": [] }))).await.unwrap().id();
    let id = id.to_string().parse().unwrap();
    assert_eq!(elsewhere.handle::<u64>(id).await.unwrap().wait().await.unwrap(), 1);
    assert!(matches!(
        elsewhere.handle::<String>(id).await.unwrap().wait().await,
        Err(Error::BadOutput(..))
    ));
}

async fn cancelling_stops_a_waiting_or_running_job(store: Store) {
    let queue = store.open().await;
    let jobs = queue.enqueue_all([job([Block]), job([]), job([])]).await.unwrap();
    let (worker, log) = worker(&queue);
    let _running = start(worker.concurrency(1));
    eventually("the first job starts", async || log.len() == 1).await;
    assert!(jobs[1].cancel().await.unwrap() && jobs[0].cancel().await.unwrap());

    assert_eq!(jobs[2].wait().await.unwrap(), 1);
    assert!(log.attempt(0).should_stop());
    assert_eq!(log.jobs(), [1, 3]);
    assert_eq!(failure(&jobs[0]).await.state(), JobState::Cancelled);
    assert!(!jobs[2].cancel().await.unwrap());
    assert_eq!(jobs[2].state().await.unwrap(), JobState::Succeeded);
}

async fn an_unknown_id_is_an_error(store: Store) {
    let (queue, id) = (store.open().await, JobId::from(404));
    let errors = [
        queue.handle::<()>(id).await.unwrap_err(),
        queue.inspect(id).await.unwrap_err(),
        queue.replay(id).await.unwrap_err(),
        queue.purge(id).await.unwrap_err(),
    ];
    assert!(
        errors.iter().all(|error| error.to_string().starts_with("there is no job 404")),
        "{errors:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_transaction_that_was_begun_by_hand_decides_whether_the_job_exists() {
    let store = Store::pooled();
    let (queue, mut sql) = (store.open().await, store.connect().await);
    let mut own = <sqlx::PgConnection as sqlx::Connection>::connect(&store.url).await.unwrap();
    for (ending, jobs) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        sqlx::raw_sql("BEGIN").execute(&mut own).await.unwrap();
        queue.enqueue_in(&mut own, job([])).await.unwrap();
        sqlx::raw_sql(ending).execute(&mut own).await.unwrap();
        assert_eq!(sql.numbers("SELECT count(*) FROM retro_jobs").await, [jobs]);
    }
}
