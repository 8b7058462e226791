//! Renews a worker's leases from a thread, a runtime and a connection of its own, so that nothing
//! that its jobs do can hold that up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio_util::sync::DropGuard;

use super::backoff::Backoff;
use super::streak::{Streak, heartbeat};
use crate::CancellationToken;
use crate::queue::store::failure::may_pass;
use crate::queue::store::{Lease, Line, Role, Store};
use crate::queue::task::Hold;

/// A return that takes longer is still waiting for the pool, and holds no connection.
const LONGEST_RETURN: Duration = Duration::from_secs(2);

/// Every job in the worker's hands, from its claim until its result is recorded.
#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<HashMap<Lease, Arc<Hold>>>>);

impl Holds {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<Lease, Arc<Hold>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The latest renewal that went through.
#[derive(Clone, Copy)]
pub struct Beat {
    /// The database's time at it, if the worker may reap.
    pub reap_until: Option<i64>,
}

/// Dropping it ends the renewals.
pub struct Leases {
    pub beats: watch::Receiver<Option<Beat>>,
    /// It ends early only if the queue is gone or broken.
    pub ended: oneshot::Receiver<sqlx::Result<()>>,
    stop: DropGuard,
}

impl Leases {
    pub fn start(store: &Store, holds: Holds, lease: Duration) -> std::io::Result<Self> {
        // Long enough for a busy server, yet a silent connection is replaced well inside the lease.
        let patience = (lease / 4).clamp(Duration::from_millis(250), Duration::from_secs(2));
        let line = Line::new(store, Role::Isolated, patience);
        let ((beat, beats), (end, ended)) = (watch::channel(None), oneshot::channel());
        let stop = CancellationToken::new();
        let (mut service, stopped) = (Service { line, holds, lease, beat }, stop.clone());
        let run = move || -> sqlx::Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let result = runtime.block_on(async {
                let result = stopped.run_until_cancelled(service.run()).await;
                service.line.close().await;
                let _ = tokio::time::timeout(LONGEST_RETURN, connection_returned()).await;
                result.unwrap_or(Ok(()))
            });
            // A name lookup may still be hanging.
            runtime.shutdown_background();
            result
        };
        #[cfg(feature = "tracing")]
        let run = {
            let subscriber = tracing::dispatcher::get_default(Clone::clone);
            move || tracing::dispatcher::with_default(&subscriber, run)
        };
        std::thread::Builder::new().name("retro-leases".into()).spawn(move || end.send(run()))?;
        Ok(Self { beats, ended, stop: stop.drop_guard() })
    }

    /// Waits until its connection is closed.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.ended.await;
    }
}

/// An in-memory queue has one connection, which renewals borrow. sqlx gives it back from a task,
/// and would close it, with all its jobs, if this runtime ended first.
async fn connection_returned() {
    while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

struct Service {
    line: Line,
    holds: Holds,
    lease: Duration,
    beat: watch::Sender<Option<Beat>>,
}

impl Service {
    async fn run(&mut self) -> sqlx::Result<()> {
        let (start, heartbeat) = (Instant::now(), heartbeat(self.lease));
        let (mut streak, mut backoff) =
            (Streak::new(self.lease), Backoff::new(module_path!(), heartbeat));
        loop {
            let began = Instant::now();
            let pause = match self.renew().await {
                Ok(at) => {
                    let reap_until = streak.succeeded(start.elapsed()).then_some(at);
                    self.beat.send_replace(Some(Beat { reap_until }));
                    backoff.reset();
                    heartbeat.saturating_sub(began.elapsed())
                }
                Err(error) if may_pass(&error) => {
                    streak.failed();
                    backoff.after("renew", &error)
                }
                Err(error) => return Err(error),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Drops the attempts whose job was cancelled or has gone to another worker.
    async fn renew(&mut self) -> sqlx::Result<i64> {
        let now = Instant::now();
        let leases: Vec<Lease> = (self.holds.lock().iter())
            .filter_map(|(lease, hold)| hold.is_renewed(now, self.lease).then_some(*lease))
            .collect();
        let renewal = self.line.renew(&leases, self.lease).await?;
        let holds = self.holds.lock();
        renewal
            .lost
            .iter()
            .filter_map(|lease| holds.get(lease))
            .for_each(|hold| hold.abandon.cancel());
        Ok(renewal.at)
    }
}
