//! A job in a worker's hands, as its attempt and the lease service both see it.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::CancellationToken;
use crate::queue::store::Claimed;

pub(crate) struct Hold {
    pub job: Claimed,
    pub abandon: CancellationToken,
    pub since: Instant,
    started: OnceLock<Instant>,
    /// When its present stage should be over, if that has a limit.
    due_by: Mutex<Option<Instant>>,
}

impl Hold {
    /// It should start at once.
    pub fn new(job: Claimed, abandon: CancellationToken) -> Self {
        let since = Instant::now();
        Self { job, abandon, since, started: OnceLock::new(), due_by: Mutex::new(Some(since)) }
    }

    pub fn mark_start(&self) {
        self.started.get_or_init(Instant::now);
    }

    /// How long it was due before it started, and how long it has run.
    pub fn times(&self) -> Option<(Duration, Duration)> {
        let started = self.started.get()?;
        let in_queue = self.job.claimed_at.saturating_sub(self.job.was_due_at);
        let in_queue = Duration::from_millis(in_queue.try_into().unwrap_or(0));
        Some((in_queue.saturating_add(*started - self.since), started.elapsed()))
    }

    pub fn renew_for(&self, time: Option<Duration>) {
        let due_by = time.and_then(|time| Instant::now().checked_add(time));
        *self.due_by.lock().unwrap_or_else(PoisonError::into_inner) = due_by;
    }

    /// Not once it is a lease overdue: its runtime has hung, and another worker should have it.
    pub fn is_renewed(&self, now: Instant, lease: Duration) -> bool {
        let due_by = *self.due_by.lock().unwrap_or_else(PoisonError::into_inner);
        due_by.is_none_or(|due_by| now.saturating_duration_since(due_by) <= lease)
    }
}
