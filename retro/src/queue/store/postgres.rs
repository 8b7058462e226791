//! What is particular to PostgreSQL.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgRow};
use sqlx::{ConnectOptions, Connection as _, PgConnection, PgPool};

use super::statements::{Dialect, Statements, Type};
use super::{Access, AsConnection, Connection, IntoStore, Pool, Row, Session, Store};
use crate::queue::Error;

const CHANNEL: &str = "retro_jobs";
const TASKS: &str = "json_array_elements_text($1::json) AS tasks";

/// From this size a batch costs the server more than a flush does, so it pays to settle and claim
/// on two of its cores, in two commits.
pub const LARGE_BATCH: usize = 64;

/// A pool retries a refused connection for this long, during which a worker cannot shut down.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

/// A queue's size swings faster than its statistics follow, and a plan made while it was small
/// would scan it once it is large. These leave only index lookups, planned once.
const WORKER_SETTINGS: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'";

pub static DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    migrations: &[include_str!("migrations/1.postgres.sql")],
    // The key is "retro" in ASCII.
    migration_lock: Some("SELECT pg_advisory_xact_lock(491328402031)"),
    set_up: None,
    tables: "SELECT tablename::text FROM pg_tables
        WHERE tablename IN ('retro_schema', 'retro_jobs')
            AND schemaname = ANY (current_schemas(false))",
    // Only a net for lost notifications, and for retries that a busier worker scheduled.
    poll_interval: Duration::from_secs(1),
    now: "(SELECT floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint)",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    notify: ", pg_notify('retro_jobs', '')",
    tasks: TASKS,
    unpack: |argument, fields| {
        let list = |describe: fn(&(&str, Type)) -> String| {
            fields.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        let columns = list(|(name, kind)| match kind {
            Type::Integer => format!("{name} bigint"),
            Type::Text => format!("{name} text"),
        });
        format!(
            "SELECT * FROM ROWS FROM (json_to_recordset({argument}::json) AS ({columns}))
            WITH ORDINALITY AS batch ({names}, position)",
            names = list(|(name, _)| (*name).to_owned()),
        )
    },
    // A plain equality would let the planner walk the whole primary key, and it does so for a
    // table that was small when it was last analysed.
    is_job: "id = ANY (ARRAY[job])",
    among: |subquery| format!("id = ANY (ARRAY({subquery}))"),
    indexed: |_| "retro_jobs".to_owned(),
    for_each_task: |candidates| {
        format!("{TASKS}, LATERAL (SELECT id, due_at, token {candidates}) AS candidate")
    },
};

pub static STATEMENTS: LazyLock<Statements> = LazyLock::new(|| Statements::new(&DIALECT));

pub async fn open(url: &str, access: Access) -> Result<Store, Error> {
    let options: PgConnectOptions =
        url.parse().map_err(|error: sqlx::Error| Error::BadUrl(error.to_string()))?;
    let failure = |source| Error::Open { location: "the PostgreSQL database".into(), source };
    // A pool would hide the cause behind its own timeout.
    let connection = tokio::time::timeout(ACQUIRE_TIMEOUT, options.connect()).await;
    let connection = connection.unwrap_or_else(|_| Err(crate::TimedOut.into()));
    connection.map_err(failure)?.close().await.map_err(failure)?;

    let pool = PgPoolOptions::new().acquire_timeout(ACQUIRE_TIMEOUT).connect_lazy_with(options);
    let store = Store::new(Pool::Postgres(pool), false);
    store.migrate(access).await?;
    Ok(store)
}

/// Takes connections out of the pool for good, so that their settings reach nobody else, and jobs
/// that exhaust the pool cannot stop their own leases being renewed.
pub async fn dedicate(pool: &PgPool, slots: usize) -> sqlx::Result<Session> {
    let detach = || async {
        let mut connection = pool.acquire().await?.detach();
        connection.as_connection().script(WORKER_SETTINGS).await?;
        Ok::<_, sqlx::Error>(connection)
    };
    let main = detach().await?;
    let spare = if slots >= LARGE_BATCH { Some(detach().await?) } else { None };
    Ok(Session::Dedicated { main, spare })
}

#[crate::retro(on = _ => exponential(2, 100ms).cap(2s).equal_jitter(), reset_after = 10s)]
pub async fn listen(pool: &PgPool, store: &Store) -> sqlx::Result<Infallible> {
    // A listener keeps a connection, which must not be one of the caller's.
    let own = PgPoolOptions::new()
        .max_connections(1)
        .connect_lazy_with((*pool.connect_options()).clone());
    let mut listener = PgListener::connect_with(&own).await?;
    listener.listen(CHANNEL).await?;
    loop {
        // Also after connecting and reconnecting, as notifications may have been missed.
        store.wake_workers();
        listener.try_recv().await?;
    }
}

impl IntoStore for PgPool {
    fn into_store(self) -> Store {
        Store::new(Pool::Postgres(self), true)
    }
}

impl AsConnection for PgConnection {
    fn as_connection(&mut self) -> Connection<'_> {
        Connection::Postgres(self)
    }
}

impl From<PgRow> for Row {
    fn from(row: PgRow) -> Self {
        Self::Postgres(row)
    }
}
