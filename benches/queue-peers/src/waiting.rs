//! What jobs cost while they wait: behind an ordered head in backoff, or behind an open breaker.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use retro::queue::{Queue, Worker};
use retro::{Breaker, CancellationToken};
use tokio::time::sleep;

use crate::contender::{Database, Observer, time};
use crate::controls::busy_seconds;
use crate::ours::{RUNNING, nothing};
use crate::{RUNS, rate, run};

const WAITING: usize = 100_000;

static FAILURES: AtomicUsize = AtomicUsize::new(0);
static OPEN: Breaker = Breaker::new(5, 10, Duration::from_secs(1));

fn fail() -> Result<(), &'static str> {
    FAILURES.fetch_add(1, Relaxed);
    Err("down")
}

#[retro::task(on = _ => constant(1h).max_retries(1), partition = number => ordered)]
async fn in_order(number: usize) -> Result<(), &'static str> {
    fail()
}

#[retro::task(on = _ => constant(1s).max_retries(1_000), breaker = &OPEN)]
async fn guarded() -> Result<(), &'static str> {
    fail()
}

pub fn measure(database: &Database) -> anyhow::Result<()> {
    run(in_backoff(database))?;
    behind_a_breaker(database)
}

/// The share of a core that the machine uses over four seconds.
async fn load() -> anyhow::Result<f64> {
    let before = busy_seconds()?;
    sleep(Duration::from_secs(4)).await;
    Ok(100.0 * (busy_seconds()? - before) / 4.0)
}

/// Each partition has a second job, which is due.
async fn in_backoff(database: &Database) -> anyhow::Result<()> {
    let (url, _folder) = database.fresh("waiting").await?;
    let (queue, mut observer) = (Queue::open(&url).await?, Observer::connect(&url).await?);
    tokio::spawn(Worker::new(&queue).register(in_order::handler()).run(CancellationToken::new()));
    sleep(Duration::from_secs(1)).await;
    let empty = load().await?;
    FAILURES.store(0, Relaxed);
    queue.enqueue_all((0..2 * WAITING).map(|number| in_order::job(number % WAITING))).await?;
    let unparked = "SELECT id FROM retro_jobs WHERE finished_at IS NULL AND lane = 2 LIMIT 1";
    while FAILURES.load(Relaxed) < WAITING || observer.number(unparked).await?.is_some() {
        sleep(Duration::from_millis(500)).await;
    }
    if let Database::Postgres(_) = database {
        // Otherwise autovacuum's work would be counted.
        observer.script("VACUUM ANALYZE retro_jobs").await?;
    }
    println!(
        "\n{database}: an idle worker uses {empty:.1}% of a core, and {:.1}% with {WAITING} ordered \
         partitions in backoff",
        load().await?
    );
    Ok(())
}

fn behind_a_breaker(database: &Database) -> anyhow::Result<()> {
    const JOBS: usize = 50_000;
    const TOUCHED: &str =
        "SELECT count(*) FROM retro_jobs WHERE task = 'guarded' AND claimed_at > 0";
    let (url, _folder) = run(database.fresh("waiting"))?;
    run(async {
        let (queue, mut observer) = (Queue::open(&url).await?, Observer::connect(&url).await?);
        queue.enqueue_all(vec![guarded::job(); WAITING]).await?;
        FAILURES.store(0, Relaxed);
        tokio::spawn(
            Worker::new(&queue).register(guarded::handler()).run(CancellationToken::new()),
        );
        sleep(Duration::from_secs(10)).await;
        let (attempts, touched) =
            (FAILURES.load(Relaxed), observer.number(TOUCHED).await?.unwrap_or(0));
        println!("in 10 s of an outage, {attempts} attempts change {touched} of {WAITING} jobs");
        Ok(())
    })?;
    let mut times = [Vec::new(), Vec::new()];
    for has_breaker in [false, true, true, false].into_iter().cycle().take(4 * RUNS) {
        times[usize::from(has_breaker)].push(run(async {
            let queue = Queue::open(&url).await?;
            queue.enqueue_all((0..JOBS).map(nothing::job)).await?;
            let worker = Worker::new(&queue).register(nothing::handler());
            let worker =
                has_breaker.then(guarded::handler).into_iter().fold(worker, Worker::register);
            time(&url, JOBS, RUNNING, worker.run(CancellationToken::new())).await
        })?);
    }
    let [alone, beside] = times.map(|times| rate(JOBS, times));
    println!(
        "another task drains {alone:.0} jobs/s alone, and {beside:.0} beside the open breaker"
    );
    Ok(())
}
