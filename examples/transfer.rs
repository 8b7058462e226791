//! Contended transfers between two accounts, each a serializable PostgreSQL transaction that is
//! retried whole.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Context;
use retro::retro;
use retro::sqlx::is_safe_to_retry;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::task::JoinSet;

const HOW_TO_START: &str = "set DATABASE_URL to a PostgreSQL database.
To start a throwaway one, as a user other than root:
    export PATH=\"$(pg_config --bindir):$PATH\" PGDATA=\"$(mktemp -d)\"
    initdb --username postgres --auth trust
    pg_ctl start --log \"$PGDATA/log\" --options \"-p 5433 -k $PGDATA\"
    DATABASE_URL=postgres://postgres@127.0.0.1:5433/postgres cargo run --example transfer
    pg_ctl stop";

static RETRIES: AtomicU32 = AtomicU32::new(0);

// A transfer is not idempotent, so only errors that certainly changed nothing are retried.
#[retro(
    on = e: sqlx::Error if is_safe_to_retry(e) => exponential(2, 2ms).cap(200ms).full_jitter(),
    max_duration = 30s,
    on_retry = |_| { RETRIES.fetch_add(1, Relaxed); },
)]
async fn transfer(pool: &PgPool, from: i32, to: i32, amount: i64) -> sqlx::Result<()> {
    let mut transaction = pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await?;
    // Always in the same order, so that two transfers cannot deadlock.
    let mut changes = [(from, -amount), (to, amount)];
    changes.sort_unstable();
    for (account, change) in changes {
        sqlx::query("UPDATE retro_example_accounts SET balance = balance + $1 WHERE id = $2")
            .bind(change)
            .bind(account)
            .execute(&mut *transaction)
            .await?;
    }
    transaction.commit().await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL").ok().context(HOW_TO_START)?;
    // A pool would hide a refused connection behind its own timeout.
    let mut admin = PgConnection::connect(&url).await.context("cannot connect to DATABASE_URL")?;
    let create = "DROP TABLE IF EXISTS retro_example_accounts;
        CREATE TABLE retro_example_accounts (id int PRIMARY KEY, balance bigint NOT NULL);
        INSERT INTO retro_example_accounts VALUES (0, 1000), (1, 1000)";
    sqlx::raw_sql(create).execute(&mut admin).await?;

    let pool = PgPool::connect(&url).await?;
    let mut transfers = JoinSet::new();
    for number in 0..100 {
        let pool = pool.clone();
        transfers.spawn(async move { transfer(&pool, number % 2, 1 - number % 2, 10).await });
    }
    transfers.join_all().await.into_iter().collect::<sqlx::Result<()>>()?;

    let select = sqlx::query_scalar("SELECT balance FROM retro_example_accounts ORDER BY id");
    let balances: Vec<i64> = select.fetch_all(&mut admin).await?;
    println!("100 transfers took {} retries. Balances: {balances:?}", RETRIES.load(Relaxed));
    sqlx::raw_sql("DROP TABLE retro_example_accounts").execute(&mut admin).await?;
    Ok(())
}
