//! retro as its queue grows, and under loads other than a drain.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use retro::CancellationToken;
use retro::queue::{Queue, Worker};
use sqlx::AssertSqlSafe;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contender::{Contender, Database, Observer, RAN, time};
use crate::load::Load;
use crate::median;
use crate::ours::{RUNNING, kilobytes, nothing};

/// One process enqueues, works and prunes, for five minutes.
pub async fn steady(database: &Database) -> anyhow::Result<()> {
    const STAGE: Duration = Duration::from_secs(30);
    let (url, _folder) = database.fresh("steady").await?;
    let (queue, mut observer) = (Queue::open(&url).await?, Observer::connect(&url).await?);
    let size = match database {
        Database::Sqlite => {
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        }
        Database::Postgres(_) => "SELECT pg_total_relation_size('retro_jobs')",
    };
    RAN.store(0, Relaxed);
    let mut tasks = JoinSet::new();
    let worker = Worker::new(&queue).register(nothing::handler()).retention(Duration::from_secs(1));
    tasks.spawn(worker.run(CancellationToken::new()));
    tasks.spawn(async move {
        for enqueued in (0..).step_by(2_000) {
            while enqueued > RAN.load(Relaxed) + 10_000 {
                sleep(Duration::from_millis(2)).await;
            }
            queue.enqueue_all((0..2_000).map(nothing::job)).await?;
        }
        Ok(())
    });
    println!("\n{database}, kept for 1 s:\n  seconds   jobs/s     rows  table MB  process MB");
    for done in (1..=10).map(|stage| stage * STAGE.as_secs()) {
        let before = RAN.load(Relaxed);
        sleep(STAGE).await;
        let rate = (RAN.load(Relaxed) - before) as f64 / STAGE.as_secs_f64();
        let rows = observer.number("SELECT count(*) FROM retro_jobs").await?.unwrap_or(0);
        let table = observer.number(size).await?.unwrap_or(0) / 1_000_000;
        println!("{done:>9} {rate:>8.0} {rows:>8} {table:>9} {:>11}", kilobytes("VmRSS:")? / 1_000);
    }
    Ok(())
}

static BUSY_MICROS: AtomicU64 = AtomicU64::new(0);

#[retro::task(on = _ => stop)]
async fn brief() -> Result<(), Infallible> {
    let start = Instant::now();
    // tokio rounds this up, to 10 ms on average.
    sleep(Duration::from_millis(9)).await;
    BUSY_MICROS.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
    RAN.fetch_add(1, Relaxed);
    Ok(())
}

pub async fn busy_slots(database: &Database) -> anyhow::Result<()> {
    const JOBS: usize = 5_000;
    let (url, _folder) = database.fresh("busy").await?;
    let queue = Queue::open(&url).await?;
    queue.enqueue_all((0..JOBS).map(|_| brief::job())).await?;
    BUSY_MICROS.store(0, Relaxed);
    let worker = Worker::new(&queue).register(brief::handler());
    let took = time(&url, JOBS, RUNNING, worker.run(CancellationToken::new())).await?;
    let share = BUSY_MICROS.load(Relaxed) as f64 / (16 * took.as_micros()) as f64;
    println!("\n{database}: jobs of 10 ms keep 16 slots {:.1}% busy", 100.0 * share);
    Ok(())
}

pub fn waits(database: &Database) -> anyhow::Result<()> {
    const JOBS: usize = 5_000;
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        without.push(Contender::DEFAULT.drain(database, (Load::Trivial, JOBS))?);
        with.push(crate::run(async {
            let (url, _folder) = database.fresh("waits").await?;
            let queue = Queue::open(&url).await?;
            let jobs = queue.enqueue_all((0..JOBS).map(nothing::job)).await?;
            let (start, mut waits) = (Instant::now(), JoinSet::new());
            tokio::spawn(
                Worker::new(&queue).register(nothing::handler()).run(CancellationToken::new()),
            );
            jobs.into_iter().for_each(|job| _ = waits.spawn(async move { job.wait().await }));
            waits.join_all().await.into_iter().collect::<Result<(), _>>()?;
            Ok(start.elapsed())
        })?);
    }
    println!(
        "{JOBS} jobs take {:.0?}, and {:.0?} with a wait for each",
        median(without),
        median(with)
    );
    Ok(())
}

pub async fn replay(database: &Database) -> anyhow::Result<()> {
    for count in [150_000, 300_000] {
        let (url, _folder) = database.fresh("replay").await?;
        let (queue, mut observer) = (Queue::open(&url).await?, Observer::connect(&url).await?);
        let fill = format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO retro_jobs (task, payload, state, reason, due_at, created_at, finished_at, unique_key)
            SELECT 'old', '{{}}', 'dead', 'not_retriable', 0, 0, 0, '' || n FROM numbers"
        );
        observer.number(AssertSqlSafe(fill)).await?;
        let start = Instant::now();
        anyhow::ensure!(queue.replay_all(None).await? == count);
        println!("replaying {count} dead letters with keys takes {:.1?}", start.elapsed());
    }
    Ok(())
}
