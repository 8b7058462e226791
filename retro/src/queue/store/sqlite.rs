//! What is particular to SQLite.

use std::sync::LazyLock;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{SqliteConnection, SqlitePool};

use super::statements::{Dialect, Statements};
use super::{Access, AsConnection, Connection, IntoStore, Pool, Row, Session, Store};
use crate::queue::Error;
use crate::sqlx::{Code, code};

const TASKS: &str = "json_each($1) AS tasks";

pub static DIALECT: Dialect = Dialect {
    name: "SQLite",
    migrations: &[include_str!("migrations/1.sqlite.sql")],
    // `BEGIN IMMEDIATE` is the lock.
    migration_lock: None,
    set_up: Some("PRAGMA journal_mode = WAL"),
    tables: "SELECT name FROM sqlite_master WHERE name IN ('retro_schema', 'retro_jobs')",
    // Nothing tells of another process's enqueue, and looking is one cheap read.
    poll_interval: Duration::from_millis(100),
    now: "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
    skip_locked: "",
    notify: "",
    tasks: TASKS,
    unpack: |argument, fields| {
        let fields: String =
            fields.iter().map(|(name, _)| format!(", value ->> '$.{name}' AS {name}")).collect();
        format!("SELECT key AS position {fields} FROM json_each({argument})")
    },
    is_job: "id = job",
    among: |subquery| format!("id IN ({subquery})"),
    indexed: |index| format!("retro_jobs INDEXED BY {index}"),
    // `CROSS JOIN` fixes the order of the loops.
    for_each_task: |candidates| {
        format!(
            "{TASKS} CROSS JOIN retro_jobs AS candidate ON candidate.id IN (SELECT id {candidates})"
        )
    },
};

pub static STATEMENTS: LazyLock<Statements> = LazyLock::new(|| Statements::new(&DIALECT));

pub async fn open(url: &str, access: Access) -> Result<Store, Error> {
    const NOT_A_DATABASE: u8 = 26;
    let options: SqliteConnectOptions =
        url.parse().map_err(|error: sqlx::Error| Error::BadUrl(error.to_string()))?;
    let path = format!("{:?}", options.get_filename());
    // SQLite would take an empty name for a temporary file.
    if options.get_filename().as_os_str().is_empty() {
        return Err(Error::BadUrl("it names no file; write `sqlite://jobs.db`".into()));
    }
    let options =
        options.create_if_missing(access == Access::Create).synchronous(SqliteSynchronous::Full);
    // There is one writer at a time anyway, and waiting for the pool is fairer and quicker than
    // SQLite's sleeping. The connection is never retired, as an in-memory queue lives in it.
    let pool = SqlitePoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
    let store =
        Store::new(Pool::Sqlite(pool.test_before_acquire(false).connect_lazy_with(options)), false);
    match store.migrate(access).await {
        Ok(()) => Ok(store),
        Err(error) => {
            store.close().await;
            Err(match error {
                Error::Database(source)
                    if matches!(code(&source), Some(Code::Sqlite(NOT_A_DATABASE))) =>
                {
                    Error::NotAQueue(format!("{path} is not a SQLite database"))
                }
                Error::Database(source) => Error::Open { location: path, source },
                error => error,
            })
        }
    }
}

pub async fn acquire(pool: &SqlitePool, is_lent: bool) -> sqlx::Result<Session> {
    let mut session = Session::Sqlite(pool.acquire().await?);
    if is_lent {
        session.connection().script("PRAGMA synchronous = FULL").await?;
    }
    Ok(session)
}

impl IntoStore for SqlitePool {
    fn into_store(self) -> Store {
        Store::new(Pool::Sqlite(self), true)
    }
}

impl AsConnection for SqliteConnection {
    fn as_connection(&mut self) -> Connection<'_> {
        Connection::Sqlite(self)
    }
}

impl From<SqliteRow> for Row {
    fn from(row: SqliteRow) -> Self {
        Self::Sqlite(row)
    }
}
