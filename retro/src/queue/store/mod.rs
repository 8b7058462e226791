//! The two databases behind one interface.
//!
//! Its methods are typed: no SQL and no column number leaves this folder. `statements` holds the SQL
//! that the databases share, and `sqlite` and `postgres` what differs. A program's calls go through
//! `operation`, and a worker's through a `Line`.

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

#[cfg(feature = "web")]
pub(super) mod browsing;
mod connection;
mod dead;
mod delivery;
mod exchange;
pub(super) mod failure;
mod group_commit;
mod insert;
mod jobs;
mod limits;
mod line;
mod mailbox;
mod operation;
mod parameters;
#[cfg(feature = "queue-postgres")]
mod postgres;
mod right_of_way;
pub(super) mod schedules;
mod schema;
mod session;
#[cfg(feature = "queue-sqlite")]
mod sqlite;
#[cfg(all(feature = "queue-sqlite", unix))]
mod sqlite_file;
mod statements;
mod tasks;
mod upkeep;
mod waiting;
mod wake;

use std::fmt::Write;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;

use connection::{Argument, Row};
pub(super) use connection::{AsConnection, Connection};
pub(super) use dead::Death;
pub(super) use delivery::{Claimed, Lease, Settlement};
pub(super) use exchange::{Claim, Exchanged, NextDue};
use failure::{uncommitted, within};
pub(super) use insert::NewJob;
pub(super) use line::{Line, Role};
use mailbox::Mailbox;
use session::Session;
use statements::Statement;
pub(super) use tasks::{Limits, Rate, Tasks};
pub(super) use upkeep::PruneCursor;
pub(super) use waiting::LONGEST_PAUSE;

use super::Error;
use crate::scope::in_force::outside;

/// Far longer than any healthy statement, yet a caller hears of a dead connection in good time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Create,
    Existing,
}

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// The web pages' own connections to a SQLite file, once they have any.
    readers: Arc<OnceLock<Pool>>,
    /// The pool is the caller's, so its settings are not ours and it is not ours to close.
    is_lent: bool,
    pub(super) server: Server,
    pub(super) timeout: Duration,
    is_current: Arc<AtomicBool>,
    wake: Arc<wake::Wake>,
    enqueues: Arc<Mailbox<group_commit::Request>>,
    waiters: Arc<Mailbox<waiting::Waiter>>,
    right_of_way: right_of_way::RightOfWay,
}

/// What opening the queue found out.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(all(feature = "queue-sqlite", feature = "queue-postgres")), allow(dead_code))]
pub(super) struct Server {
    /// A session may be another client's from one transaction to the next.
    pub is_pooled: bool,
    pub is_too_old: bool,
    /// Its encoding lacks some characters.
    pub wants_ascii: bool,
    /// A SQLite database that no second connection can reach.
    pub is_private: bool,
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
        Self {
            pool,
            readers: Arc::default(),
            is_lent,
            server: Server::default(),
            timeout: DEFAULT_TIMEOUT,
            is_current: Arc::default(),
            wake: Arc::default(),
            enqueues: Arc::default(),
            waiters: Arc::default(),
            right_of_way: Default::default(),
        }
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

    pub(super) fn with_patience(&self, patience: Duration) -> Self {
        Self { timeout: self.timeout.min(patience), ..self.clone() }
    }

    pub(super) async fn close(&self) {
        for pool in self.readers.get().into_iter().chain((!self.is_lent).then_some(&self.pool)) {
            on_either!(pool, Pool(pool) => pool.close().await);
        }
    }

    /// Learns what the database is, and with `Access::Create` brings its tables up to date.
    #[cfg_attr(not(feature = "queue-postgres"), expect(unused_mut))]
    pub(super) async fn prepare(mut self, access: Access) -> Result<Self, Error> {
        let prepared = async {
            #[cfg(feature = "queue-postgres")]
            #[allow(irrefutable_let_patterns)]
            if let Pool::Postgres(pool) = self.pool.clone() {
                within(self.timeout, postgres::survey(&pool, &mut self)).await?;
            }
            let is_private = outside(self.examine(access)).await?;
            if access == Access::Create {
                self.migrate().await?;
            }
            Ok(is_private)
        };
        match prepared.await {
            Ok(is_private) => Ok(Self { server: Server { is_private, ..self.server }, ..self }),
            Err(error) => {
                self.close().await;
                Err(error)
            }
        }
    }

    async fn acquire(&self, patience: Duration) -> sqlx::Result<Session> {
        let session = within(patience, async {
            match &self.pool {
                #[cfg(feature = "queue-sqlite")]
                Pool::Sqlite(pool) => {
                    sqlite::Link::from_pool(pool, self.is_lent).await.map(Session::Sqlite)
                }
                #[cfg(feature = "queue-postgres")]
                Pool::Postgres(pool) => postgres::Link::from_pool(pool, self.server.is_pooled)
                    .await
                    .map(Session::Postgres),
            }
        });
        let session = session.await.map_err(uncommitted)?;
        self.right_of_way.give_way().await;
        Ok(session)
    }

    #[cfg_attr(not(feature = "queue-sqlite"), expect(unused_variables))]
    async fn dedicate(&self, role: Role) -> sqlx::Result<Session> {
        if on_either!(&self.pool, Pool(pool) => pool.is_closed()) {
            return Err(sqlx::Error::PoolClosed);
        }
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(pool) if role == Role::Isolated && !self.server.is_private => {
                sqlite::Link::dedicated(pool).await.map(Session::Sqlite)
            }
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => self.acquire(self.timeout).await,
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) => {
                postgres::Link::dedicated(pool, self.server.is_pooled).await.map(Session::Postgres)
            }
        }
    }

    fn close_idle_connections(&self) {
        match &self.pool {
            // An in-memory queue lives in its connection.
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => {}
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(pool) => {
                let idle = std::iter::from_fn(|| pool.try_acquire()).take(pool.num_idle());
                idle.for_each(|connection| drop(connection.detach()));
            }
        }
    }

    pub(super) fn serves(&self, connection: &Connection<'_>) -> bool {
        std::ptr::eq(self.dialect(), connection.statements().dialect)
    }

    /// Whether two statements that write can run at once.
    pub(super) fn has_row_locks(&self) -> bool {
        !self.dialect().skip_locked.is_empty()
    }

    /// Escapes what the database's encoding may lack. In JSON that changes no value.
    pub(super) fn fit_encoding(&self, json: &mut String) {
        if self.server.wants_ascii && !json.is_ascii() {
            *json = json.encode_utf16().fold(String::new(), |mut ascii, unit| {
                match u8::try_from(unit).ok().filter(u8::is_ascii) {
                    Some(byte) => ascii.push(byte.into()),
                    None => _ = write!(ascii, "\\u{unit:04x}"),
                }
                ascii
            });
        }
    }

    fn dialect(&self) -> &'static statements::Dialect {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            Pool::Sqlite(_) => &sqlite::DIALECT,
            #[cfg(feature = "queue-postgres")]
            Pool::Postgres(_) => &postgres::DIALECT,
        }
    }
}

/// A pool's own `Debug` is left out, as its options may hold a password.
impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.dialect().name)
    }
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
