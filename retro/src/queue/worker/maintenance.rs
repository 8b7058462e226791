//! Declares a worker's tasks, reaps and prunes. A failure is reported and tried again later, and
//! never ends the worker.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::backoff::Backoff;
use super::leases::Beat;
use crate::queue::events::Notice;
use crate::queue::store::{Limits, Line, PruneCursor, Role, Store};

/// A `wait` that is in progress polls several times in this.
const SHORTEST_RETENTION: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// Well above what two exchanges end, as on SQLite it takes turns with them, yet small enough that
/// it never holds up a claim for long.
const PRUNE_BATCH: usize = 5_000;
/// A lock, or a silent connection, delays a reap by no more than this.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Maintenance {
    store: Store,
    line: Line,
    undeclared: Vec<(&'static str, Limits)>,
    retention: Duration,
    next_prune: Instant,
    cursor: PruneCursor,
}

impl Maintenance {
    pub fn new(store: &Store, tasks: Vec<(&'static str, Limits)>, retention: Duration) -> Self {
        Self {
            store: store.clone(),
            line: Line::new(store, Role::Ordinary, PATIENCE.min(store.timeout)),
            undeclared: tasks,
            retention: retention.max(SHORTEST_RETENTION),
            next_prune: Instant::now(),
            cursor: PruneCursor::default(),
        }
    }

    /// It works after each heartbeat. It prunes only while it may reap: after an outage, waiters
    /// too need time to get back before their jobs are pruned.
    pub async fn run(mut self, mut beats: watch::Receiver<Option<Beat>>) {
        let mut reaping = Backoff::new(module_path!(), PATIENCE);
        let mut pruning = Backoff::new(module_path!(), PRUNE_INTERVAL);
        let (mut declaring, mut next_try) =
            (Backoff::new(module_path!(), PRUNE_INTERVAL), Instant::now());
        while beats.changed().await.is_ok() {
            if !self.undeclared.is_empty() && Instant::now() >= next_try {
                match self.line.declare(&self.undeclared).await {
                    Ok(()) => self.undeclared.clear(),
                    Err(error) => next_try = Instant::now() + declaring.after("declare", &error),
                }
            }
            let Some(Beat { reap_until: Some(cutoff) }) = *beats.borrow_and_update() else {
                continue;
            };
            match self.reap(cutoff).await {
                Ok(()) => reaping.reset(),
                Err(error) => tokio::time::sleep(reaping.after("reap", &error)).await,
            }
            // It goes on until it has caught up, but stops to reap after each heartbeat.
            while Instant::now() >= self.next_prune {
                match self.prune().await {
                    Ok(()) => pruning.reset(),
                    Err(error) => self.next_prune = Instant::now() + pruning.after("prune", &error),
                }
                if beats.has_changed().unwrap_or(true) {
                    break;
                }
            }
        }
    }

    async fn reap(&mut self, cutoff: i64) -> sqlx::Result<()> {
        for (task, dead) in self.line.reap(cutoff).await? {
            match dead {
                Some((job, attempt)) => Notice::worker_died(task, job, attempt).emit(),
                None => self.store.wake_workers(),
            }
        }
        Ok(())
    }

    async fn prune(&mut self) -> sqlx::Result<()> {
        let rest = self.line.prune(self.retention, PRUNE_BATCH, self.cursor).await?;
        if rest.is_none() {
            self.next_prune = Instant::now() + PRUNE_INTERVAL.min(self.retention);
        }
        self.cursor = rest.unwrap_or_default();
        Ok(())
    }
}
