//! A worker's settings and its life. `coordinator` talks to the database, and `slots` runs jobs.

mod coordinator;
mod slots;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;

use self::coordinator::Coordinator;
use super::{Error, Handler, Queue};
use crate::CancellationToken;
use crate::time::timer::clamp;

/// Most jobs wait on the network, so this is well above a machine's cores.
const DEFAULT_CONCURRENCY: usize = 16;
/// Outlasts a long pause or a failover, yet a crash delays its jobs by only half a minute.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// A shorter lease could not be renewed in time.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
/// With [`LAST_WRITE`], within the 30 s that Kubernetes allows by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(20);
/// How long after the grace time a worker still tries to record its last results.
const LAST_WRITE: Duration = Duration::from_secs(5);
const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Runs the jobs of the tasks registered with it. Any number of workers can share a queue.
#[derive(Clone, Debug)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    queue: Queue,
    handlers: Vec<Handler>,
    concurrency: usize,
    lease: Duration,
    grace: Duration,
    retention: Duration,
}

impl Worker {
    /// A worker with no tasks yet.
    pub fn new(queue: &Queue) -> Self {
        Self {
            queue: queue.clone(),
            handlers: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            lease: DEFAULT_LEASE,
            grace: DEFAULT_GRACE,
            retention: DEFAULT_RETENTION,
        }
    }

    /// Adds a task. The jobs of tasks that are not registered are left for other workers.
    pub fn register(mut self, handler: Handler) -> Self {
        self.handlers.push(handler);
        self
    }

    /// Sets how many attempts run at once. The default is 16.
    pub fn concurrency(mut self, attempts: usize) -> Self {
        self.concurrency = attempts;
        self
    }

    /// Sets how long after this worker falls silent its jobs go to another. Leases are renewed
    /// while a job runs, so this is no limit on a job's length. The default is 30 s, and the least
    /// 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Sets how long running attempts have to finish at shutdown. The default is 20 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Sets how long succeeded, rejected and cancelled jobs are kept. The default is 7 days.
    ///
    /// A worker prunes the whole queue, so the shortest setting among workers holds. Dead letters
    /// are never pruned.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Runs jobs until `shutdown`, a [`CancellationToken`] or a reference to one, is cancelled.
    ///
    /// It then claims no more, lets attempts finish within the grace time, and releases the rest
    /// with nothing spent. It waits out a database that is locked or down, and keeps its results
    /// until it can record them. Dropping the future is like a crash: leases must lapse first.
    ///
    /// # Errors
    ///
    /// [`Error::BadWorker`] at once. [`Error::Database`] if waiting cannot help, as when the table
    /// is gone. [`Error::Unrecorded`] if results still could not be recorded 5 s after the grace
    /// time.
    pub async fn run(self, shutdown: impl Borrow<CancellationToken>) -> Result<(), Error> {
        let shutdown = shutdown.borrow().clone();
        let abandon = CancellationToken::new();
        let _abandon_on_exit = abandon.clone().drop_guard();
        let mut coordinator = Coordinator::new(&self, self.check()?, &shutdown, &abandon);
        let mut relay = JoinSet::new();
        relay.spawn(self.queue.store.clone().relay_notifications());

        let overtime = async {
            shutdown.cancelled().await;
            tokio::time::sleep(clamp(self.grace)).await;
            abandon.cancel();
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            result = coordinator.run() => return result,
            () = overtime => {}
        }
        match coordinator.unrecorded() {
            0 => Ok(()),
            deliveries => Err(Error::Unrecorded(deliveries)),
        }
    }

    fn check(&self) -> Result<HashMap<&'static str, Handler>, Error> {
        let refuse = |cause: &str| Err(Error::BadWorker(cause.to_owned()));
        if self.handlers.is_empty() {
            return refuse("it has no task; call `register`");
        } else if self.concurrency == 0 {
            return refuse("its concurrency must be at least 1");
        } else if self.lease < SHORTEST_LEASE {
            return refuse(&format!("its lease must be at least {SHORTEST_LEASE:?}"));
        }
        let mut handlers = HashMap::new();
        for handler in &self.handlers {
            if handlers.insert(handler.task, handler.clone()).is_some() {
                return refuse(&format!("two of its tasks are named `{}`", handler.task));
            }
        }
        Ok(handlers)
    }
}
