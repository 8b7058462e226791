//! A job in a worker's hands, as its attempt and the lease service both see it.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::CancellationToken;
use crate::queue::store::Claimed;

pub(crate) struct Hold {
    pub job: Claimed,
    pub abandon: CancellationToken,
    pub since: Instant,
    /// When its present stage should be over, if that has a limit.
    due_by: Mutex<Option<Instant>>,
}

impl Hold {
    /// It should start at once.
    pub fn new(job: Claimed, abandon: CancellationToken) -> Self {
        let since = Instant::now();
        Self { job, abandon, since, due_by: Mutex::new(Some(since)) }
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
