//! Finding jobs by any text in them.

use std::time::Duration;

use super::{Error, JobId, JobRecord, JobState, Queue};

/// With the part that it is in, a search then answers within a second.
pub(super) const LONGEST_SEARCH: Duration = Duration::from_millis(600);

/// What a search has found so far.
#[derive(Clone, Debug)]
pub struct Found {
    jobs: Vec<JobRecord>,
    next: Option<JobId>,
}

impl Found {
    /// Newest first.
    pub fn jobs(&self) -> &[JobRecord] {
        &self.jobs
    }

    /// The `before` with which to go on, unless every job has been searched.
    pub fn next(&self) -> Option<JobId> {
        self.next
    }
}

impl Queue {
    /// Finds up to `limit` jobs that have `text` in their payload, a key or an error, newest first.
    ///
    /// The text is plain: spaces around it and the case of ASCII letters do not matter. After about
    /// half a second it returns what it has, with a place to go on from.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn search(
        &self,
        text: &str,
        task: Option<&str>,
        state: Option<JobState>,
        before: Option<JobId>,
        limit: u32,
    ) -> Result<Found, Error> {
        let (wanted, before) = ((text.trim(), task, state), before.unwrap_or(JobId(i64::MAX)));
        let (jobs, next) =
            self.store.search(wanted, before, limit as usize, LONGEST_SEARCH).await?;
        Ok(Found { jobs, next })
    }
}
