//! apalis, tuned. Its index on `lock_by` is dropped: given one, the planner acknowledges a batch by
//! reading every job that the worker has ever held, and a drain takes a minute.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

use crate::contender::{JOBS, RAN, time};

async fn nothing(_number: usize) -> Result<(), BoxDynError> {
    RAN.fetch_add(1, Relaxed);
    Ok(())
}

macro_rules! run {
    ($url:expr, $storage:expr, $concurrency:expr, $unfinished:literal) => {{
        let mut storage = $storage;
        storage.push_bulk((0..JOBS).collect::<Vec<usize>>()).await?;
        let storage = storage.poll_with_interval(Duration::from_millis(1));
        let worker =
            WorkerBuilder::new("bench").backend(storage).concurrency($concurrency).build(nothing);
        time($url, $unfinished, worker.run()).await
    }};
}

pub async fn drain(
    url: &str,
    synchronous: Option<SqliteSynchronous>,
    concurrency: usize,
    prefetch: usize,
) -> anyhow::Result<Duration> {
    let Some(synchronous) = synchronous else {
        let pool = PgPool::connect(url).await?;
        PostgresStorage::setup(&pool).await?;
        sqlx::query("DROP INDEX apalis.LIdx, apalis.idx_apalis_jobs_lock_by")
            .execute(&pool)
            .await?;
        let config = apalis_postgres::Config::default().batch_size(prefetch).lock_tasks(false);
        let storage = PostgresStorage::new(&pool).with_config(config);
        return run!(
            url,
            storage,
            concurrency,
            "SELECT 1 FROM apalis.jobs WHERE status IN ('Pending', 'Queued', 'Running') LIMIT 1"
        );
    };
    // Its set-up turns `synchronous` off on one connection, so it gets a pool of its own.
    let set_up = SqlitePool::connect(url).await?;
    SqliteStorage::setup(&set_up).await?;
    sqlx::query("DROP INDEX LIdx").execute(&set_up).await?;
    set_up.close().await;
    let options = url.parse::<SqliteConnectOptions>()?.synchronous(synchronous);
    let pool = SqlitePool::connect_with(
        options.pragma("cache_size", "64000").pragma("temp_store", "MEMORY"),
    )
    .await?;
    let config = apalis_sqlite::Config::default().batch_size(prefetch).lock_tasks(false);
    let storage = SqliteStorage::new(&pool).with_config(config);
    run!(
        url,
        storage,
        concurrency,
        "SELECT 1 FROM Jobs WHERE status IN ('Pending', 'Queued', 'Running') LIMIT 1"
    )
}
