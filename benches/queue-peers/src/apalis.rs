//! apalis, tuned. Its index on `lock_by` is dropped: given one, the planner acknowledges a batch by
//! reading every job that the worker has ever held, and a drain takes a minute. All tasks share one worker.

use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

use crate::contender::{Filled, enqueue_rate};
use crate::load::{Load, Payload};

async fn attempt(payload: Payload) -> Result<Option<usize>, BoxDynError> {
    Ok(payload.attempt()?)
}

async fn postgres(url: &str) -> anyhow::Result<PgPool> {
    let pool = PgPoolOptions::new().max_connections(32).connect(url).await?;
    PostgresStorage::setup(&pool).await?;
    sqlx::query("DROP INDEX apalis.LIdx, apalis.idx_apalis_jobs_lock_by").execute(&pool).await?;
    Ok(pool)
}

async fn sqlite(url: &str, connections: u32) -> anyhow::Result<SqlitePool> {
    // Its set-up turns `synchronous` off on one connection, so it gets a pool of its own.
    let set_up = SqlitePool::connect(url).await?;
    SqliteStorage::setup(&set_up).await?;
    sqlx::query("DROP INDEX LIdx").execute(&set_up).await?;
    set_up.close().await;
    let options = url.parse::<SqliteConnectOptions>()?.synchronous(SqliteSynchronous::Full);
    let options = options.pragma("cache_size", "64000").pragma("temp_store", "MEMORY");
    Ok(SqlitePoolOptions::new().max_connections(connections).connect_with(options).await?)
}

pub async fn fill(
    url: &str,
    (load, count): (Load, usize),
    concurrency: usize,
    fetch: usize,
) -> anyhow::Result<Filled> {
    macro_rules! run {
        ($storage:expr, $table:literal) => {{
            let mut storage = $storage;
            let jobs: Vec<Payload> = load.jobs(count).map(|(_, payload)| payload).collect();
            for jobs in jobs.chunks(100_000) {
                storage.push_bulk(jobs.to_vec()).await?;
            }
            let storage = storage.poll_with_interval(Duration::from_millis(1));
            let worker = WorkerBuilder::new("bench").backend(storage).concurrency(concurrency);
            let unfinished = concat!(
                "SELECT CAST(1 AS BIGINT) FROM ",
                $table,
                " WHERE status IN ('Pending', 'Queued', 'Running') LIMIT 1"
            );
            Filled::until_none(url, unfinished, worker.build(attempt).run()).await
        }};
    }
    if url.starts_with("sqlite") {
        let config = apalis_sqlite::Config::default().batch_size(fetch).lock_tasks(false);
        return run!(SqliteStorage::new(&sqlite(url, 10).await?).with_config(config), "Jobs");
    }
    let config = apalis_postgres::Config::default().batch_size(fetch).lock_tasks(false);
    run!(PostgresStorage::new(&postgres(url).await?).with_config(config), "apalis.jobs")
}

pub async fn enqueue(url: &str, clients: usize) -> anyhow::Result<f64> {
    macro_rules! run {
        ($storage:ident, $pool:expr) => {{
            let pool = $pool;
            let push = move |number: usize| {
                let mut storage = $storage::new(&pool);
                async move { Ok(storage.push(number).await?) }
            };
            enqueue_rate(clients, push).await
        }};
    }
    match url.starts_with("sqlite") {
        // Several connections would only sleep on each other's lock.
        true => run!(SqliteStorage, sqlite(url, 1).await?),
        false => run!(PostgresStorage, postgres(url).await?),
    }
}
