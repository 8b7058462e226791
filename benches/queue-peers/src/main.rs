//! The durable queue beside apalis and graphile_worker. It starts its own PostgreSQL.
//!
//! With no argument it runs `drain`, `backlog` and `latency`.

mod apalis;
mod contender;
mod graphile;
mod ours;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/src/postgres.rs"]
mod postgres;

use std::time::Duration;

use contender::{Contender, Database, JOBS};

const RUNS: usize = 7;
const CONCURRENCIES: [usize; 3] = [16, 256, 1024];

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn rate(times: Vec<Duration>) -> f64 {
    JOBS as f64 / median(times).as_secs_f64()
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [mode, url] = &arguments[..]
        && mode == "worker"
    {
        return ours::report_drain(url);
    }
    let wants = |part: &str| arguments.is_empty() || arguments.iter().any(|wanted| wanted == part);
    let cluster = postgres::Cluster::start();
    for database in [Database::Sqlite, Database::Postgres(cluster.url())] {
        if wants("drain") {
            drain(&database)?;
        }
        if wants("backlog") {
            ours::backlog(&database)?;
        }
        if wants("latency") {
            ours::latency(&database)?;
        }
    }
    Ok(())
}

fn drain(database: &Database) -> anyhow::Result<()> {
    println!("\n{database}: jobs/s, median of {RUNS}, at concurrency {CONCURRENCIES:?}");
    let contenders = Contender::all(database);
    let mut times = vec![CONCURRENCIES.map(|_| Vec::new()); contenders.len()];
    // Interleaved, so that a slow spell of the machine falls on all alike.
    for _ in 0..RUNS {
        for (column, concurrency) in CONCURRENCIES.into_iter().enumerate() {
            for (row, contender) in contenders.iter().enumerate() {
                let time = contender.drain(database, concurrency)?;
                eprintln!("{time:>9.1?}  {contender}, at {concurrency}");
                times[row][column].push(time);
            }
        }
    }
    for (contender, times) in contenders.iter().zip(times) {
        let cells = times.map(|times| format!("{:>8.0}", rate(times))).concat();
        println!("{:<54}{cells}", contender.to_string());
    }
    Ok(())
}
