//! The attempts that a worker is running, and the results that it has yet to record.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::task::{self, JoinError, JoinSet};
use tokio::time::Instant;

use crate::CancellationToken;
use crate::queue::events::Notice;
use crate::queue::store::{Claimed, Lease, Settlement};
use crate::queue::task::{Delivery, Outcome};
use crate::queue::{DeadReason, Handler};

/// Roughly the most output in one statement.
const BATCH_BYTES: usize = 16 << 20;

struct Running {
    job: Arc<Claimed>,
    abandon: CancellationToken,
    since: Instant,
}

impl Running {
    fn lease(&self) -> Lease {
        Lease { job: self.job.id.into(), held: self.job.token }
    }
}

pub struct Slots {
    handlers: HashMap<&'static str, Handler>,
    max_output: usize,
    abandon_all: CancellationToken,
    tasks: JoinSet<Outcome>,
    running: HashMap<task::Id, Running>,
    unsent: Vec<Settlement>,
    notices: HashMap<Lease, Notice>,
}

impl Slots {
    pub fn new(
        handlers: HashMap<&'static str, Handler>,
        max_output: usize,
        abandon_all: CancellationToken,
    ) -> Self {
        Self {
            handlers,
            max_output,
            abandon_all,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            unsent: Vec::new(),
            notices: HashMap::new(),
        }
    }

    /// The deliveries that are running or unrecorded.
    pub fn occupied(&self) -> usize {
        self.running.len() + self.unsent.len()
    }

    pub fn start(&mut self, job: Claimed) {
        // Only a table with an unusual collation could give a name that was not asked for.
        let Some(handler) = self.handlers.get(&*job.task) else { return };
        let (job, abandon) = (Arc::new(job), self.abandon_all.child_token());
        let attempt = (handler.run)(Delivery {
            job: Arc::clone(&job),
            abandon: abandon.clone(),
            max_output: self.max_output,
            warned: Arc::clone(&handler.warned),
        });
        // However the attempt ends, work that it left on other threads should stop.
        let (token, stop_on_exit) = (abandon.clone(), abandon.clone().drop_guard());
        let task = self.tasks.spawn(async move {
            let _stop_on_exit = stop_on_exit;
            match token.run_until_cancelled(attempt).await {
                Some(Ok(outcome) | Err(outcome)) => outcome,
                None => Outcome::Released,
            }
        });
        self.running.insert(task.id(), Running { job, abandon, since: Instant::now() });
    }

    /// Waits until an attempt ends, or for ever if none is running.
    pub async fn next_result(&mut self) {
        match self.tasks.join_next_with_id().await {
            Some(ended) => self.record(ended),
            None => std::future::pending().await,
        }
    }

    /// Takes in the attempts that have ended, and those that end as soon as they get a turn. Each
    /// one more in a batch is a flush to disk saved.
    pub async fn gather(&mut self) {
        loop {
            let before = self.running.len();
            if before > 0 {
                task::yield_now().await;
            }
            while let Some(ended) = self.tasks.try_join_next_with_id() {
                self.record(ended);
            }
            if self.running.len() == before {
                return;
            }
        }
    }

    fn record(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (id, mut outcome) = ended.unwrap_or_else(|error| {
            (
                error.id(),
                error.try_into_panic().map_or(Outcome::Released, |panic| panicked(&*panic)),
            )
        });
        if let Some(running) = self.running.remove(&id) {
            self.notices
                .extend(outcome.take_notice(&running.job).map(|notice| (running.lease(), notice)));
            self.unsent.push(outcome.settle(&running.job, running.since.elapsed()));
        }
    }

    /// The results to send next. They stay here until [`Slots::forget`].
    pub fn batch(&self) -> &[Settlement] {
        let mut bytes = 0;
        let fits = |settlement: &&Settlement| {
            let has_room = bytes < BATCH_BYTES;
            bytes += [&settlement.output, &settlement.errors]
                .into_iter()
                .flatten()
                .map(String::len)
                .sum::<usize>();
            has_room
        };
        &self.unsent[..self.unsent.iter().take_while(fits).count()]
    }

    /// `stored` are those of them that took effect, apart from successes.
    pub fn forget(&mut self, recorded: usize, stored: &HashSet<Lease>) {
        for result in self.unsent.drain(..recorded) {
            let lease = Lease { job: result.job, held: result.held };
            if let Some(notice) = self.notices.remove(&lease).filter(|_| stored.contains(&lease)) {
                notice.emit();
            }
        }
    }

    pub fn leases(&self) -> Vec<Lease> {
        let unsent = self.unsent.iter().map(|result| Lease { job: result.job, held: result.held });
        self.running.values().map(Running::lease).chain(unsent).collect()
    }

    /// Drops the attempts whose job was cancelled or has gone to another worker.
    pub fn keep_only(&self, renewed: &HashSet<Lease>) {
        let lost = self.running.values().filter(|running| !renewed.contains(&running.lease()));
        lost.for_each(|running| running.abandon.cancel());
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Outcome {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref().copied());
    Outcome::dead(
        DeadReason::Panicked,
        format!("the task panicked: {}", message.unwrap_or("(no message)")),
    )
}
