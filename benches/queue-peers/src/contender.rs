//! One drain, timed the same way for every queue.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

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
            Self::Sqlite => "SQLite (WAL, synchronous=FULL)",
            Self::Postgres(_) => "PostgreSQL (fsync and synchronous_commit on)",
        })
    }
}

/// `fetch` is how many jobs a peer fetches at once.
#[derive(Clone, Copy)]
pub enum Contender {
    Retro { concurrency: usize, fetches_ahead: bool },
    Apalis { concurrency: usize, fetch: usize },
    Graphile { concurrency: usize, fetch: usize },
}

impl Contender {
    pub const DEFAULT: Self = Self::Retro { concurrency: 16, fetches_ahead: true };

    /// Each peer of this database, at each setting worth trying.
    pub fn peers(database: &Database) -> Vec<Vec<Self>> {
        let settings = || {
            [16, 256, 1_024].into_iter().flat_map(|slots| [500, 2_000].map(|fetch| (slots, fetch)))
        };
        let mut peers = vec![
            settings().map(|(concurrency, fetch)| Self::Apalis { concurrency, fetch }).collect(),
        ];
        if let Database::Postgres(_) = database {
            peers.push(
                settings()
                    .map(|(concurrency, fetch)| Self::Graphile { concurrency, fetch })
                    .collect(),
            );
        }
        peers
    }

    /// Each drain has a runtime of its own, so that nothing of it is left running in the next.
    pub fn drain(self, database: &Database, jobs: usize) -> anyhow::Result<Duration> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let (url, _folder) = database.fresh("drain").await?;
            match self {
                Self::Retro { concurrency, fetches_ahead } => {
                    crate::ours::drain(&url, jobs, concurrency, fetches_ahead).await
                }
                Self::Apalis { concurrency, fetch } => {
                    crate::apalis::drain(&url, jobs, concurrency, fetch).await
                }
                Self::Graphile { concurrency, fetch } => {
                    crate::graphile::drain(&url, jobs, concurrency, fetch).await
                }
            }
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retro { concurrency, fetches_ahead: true } => {
                write!(f, "retro, {concurrency} slots")
            }
            Self::Retro { concurrency, .. } => {
                write!(f, "retro, {concurrency} slots, not fetching ahead")
            }
            Self::Apalis { concurrency, fetch } => {
                write!(f, "apalis, {concurrency} slots, fetching {fetch}")
            }
            Self::Graphile { concurrency, fetch } => {
                write!(f, "graphile_worker, {concurrency} slots, fetching {fetch}")
            }
        }
    }
}

/// A connection that goes around the queue, to see how far it is.
pub enum Observer {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Observer {
    pub async fn connect(url: &str) -> sqlx::Result<Self> {
        Ok(match url.starts_with("sqlite") {
            true => Self::Sqlite(SqliteConnection::connect(url).await?),
            false => Self::Postgres(PgConnection::connect(url).await?),
        })
    }

    pub async fn script(&mut self, script: &str) -> sqlx::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        match self {
            Self::Sqlite(sqlite) => script.execute(sqlite).await.map(drop),
            Self::Postgres(postgres) => script.execute(postgres).await.map(drop),
        }
    }

    pub async fn number(&mut self, query: impl sqlx::SqlSafeStr) -> sqlx::Result<Option<i64>> {
        match self {
            Self::Sqlite(sqlite) => sqlx::query_scalar(query).fetch_optional(sqlite).await,
            Self::Postgres(postgres) => sqlx::query_scalar(query).fetch_optional(postgres).await,
        }
    }
}

/// The time from starting `worker` until every job has run and `unfinished` finds no row.
pub async fn time<T>(
    url: &str,
    jobs: usize,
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
        if RAN.load(Relaxed) >= jobs && observer.number(unfinished).await?.is_none() {
            return Ok(start.elapsed());
        }
    }
}

/// Jobs a second, while `clients` tasks each call `enqueue` one job at a time.
pub async fn enqueue_rate<F>(
    clients: usize,
    enqueue: impl Fn(usize) -> F + Clone + Send + 'static,
) -> anyhow::Result<f64>
where
    F: Future<Output = anyhow::Result<()>> + Send,
{
    const WARM_UP: Duration = Duration::from_millis(500);
    const MEASURED: Duration = Duration::from_secs(1);
    let (start, mut tasks) = (Instant::now(), tokio::task::JoinSet::new());
    for enqueue in vec![enqueue; clients] {
        tasks.spawn(async move {
            let mut done = 0;
            while start.elapsed() < WARM_UP + MEASURED {
                enqueue(done).await?;
                done += usize::from(start.elapsed() > WARM_UP);
            }
            anyhow::Ok(done)
        });
    }
    let done = tasks.join_all().await.into_iter().sum::<anyhow::Result<usize>>()?;
    Ok(done as f64 / MEASURED.as_secs_f64())
}
