//! Upgrading the tables of an older queue.

use retro::queue::{Error, JobState, Priority, Queue};
use retro_tests::store::{Store, start};
use retro_tests::tasks::{job, worker};
use retro_tests::{eventually, on_both_stores};
use sqlx::Connection;

use super::connections::LOCK_WAITS;

on_both_stores!(only_what_needs_the_new_tables_upgrades, a_later_revision_opens_unchanged);

async fn only_what_needs_the_new_tables_upgrades(store: Store) {
    store.load_revision_0().await;
    let (queue, other) = (
        Queue::open_existing(&store.url).await.unwrap(),
        Queue::open_existing(&store.url).await.unwrap(),
    );
    assert_eq!(queue.stats().await.unwrap()[0].count(JobState::Dead), 1);
    assert_eq!(queue.list(None, None, None, 99).await.unwrap().len(), 8);
    assert_eq!(queue.list_dead(None, None, 99).await.unwrap()[0].priority(), Priority::Normal);
    assert!(
        queue.schedules().await.unwrap().is_empty() && !queue.resume("scripted").await.unwrap()
    );
    assert_eq!(queue.replay_all(None).await.unwrap(), 1);
    queue.enqueue(job([])).await.unwrap();
    assert!(!store.has_table("retro_tasks").await);

    let urgent = queue.enqueue(job([]).priority(Priority::High)).await.unwrap();
    assert_eq!(other.inspect(urgent.id()).await.unwrap().priority(), Priority::High);
    assert!(!other.migrate().await.unwrap());
    assert_eq!(store.connect().await.numbers("SELECT version FROM retro_schema").await, [1]);
}

async fn a_later_revision_opens_unchanged(store: Store) {
    store.open().await.close().await;
    let mut sql = store.connect().await;
    sql.run("UPDATE retro_schema SET revision = 9; ALTER TABLE retro_jobs ADD COLUMN later TEXT")
        .await;
    let queue = store.open().await;
    let _running = start(worker(&queue).0);
    assert_eq!(queue.enqueue(job([])).await.unwrap().wait().await.unwrap(), 1);
    assert_eq!(sql.numbers("SELECT revision FROM retro_schema").await, [9]);
}

#[tokio::test]
async fn a_worker_upgrades_but_a_callers_transaction_cannot() {
    let store = Store::sqlite();
    store.load_revision_0().await;
    let queue = Queue::open_existing(&store.url).await.unwrap();
    let mut connection = sqlx::SqliteConnection::connect(&store.url).await.unwrap();
    let refused = queue.enqueue_in(&mut connection, job([]).priority(Priority::High)).await;
    assert!(matches!(refused, Err(Error::NeedsMigration(_))));
    let _running = start(worker(&queue).0);
    assert_eq!(queue.enqueue(job([])).await.unwrap().wait().await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn behind_a_long_transaction_it_gives_way_and_tries_again() {
    let store = Store::postgres();
    store.load_revision_0().await;
    let (mut report, mut sql) = (store.connect().await, store.connect().await);
    let producer = Queue::open_existing(&store.url).await.unwrap();
    report.run("BEGIN; SELECT count(*) FROM retro_jobs").await;
    let url = store.url.clone();
    let upgrade = tokio::spawn(async move { Queue::open(&url).await });
    for _ in 0..2 {
        eventually("it waits", async || sql.numbers(LOCK_WAITS).await == [1]).await;
        producer.enqueue(job([])).await.unwrap();
    }
    assert!(!upgrade.is_finished());
    report.run("COMMIT").await;
    upgrade.await.unwrap().unwrap().pause("scripted").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_may_not_alter_is_told_the_cure_and_then_has_the_new_tables() {
    let store = Store::postgres();
    store.load_revision_0().await;
    let grant = r#"CREATE ROLE "An App" LOGIN; CREATE SCHEMA postgres;
        GRANT SELECT, INSERT, UPDATE, DELETE ON retro_jobs, retro_schema TO "An App""#;
    store.connect().await.run(grant).await;
    let url = store.url.replace("postgres@", "An%20App@");
    let error = Queue::open(&url).await.unwrap_err().to_string();
    assert!(error.contains("run `retro migrate`"), "{error}");

    // The owner's search path now starts with another schema.
    assert!(Queue::open_existing(&store.url).await.unwrap().migrate().await.unwrap());
    let queue = Queue::open(&url).await.unwrap();
    assert!(queue.pause("scripted").await.unwrap() && queue.resume("scripted").await.unwrap());
    assert!(queue.schedules().await.unwrap().is_empty());
}
