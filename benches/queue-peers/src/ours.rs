//! retro's drain, and the measurements that have no peer.

use std::convert::Infallible;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Context;
use retro::CancellationToken;
use retro::queue::{Queue, Worker};
use tokio::runtime::Runtime;

use crate::contender::{Database, JOBS, RAN, time};
use crate::{RUNS, median, rate};

#[retro::task(on = _ => standard(), max_retries = 8)]
async fn nothing(number: usize) -> Result<(), Infallible> {
    std::hint::black_box(number);
    RAN.fetch_add(1, Relaxed);
    Ok(())
}

pub async fn drain(url: &str, concurrency: usize) -> anyhow::Result<Duration> {
    let queue = Queue::open(url).await?;
    queue.enqueue_all((0..JOBS).map(nothing::job)).await?;
    let worker = Worker::new(&queue).register(nothing::handler()).concurrency(concurrency);
    // Every job has been claimed by the time this is asked.
    let unfinished = "SELECT 1 FROM retro_jobs WHERE state = 'running' LIMIT 1";
    time(url, unfinished, worker.run(CancellationToken::new())).await
}

/// Runs in a process of its own, so that its peak memory is a worker's.
pub fn report_drain(url: &str) -> anyhow::Result<()> {
    let time = Runtime::new()?.block_on(drain(url, 256))?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    println!("{} {}", time.as_micros(), peak.trim().trim_end_matches(" kB"));
    Ok(())
}

pub fn backlog(database: &Database) -> anyhow::Result<()> {
    println!("\n{database}: jobs/s at concurrency 256, median of {RUNS}, and peak memory");
    let runtime = Runtime::new()?;
    for waiting in [0, 1_000_000] {
        let (url, _folder) = runtime.block_on(async {
            let (url, folder) = database.fresh().await?;
            let queue = Queue::open(&url).await?;
            let later = |number| {
                nothing::job(number).delay(Duration::from_secs(3_600 + number as u64 % 3_600))
            };
            queue.enqueue_all((0..waiting).map(later)).await?;
            queue.close().await;
            anyhow::Ok((url, folder))
        })?;
        let (mut times, mut peak) = (Vec::new(), 0);
        for _ in 0..RUNS {
            let output = Command::new(std::env::current_exe()?).args(["worker", &url]).output()?;
            let report = String::from_utf8(output.stdout)?;
            let (micros, kilobytes) = report.trim().split_once(' ').context("the worker failed")?;
            times.push(Duration::from_micros(micros.parse()?));
            peak = kilobytes.parse::<u64>()?.max(peak);
        }
        println!("{waiting:>9} waiting {:>8.0} {:>6.1} MB", rate(times), peak as f64 * 1.024e-3);
    }
    Ok(())
}

const WAIT: Duration = Duration::from_millis(50);

/// Fails once, and gives the time from the end of its wait to its second attempt.
#[retro::task(on = _ => constant(WAIT).max_retries(1))]
async fn late(#[state] failed_at: &Mutex<Option<Instant>>) -> Result<Duration, &'static str> {
    let mut failed_at = failed_at.lock().unwrap();
    let lateness = failed_at.take().map(|failed_at| failed_at.elapsed() - WAIT);
    *failed_at = lateness.is_none().then(Instant::now);
    lateness.ok_or("first attempt")
}

pub fn latency(database: &Database) -> anyhow::Result<()> {
    Runtime::new()?.block_on(async {
        let (url, _folder) = database.fresh().await?;
        let queue = Queue::open(&url).await?;
        tokio::spawn(
            Worker::new(&queue)
                .register(late::handler(Mutex::new(None)))
                .run(CancellationToken::new()),
        );
        let mut delays = Vec::new();
        for _ in 0..51 {
            delays.push(queue.enqueue(late::job()).await?.wait().await?);
        }
        println!("\n{database}: a due retry starts after {:.1?}, median of 51", median(delays));
        Ok(())
    })
}
