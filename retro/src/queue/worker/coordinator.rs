//! The one loop through which a worker talks to its database.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Worker;
use super::slots::Slots;
use crate::CancellationToken;
use crate::queue::store::{Claim, Connection, Exchanged, Lease, Session, json, millis};
use crate::queue::{DeadReason, Error, Handler};

/// Heartbeats are no further apart than this, which is how soon a cancelled job is dropped.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// Small enough that pruning never holds up a claim for long.
const PRUNE_BATCH: u32 = 2_000;
/// The pause when a job is due but someone else has its row locked.
const CONTENTION_PAUSE: Duration = Duration::from_millis(10);
/// A round that takes this long is on a dead connection.
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

/// What the worker believes is due.
#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    Empty,
    Ordinary,
    /// A job that must run alone. The worker claims nothing else until it has.
    Isolated,
}

pub struct Coordinator<'a> {
    worker: &'a Worker,
    shutdown: &'a CancellationToken,
    wake: watch::Receiver<()>,
    /// The registered names, as JSON.
    tasks: String,
    slots: Slots,
    session: Option<Session>,
    backlog: Backlog,
    is_running_alone: bool,
    next_look: Instant,
    next_heartbeat: Instant,
    next_prune: Instant,
}

impl<'a> Coordinator<'a> {
    pub fn new(
        worker: &'a Worker,
        handlers: HashMap<&'static str, Handler>,
        shutdown: &'a CancellationToken,
        abandon: &CancellationToken,
    ) -> Self {
        let now = Instant::now();
        Self {
            worker,
            shutdown,
            wake: worker.queue.store.wake_signal(),
            tasks: serde_json::Value::from_iter(handlers.keys().copied()).to_string(),
            slots: Slots::new(handlers, worker.queue.max_payload, abandon.clone()),
            session: None,
            backlog: Backlog::Empty,
            is_running_alone: false,
            next_look: now,
            next_heartbeat: now,
            next_prune: now,
        }
    }

    pub async fn run(&mut self) -> Result<(), Error> {
        while !self.is_done() {
            self.round().await?;
            self.rest().await;
        }
        Ok(())
    }

    pub fn unrecorded(&self) -> usize {
        self.slots.occupied()
    }

    fn is_done(&self) -> bool {
        self.shutdown.is_cancelled() && self.slots.occupied() == 0
    }

    /// Does whatever is due. Results go first and leases are renewed before any are reaped, so
    /// that after an outage a worker never takes its own jobs for lost.
    #[crate::retro(
        on = e if e.may_pass() => exponential(2, 20ms).cap(1s).equal_jitter(),
        timeout = ROUND_TIMEOUT => Error::Database(crate::TimedOut.into()),
    )]
    async fn round(&mut self) -> Result<(), Error> {
        let Some(mut session) = self.session().await? else { return Ok(()) };
        self.slots.gather().await;
        let is_contended = self.exchange(&mut session).await?;
        let mut connection = session.connection();
        if Instant::now() >= self.next_heartbeat {
            self.heartbeat(&mut connection).await?;
        }
        if Instant::now() >= self.next_look {
            self.look(&mut connection, is_contended).await?;
        }
        // After an error it is dropped instead, and the next attempt connects anew.
        self.session = Some(session).filter(Session::is_dedicated);
        Ok(())
    }

    /// `None` if there is nothing left to do, which a database that is down must not delay.
    async fn session(&mut self) -> sqlx::Result<Option<Session>> {
        let acquire = self.worker.queue.store.acquire_for_worker(self.worker.concurrency);
        match self.session.take() {
            Some(session) => Ok(Some(session)),
            None if self.slots.occupied() == 0 => {
                self.shutdown.run_until_cancelled(acquire).await.transpose()
            }
            None => acquire.await.map(Some),
        }
    }

    /// How many jobs it could start, once `recorded` results have freed their slots.
    fn room(&self, recorded: usize) -> usize {
        let occupied = self.slots.occupied() - recorded;
        if self.shutdown.is_cancelled() || (self.is_running_alone && occupied > 0) {
            0
        } else if self.backlog == Backlog::Isolated {
            usize::from(occupied == 0)
        } else {
            self.worker.concurrency.saturating_sub(occupied)
        }
    }

    /// Says whether a claim was made for its own sake and got nothing.
    async fn exchange(&mut self, session: &mut Session) -> sqlx::Result<bool> {
        let batch = self.slots.batch();
        let (recorded, most) = (batch.len(), self.room(batch.len()));
        if recorded == 0 && (most == 0 || self.backlog == Backlog::Empty) {
            return Ok(false);
        }
        let isolated = self.backlog == Backlog::Isolated;
        self.wake.mark_unchanged();
        // Results that keep failing to be recorded must not let claims pile up behind them.
        let is_independent = self.slots.occupied() <= self.worker.concurrency;
        let lease = self.worker.lease;
        let claim = Claim { tasks: &self.tasks, most, lease, isolated, is_independent };
        let Exchanged { claimed: jobs, settled } = session.exchange(batch, &claim).await?;
        if let Ok(stored) = &settled {
            self.slots.forget(recorded, stored);
        }
        let claimed = jobs.len();
        if most > 0 {
            self.is_running_alone = isolated && claimed > 0;
            if isolated || claimed < most {
                (self.backlog, self.next_look) = (Backlog::Empty, Instant::now());
            } else {
                self.backlog = Backlog::Ordinary;
            }
        }
        jobs.into_iter().for_each(|job| self.slots.start(job));
        settled.map(|_| recorded == 0 && claimed == 0)
    }

    async fn heartbeat(&mut self, connection: &mut Connection<'_>) -> sqlx::Result<()> {
        let (began, Worker { lease, retention, .. }) = (Instant::now(), self.worker);
        if self.slots.occupied() > 0 {
            let leases = json(&self.slots.leases())?;
            let rows = connection
                .rows(|sql| &sql.renew, &[leases.as_str().into(), millis(*lease).into()])
                .await?;
            let renewed =
                rows.iter().map(|row| Ok(Lease { job: row.integer(0)?, held: row.integer(1)? }));
            self.slots.keep_only(&renewed.collect::<sqlx::Result<HashSet<_>>>()?);
        }
        for row in connection.rows(|sql| &sql.reap, &[]).await? {
            if row.optional_text(2)?.is_some() {
                crate::queue::events::dead_letter(
                    row.text(1)?,
                    row.id()?,
                    DeadReason::WorkerDied,
                    None,
                );
            }
        }
        if began >= self.next_prune {
            let arguments = [millis(*retention).into(), i64::from(PRUNE_BATCH).into()];
            if connection.execute(|sql| &sql.prune, &arguments).await? < PRUNE_BATCH.into() {
                self.next_prune = began + PRUNE_INTERVAL.min(*retention);
            }
        }
        self.next_heartbeat = began + LONGEST_HEARTBEAT.min(*lease / 3);
        self.next_look = began;
        Ok(())
    }

    /// Reads when the next job is due, which takes no lock.
    async fn look(
        &mut self,
        connection: &mut Connection<'_>,
        is_contended: bool,
    ) -> sqlx::Result<()> {
        let rows = connection.rows(|sql| &sql.next_due, &[self.tasks.as_str().into()]).await?;
        let until = |column| -> sqlx::Result<Duration> {
            let millis =
                rows.first().map(|row| row.optional_integer(column)).transpose()?.flatten();
            let wait = millis.map_or(Duration::MAX, |millis| {
                Duration::from_millis(millis.try_into().unwrap_or(0))
            });
            Ok(if is_contended && wait.is_zero() { CONTENTION_PAUSE } else { wait })
        };
        let poll_interval = self.worker.queue.store.poll_interval();
        let (backlog, pause) = match (until(0)?, until(1)?) {
            (_, Duration::ZERO) => (Backlog::Isolated, poll_interval),
            (Duration::ZERO, _) => (Backlog::Ordinary, poll_interval),
            (ordinary, isolated) => (Backlog::Empty, poll_interval.min(ordinary).min(isolated)),
        };
        (self.backlog, self.next_look) = (backlog, Instant::now() + pause);
        Ok(())
    }

    /// Waits until there is something for a round to do.
    async fn rest(&mut self) {
        let has_room = self.room(0) > 0;
        if self.is_done()
            || !self.slots.batch().is_empty()
            || (has_room && self.backlog != Backlog::Empty)
        {
            return;
        }
        let alarm =
            if has_room { self.next_heartbeat.min(self.next_look) } else { self.next_heartbeat };
        let is_idle = self.slots.occupied() == 0;
        tokio::select! {
            () = self.slots.next_result() => {}
            _ = self.wake.changed(), if has_room => self.backlog = Backlog::Ordinary,
            () = sleep_until(alarm) => {}
            () = self.shutdown.cancelled(), if is_idle => {}
        }
    }
}
