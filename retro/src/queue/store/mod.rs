//! The two databases behind one interface.
//!
//! `statements` holds the SQL that they share, and `sqlite` and `postgres` what differs.

/// Runs the same code on whichever database an enum holds.
macro_rules! on_either {
    ($value:expr, $kind:ident($inner:ident) => $code:expr) => {
        match $value {
            #[cfg(feature = "queue-sqlite")]
            $kind::Sqlite($inner) => $code,
            #[cfg(feature = "queue-postgres")]
            $kind::Postgres($inner) => $code,
        }
    };
}

mod connection;
mod exchange;
#[cfg(feature = "queue-postgres")]
mod postgres;
mod schema;
mod session;
#[cfg(feature = "queue-sqlite")]
mod sqlite;
mod statements;

use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;

pub(super) use connection::{Argument, AsConnection, Connection, Row};
pub(super) use exchange::{Claim, Claimed, Exchanged, Lease, Settlement};
pub(super) use session::Session;
use statements::Statement;

use super::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Create,
    Existing,
}

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// The pool is the caller's, so its settings are not ours and it is not ours to close.
    is_lent: bool,
    wake: watch::Sender<()>,
}

#[derive(Clone)]
enum Pool {
    #[cfg(feature = "queue-sqlite")]
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "queue-postgres")]
    Postgres(sqlx::PgPool),
}

/// `SqlitePool`, `PgPool`, or a reference to one.
pub trait IntoStore {
    #[doc(hidden)]
    fn into_store(self) -> Store;
}

impl<P: IntoStore + Clone> IntoStore for &P {
    fn into_store(self) -> Store {
        self.clone().into_store()
    }
}

impl Store {
    fn new(pool: Pool, is_lent: bool) -> Self {
        Self { pool, is_lent, wake: watch::Sender::new(()) }
    }

    pub(super) async fn open(url: &str, access: Access) -> Result<Self, Error> {
        let scheme = url.split_once(':').map(|(scheme, _)| scheme);
        let missing = |feature| {
            Err(Error::BadUrl(format!("this build of retro lacks the feature `{feature}`")))
        };
        match scheme {
            #[cfg(feature = "queue-sqlite")]
            Some("sqlite") => sqlite::open(url, access).await,
            #[cfg(feature = "queue-postgres")]
            Some("postgres" | "postgresql") => postgres::open(url, access).await,
            _ if scheme == Some("sqlite") => missing("queue-sqlite"),
            _ if matches!(scheme, Some("postgres" | "postgresql")) => missing("queue-postgres"),
            _ => Err(Error::BadUrl("it must start with `sqlite://` or `postgres://`".into())),
        }
    }

    pub(super) async fn close(&self) {
        if !self.is_lent {
            on_either!(&self.pool, Pool(pool) => pool.close().await);
        }
    }

    pub(super) async fn acquire(&self) -> sqlx::Result<Session> {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(pool) => sqlite::acquire(pool, self.is_lent).await,
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) => pool.acquire().await.map(Session::Postgres),
        }
    }

    /// A session for a worker's statements, which it may keep if [`Session::is_dedicated`].
    #[cfg_attr(not(feature = "queue-postgres"), expect(unused_variables))]
    pub(super) async fn acquire_for_worker(&self, slots: usize) -> sqlx::Result<Session> {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => self.acquire().await,
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) => postgres::dedicate(pool, slots).await,
        }
    }

    pub(super) async fn rows(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        self.acquire().await?.connection().rows(statement, arguments).await
    }

    pub(super) async fn execute(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        self.acquire().await?.connection().execute(statement, arguments).await
    }

    pub(super) fn serves(&self, connection: &Connection<'_>) -> bool {
        std::ptr::eq(self.dialect(), connection.statements().dialect)
    }

    /// How often an idle worker looks for jobs that woke nobody.
    pub(super) fn poll_interval(&self) -> Duration {
        self.dialect().poll_interval
    }

    fn dialect(&self) -> &'static statements::Dialect {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => &sqlite::DIALECT,
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(_) => &postgres::DIALECT,
        }
    }

    pub(super) fn wake_workers(&self) {
        self.wake.send_replace(());
    }

    pub(super) fn wake_signal(&self) -> watch::Receiver<()> {
        self.wake.subscribe()
    }

    /// Turns other processes' enqueues into the wake signal, where the database can tell of them.
    pub(super) async fn relay_notifications(self) {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => {}
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) => drop(postgres::listen(pool, &self).await),
        }
    }
}

/// A pool's own `Debug` is left out, as its options may hold a password.
impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.dialect().name)
    }
}

/// An element of the `insert` statement's JSON argument.
#[derive(Serialize)]
pub(super) struct NewJob {
    pub task: String,
    pub payload: String,
    pub delay: i64,
    pub max_retries: Option<i64>,
    pub unique_key: Option<String>,
}

pub(super) fn json(value: &(impl Serialize + ?Sized)) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

/// Whole milliseconds, rounded up, and few enough to add to any timestamp.
pub(super) fn millis(duration: Duration) -> i64 {
    const THOUSAND_YEARS: u128 = 1_000 * 365 * 24 * 60 * 60 * 1_000;
    duration.as_nanos().div_ceil(1_000_000).min(THOUSAND_YEARS) as i64
}

/// The database's clock is read rounded down, so a wait needs one more to never end early.
pub(super) fn delay_millis(delay: Duration) -> i64 {
    millis(delay) + i64::from(!delay.is_zero())
}
