//! One drain, timed the same way for every queue.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sqlx::sqlite::SqliteSynchronous;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

pub const JOBS: usize = 10_000;

/// Every no-op job adds one.
pub static RAN: AtomicUsize = AtomicUsize::new(0);

pub enum Database {
    Sqlite,
    Postgres(String),
}

impl Database {
    /// The URL of an empty database, which lasts as long as the folder.
    pub async fn fresh(&self, name: &'static str) -> anyhow::Result<(String, TempDir)> {
        let folder = tempfile::tempdir()?;
        let Self::Postgres(server) = self else {
            return Ok((format!("sqlite://{}/jobs.db?mode=rwc", folder.path().display()), folder));
        };
        let mut admin = PgConnection::connect(server).await?;
        for statement in [
            format!("DROP DATABASE IF EXISTS {name} (FORCE)"),
            format!("CREATE DATABASE {name}"),
            "CHECKPOINT".to_owned(),
        ] {
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut admin).await?;
        }
        Ok((format!("{}{name}", server.trim_end_matches("postgres")), folder))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sqlite => "SQLite (WAL; retro has synchronous=Full)",
            Self::Postgres(_) => "PostgreSQL (fsync and synchronous_commit on)",
        })
    }
}

/// `prefetch` is how many jobs a peer fetches at once, where `None` is its concurrency. retro
/// never takes more jobs than it has free slots, so it has no such setting.
#[derive(Clone, Copy)]
pub enum Contender {
    Retro,
    Apalis { synchronous: Option<SqliteSynchronous>, prefetch: Option<usize> },
    Graphile { prefetch: Option<usize> },
}

impl Contender {
    pub fn all(database: &Database) -> Vec<Self> {
        let mut all = vec![Self::Retro];
        for prefetch in [None, Some(500), Some(2_000)] {
            all.extend(match database {
                Database::Sqlite => [SqliteSynchronous::Full, SqliteSynchronous::Off]
                    .map(|setting| Self::Apalis { synchronous: Some(setting), prefetch }),
                Database::Postgres(_) => {
                    [Self::Apalis { synchronous: None, prefetch }, Self::Graphile { prefetch }]
                }
            });
        }
        all
    }

    /// Each drain has a runtime of its own, so that nothing of it is left running in the next.
    pub fn drain(self, database: &Database, concurrency: usize) -> anyhow::Result<Duration> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let (url, _folder) = database.fresh("drain").await?;
            match self {
                Self::Retro => crate::ours::drain(&url, concurrency).await,
                Self::Apalis { synchronous, prefetch } => {
                    crate::apalis::drain(
                        &url,
                        synchronous,
                        concurrency,
                        prefetch.unwrap_or(concurrency),
                    )
                    .await
                }
                Self::Graphile { prefetch } => {
                    crate::graphile::drain(&url, concurrency, prefetch.unwrap_or(concurrency)).await
                }
            }
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, prefetch) = match self {
            Self::Retro => return f.write_str("retro, at its defaults"),
            Self::Apalis { synchronous: Some(setting), prefetch } => {
                (format!("apalis, synchronous={setting:?}"), prefetch)
            }
            Self::Apalis { prefetch, .. } => ("apalis".to_owned(), prefetch),
            Self::Graphile { prefetch } => ("graphile_worker".to_owned(), prefetch),
        };
        write!(
            f,
            "{name}, fetching {}",
            prefetch.map_or("its concurrency".to_owned(), |jobs| jobs.to_string())
        )
    }
}

/// A connection that goes around the queue, to see how far it is.
enum Observer {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Observer {
    async fn connect(url: &str) -> sqlx::Result<Self> {
        Ok(match url.starts_with("sqlite") {
            true => Self::Sqlite(SqliteConnection::connect(url).await?),
            false => Self::Postgres(PgConnection::connect(url).await?),
        })
    }

    async fn finds(&mut self, query: &'static str) -> sqlx::Result<bool> {
        Ok(match self {
            Self::Sqlite(sqlite) => sqlx::query(query).fetch_optional(sqlite).await?.is_some(),
            Self::Postgres(postgres) => {
                sqlx::query(query).fetch_optional(postgres).await?.is_some()
            }
        })
    }
}

/// The time from starting `worker` until every job has run and `unfinished` finds no row.
pub async fn time<T>(
    url: &str,
    unfinished: &'static str,
    worker: impl Future<Output = T> + Send + 'static,
) -> anyhow::Result<Duration>
where
    T: Send + 'static,
{
    let mut observer = Observer::connect(url).await?;
    RAN.store(0, Relaxed);
    let start = Instant::now();
    let _worker = tokio::spawn(worker);
    loop {
        tokio::time::sleep(Duration::from_millis(1)).await;
        anyhow::ensure!(
            start.elapsed() < Duration::from_secs(120),
            "stuck after {} jobs",
            RAN.load(Relaxed)
        );
        if RAN.load(Relaxed) >= JOBS && !observer.finds(unfinished).await? {
            return Ok(start.elapsed());
        }
    }
}
