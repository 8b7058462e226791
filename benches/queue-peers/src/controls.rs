//! Limits and pauses, and an upgrade.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use retro::CancellationToken;
use retro::queue::{Queue, Worker};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contender::{Database, Observer, time};
use crate::ours::nothing;
use crate::{RUNS, rate, run};

const RATE: usize = 200;
const CONCURRENCY: usize = 10;

type Spans = Arc<Mutex<Vec<(Instant, Duration)>>>;

#[retro::task(on = _ => stop, rate_limit = (RATE, 1s))]
async fn rated(#[state] spans: Spans) -> Result<(), Infallible> {
    spans.lock().unwrap().push((Instant::now(), Duration::ZERO));
    Ok(())
}

#[retro::task(on = _ => stop, concurrency = CONCURRENCY)]
async fn bounded(#[state] spans: Spans) -> Result<(), Infallible> {
    let start = Instant::now();
    sleep(Duration::from_millis(200)).await;
    spans.lock().unwrap().push((start, start.elapsed()));
    Ok(())
}

#[retro::task(on = _ => stop)]
async fn paused() -> Result<(), Infallible> {
    Ok(())
}

/// The share of its rate, and of its concurrency, that a task reaches.
async fn reach(database: &Database, workers: usize) -> anyhow::Result<[f64; 2]> {
    let (url, _folder) = database.fresh("reach").await?;
    let (queue, mut running) = (Queue::open(&url).await?, JoinSet::new());
    let (starts, spans) = (Spans::default(), Spans::default());
    for _ in 0..workers {
        let worker = Worker::new(&Queue::open(&url).await?)
            .register(rated::handler(Arc::clone(&starts)))
            .register(bounded::handler(Arc::clone(&spans)));
        running.spawn(worker.run(CancellationToken::new()));
    }
    for jobs in [vec![rated::job(); 7 * RATE], vec![bounded::job(); 25 * CONCURRENCY]] {
        for job in queue.enqueue_all(jobs).await?.iter().rev() {
            job.wait().await?;
        }
    }
    let (starts, spans) = (starts.lock().unwrap(), spans.lock().unwrap());
    let six_spans = starts[6 * RATE].0 - starts[0].0;
    let first = spans.iter().map(|span| span.0).min().context("none ran")?;
    let last = spans.iter().map(|span| span.0 + span.1).max().context("none ran")?;
    let busy: Duration = spans.iter().map(|span| span.1).sum();
    Ok([6.0 / six_spans.as_secs_f64(), busy.div_duration_f64((last - first) * CONCURRENCY as u32)])
}

pub fn limits(database: &Database) -> anyhow::Result<()> {
    println!("\n{database}: the share of a rate limit, and of a concurrency, that is reached");
    for workers in [1, 8] {
        let [rate, concurrency] = run(reach(database, workers))?.map(|share| 100.0 * share);
        println!("{workers} workers {rate:>6.1}% {concurrency:>6.1}%");
    }
    Ok(())
}

fn million_due(task: &str) -> String {
    format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000000)
        INSERT INTO retro_jobs (task, payload, due_at, created_at) SELECT '{task}', '{{}}', n, 0 FROM numbers"
    )
}

/// One queue has a million due jobs of each task, and the workers differ in what they register.
pub fn neighbours(database: &Database) -> anyhow::Result<()> {
    const JOBS: usize = 30_000;
    use crate::ours::RUNNING;
    let (url, _folder) = run(database.fresh("neighbours"))?;
    run(async {
        let (queue, mut observer) = (Queue::open(&url).await?, Observer::connect(&url).await?);
        observer.script(&million_due("paused")).await?;
        observer.script(&million_due("rated")).await?;
        queue.pause("paused").await?;
        let start = Instant::now();
        queue.gauges().await?;
        println!("\n{database}: gauges of 2,000,000 due jobs take {:.0?}", start.elapsed());
        Ok(())
    })?;
    let neighbours = [
        ("no", None),
        ("a paused", Some(paused::handler())),
        ("a limited", Some(rated::handler(Spans::default()))),
    ];
    let worker = async |neighbour: &Option<retro::queue::Handler>| {
        let queue = Queue::open(&url).await?;
        let worker = Worker::new(&queue).register(nothing::handler());
        let worker = neighbour.iter().cloned().fold(worker, Worker::register);
        anyhow::Ok((queue, worker.run(CancellationToken::new())))
    };
    let mut times = vec![Vec::new(); neighbours.len()];
    for _ in 0..RUNS {
        for ((_, neighbour), times) in neighbours.iter().zip(&mut times) {
            times.push(run(async {
                let (queue, worker) = worker(neighbour).await?;
                queue.enqueue_all((0..JOBS).map(nothing::job)).await?;
                time(&url, JOBS, RUNNING, worker).await
            })?);
        }
    }
    println!(
        "jobs/s beside a million due jobs, median of {RUNS}, and the machine's load once idle"
    );
    for ((name, neighbour), times) in neighbours.iter().zip(times) {
        let load = run(async {
            tokio::spawn(worker(neighbour).await?.1);
            sleep(Duration::from_secs(1)).await;
            let before = busy_seconds()?;
            sleep(Duration::from_secs(4)).await;
            Ok((busy_seconds()? - before) / 4.0)
        })?;
        println!("{name:>9} neighbour {:>8.0} {:>6.1}% of a core", rate(JOBS, times), 100.0 * load);
    }
    Ok(())
}

/// Of all processes, so that the server's are included.
pub fn busy_seconds() -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(3).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / 100.0)
}

pub async fn upgrade(database: &Database) -> anyhow::Result<()> {
    let (url, _folder) = database.fresh("upgrade").await?;
    let mut observer = Observer::connect(&url).await?;
    let revision_0 = match database {
        Database::Sqlite => concat!(
            "PRAGMA journal_mode = WAL;",
            include_str!("../../../retro/src/queue/store/migrations/1.sqlite.sql")
        ),
        Database::Postgres(_) => {
            include_str!("../../../retro/src/queue/store/migrations/1.postgres.sql")
        }
    };
    observer.script(revision_0).await?;
    observer.script(&million_due("old")).await?;
    let start = Instant::now();
    anyhow::ensure!(Queue::upgrade(&url).await?);
    println!("\n{database}: upgrading 1,000,000 jobs takes {:.0?}", start.elapsed());
    Ok(())
}
