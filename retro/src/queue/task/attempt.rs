//! How a task's function learns of its attempt.

use std::cell::Cell;

use crate::Attempt;
use crate::queue::JobId;

tokio::task_local! {
    /// Carries the attempt into the task's function, whose signature has no room for it. The
    /// function takes it, so that a task which that one calls directly does not see it too.
    pub(super) static ATTEMPT: Cell<Option<Attempt>>;
}

/// The worker's attempt, or a first and only one where a task is called directly.
pub fn current_attempt() -> Attempt {
    let delivered = ATTEMPT.try_with(Cell::take).ok().flatten();
    delivered.unwrap_or_else(Attempt::first)
}

impl Attempt {
    /// The id of the durable job, which is the same on every attempt and after a replay: the key
    /// for making a side effect idempotent. It is `None` when no worker runs the function.
    pub fn job_id(&self) -> Option<JobId> {
        self.job.as_ref().map(|job| job.id.into())
    }
}
