//! Tasks with partitions, keys and steps, for worker processes that share one log.
//!
//! Each line of the log is an event, a job, its group, a process and a time.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use retro::Attempt;
use retro::queue::Worker;
use tokio::time::sleep;

use crate::store::Sql;

pub const CONCURRENCY: usize = 2;
pub const RATE: usize = 20;
pub const SPAN: Duration = Duration::from_secs(2);

pub fn register(worker: Worker, log: File) -> Worker {
    let log = Arc::new(log);
    worker
        .register(crowded::handler(Arc::clone(&log)))
        .register(metered::handler(Arc::clone(&log)))
        .register(ordered::handler(Arc::clone(&log)))
        .register(reindex::handler(Arc::clone(&log)))
        .register(stepped::handler(log))
        .register(successor::handler())
}

fn note(mut log: &File, event: &str, attempt: &Attempt, group: &str) {
    let (job, process) = (attempt.job_id().unwrap(), std::process::id());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    log.write_all(format!("{event} {job} {group} {process} {now}\n").as_bytes()).unwrap();
}

/// Notes that an attempt has entered its group, and then that it has left, also if it is dropped.
struct Inside<'a>(&'a File, &'a Attempt, String);

impl<'a> Inside<'a> {
    fn enter(log: &'a File, attempt: &'a Attempt, group: String) -> Self {
        note(log, "enter", attempt, &group);
        Self(log, attempt, group)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        note(self.0, "leave", self.1, &self.2);
    }
}

#[retro::task(on = _ => stop, partition = tenant => concurrency(CONCURRENCY), attempt = attempt)]
pub async fn crowded(#[state] log: &File, tenant: u8) -> io::Result<()> {
    let _inside = Inside::enter(log, &attempt, format!("crowded{tenant}"));
    sleep(Duration::from_millis(40)).await;
    Ok(())
}

#[retro::task(on = _ => stop, partition = tenant => rate_limit(RATE, SPAN), attempt = attempt)]
pub async fn metered(#[state] log: &File, tenant: u8) -> io::Result<()> {
    note(log, "pass", &attempt, &format!("metered{tenant}"));
    Ok(())
}

/// With two failures it dies.
#[retro::task(on = _ => constant(100ms).max_retries(1), partition = account => ordered, attempt = attempt)]
pub async fn ordered(#[state] log: &File, account: u8, failures: u64) -> Result<(), &'static str> {
    let _inside = Inside::enter(log, &attempt, format!("ordered{account}"));
    sleep(Duration::from_millis(10)).await;
    if attempt.number() <= failures { Err("as asked") } else { Ok(()) }
}

/// Notes which version of its record it has seen.
#[retro::task(on = _ => stop, attempt = attempt)]
pub async fn reindex(#[state] log: &File, url: String, record: usize) -> io::Result<()> {
    let _inside = Inside::enter(log, &attempt, format!("record{record}"));
    let version = Sql::connect(&url).await.numbers(VERSIONS).await[record];
    note(log, "saw", &attempt, &format!("record{record}={version}"));
    sleep(Duration::from_millis(50)).await;
    Ok(())
}

/// Each writer counts its own changes of a record, so that writers have no conflict of their own.
pub const VERSIONS: &str =
    "SELECT CAST(sum(changes) AS BIGINT) FROM records GROUP BY record ORDER BY record";

#[retro::task(on = _ => constant(20ms).max_retries(1), attempt = attempt)]
pub async fn stepped(#[state] log: &File, fails_first: bool) -> Result<(), &'static str> {
    attempt.then(successor::job());
    for step in ["charge", "invoice", "mail"] {
        let effect = async || {
            note(log, "effect", &attempt, step);
            sleep(Duration::from_millis(10)).await;
            if step == "mail" && fails_first && attempt.number() == 1 {
                Err("down")
            } else {
                Ok(())
            }
        };
        attempt.step(step, effect).await?;
        note(log, "returned", &attempt, step);
    }
    Ok(())
}

#[retro::task(on = _ => stop)]
async fn successor() -> io::Result<()> {
    Ok(())
}
