//! A worker's settings and its life.
//!
//! `scheduler` decides, and `coordinator` carries that out through `slots`, `outbox` and
//! `exchange`. `leases`, `maintenance` and `schedules` run beside them, so that none can hold up
//! another.

mod backoff;
mod coordinator;
mod exchange;
#[cfg(feature = "metrics")]
mod gauges;
mod leases;
mod maintenance;
mod outbox;
mod scheduler;
mod schedules;
mod slots;
mod streak;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;

use self::coordinator::Coordinator;
use self::exchange::Exchange;
use self::leases::{Holds, Leases};
use self::maintenance::Maintenance;
use self::outbox::Outbox;
use self::scheduler::Scheduler;
use self::slots::Slots;
use super::store::Tasks;
use super::{Error, Handler, Job, Queue, Schedule};
use crate::CancellationToken;
use crate::scope::in_force::outside;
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
    schedules: Vec<schedules::Entry>,
    concurrency: usize,
    fetches_ahead: bool,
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
            schedules: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            fetches_ahead: true,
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

    /// Enqueues `job` at each tick of `schedule`, once however many workers declare `name`.
    ///
    /// It first fires at its next tick. Missed ticks become one, and a tick is skipped while the
    /// last one's job is unfinished. Any worker that has registered the job's task may run it.
    pub fn schedule<T>(mut self, name: impl Into<String>, schedule: Schedule, job: Job<T>) -> Self {
        self.schedules.push((name.into(), schedule, job.without_output()));
        self
    }

    /// Sets how many attempts run at once. The default is 16.
    pub fn concurrency(mut self, attempts: usize) -> Self {
        self.concurrency = attempts;
        self
    }

    /// Sets whether it claims more jobs than it has slots while they are short. The default is yes.
    ///
    /// It holds about 50 ms of work, at most 1,024 jobs and 16 MiB, and hands back what has not
    /// started after 250 ms. Without this, short jobs pay for a commit every few jobs. With it, a
    /// crash costs each held job an attempt number, and more finished jobs may run again.
    pub fn fetch_ahead(mut self, is_on: bool) -> Self {
        self.fetches_ahead = is_on;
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

    /// Sets how long succeeded, rejected and cancelled jobs are kept. The default is 7 days,
    /// and less than 1 s counts as 1 s, so that a `wait` in progress gets its result.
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
        let (handlers, store, holds) = (self.check()?, &self.queue.store, Holds::default());
        let schedules = schedules::check(&self.queue, &self.schedules)?;
        match shutdown.run_until_cancelled(store.migrate()).await {
            Some(migrated) => _ = migrated?,
            None => return Ok(()),
        }
        let tasks: Vec<_> = self.handlers.iter().map(|it| (it.task, it.limits)).collect();
        let exchange = Exchange::new(store, Tasks::new(&tasks), self.lease, shutdown.clone());
        let mut leases =
            Leases::start(store, holds.clone(), self.lease).map_err(sqlx::Error::Io)?;
        let mut coordinator = Coordinator {
            scheduler: Scheduler::new(self.concurrency, store.poll_interval(), self.fetches_ahead),
            slots: Slots::new(handlers, self.queue.max_payload),
            outbox: Outbox::new(holds, abandon.clone()),
            wake: store.wake_signal(),
            start: tokio::time::Instant::now(),
        };
        let mut services = JoinSet::new();
        services.spawn(outside(store.clone().relay_notifications()));
        let maintenance = Maintenance::new(store, tasks, self.retention);
        services.spawn(outside(maintenance.run(leases.beats.clone())));
        services.spawn(outside(schedules::fire(store.clone(), schedules, shutdown.clone())));
        #[cfg(feature = "metrics")]
        {
            let known = self.handlers.iter().map(|handler| handler.task.to_owned()).collect();
            services.spawn(gauges::publish(self.queue.clone(), known));
        }

        let overtime = async {
            shutdown.cancelled().await;
            tokio::time::sleep(clamp(self.grace)).await;
            abandon.cancel();
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            result = outside(coordinator.run(exchange, &mut leases, &shutdown)) => result?,
            () = overtime => {}
        }
        services.shutdown().await;
        leases.stop().await;
        match coordinator.outbox.held() {
            0 => Ok(()),
            deliveries => Err(Error::Unrecorded(deliveries)),
        }
    }

    fn check(&self) -> Result<HashMap<&'static str, Handler>, Error> {
        let refuse = |cause: &str| Err(Error::BadWorker(cause.to_owned()));
        if self.handlers.is_empty() && self.schedules.is_empty() {
            return refuse("it has no task; call `register`");
        } else if self.concurrency == 0 {
            return refuse("its concurrency must be at least 1");
        } else if self.lease < SHORTEST_LEASE {
            return refuse(&format!("its lease must be at least {SHORTEST_LEASE:?}"));
        } else if self.queue.store.server.is_too_old {
            return refuse("it needs PostgreSQL 12 or later");
        }
        let mut handlers = HashMap::new();
        for handler @ Handler { task, limits, .. } in &self.handlers {
            if handlers.insert(*task, handler.clone()).is_some() {
                return refuse(&format!("two of its tasks are named `{task}`"));
            } else if limits.concurrency == Some(0) {
                return refuse(&format!("the `concurrency` of `{task}` must be at least 1"));
            } else if limits.rate.is_some_and(|rate| rate.jobs == 0 || rate.span.is_zero()) {
                return refuse(&format!(
                    "both parts of the `rate_limit` of `{task}` must be above zero"
                ));
            }
        }
        Ok(handlers)
    }
}
