//! Following one job.

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::{Error, JobId, JobRecord, JobState, Queue};

/// A stored job whose output is a `T`. Dropping the handle does nothing to the job.
pub struct JobHandle<T> {
    queue: Queue,
    id: JobId,
    output: PhantomData<fn() -> T>,
}

impl Queue {
    /// The handle of a job that any process enqueued. For any output, use `serde_json::Value`.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`]
    pub async fn handle<T>(&self, id: JobId) -> Result<JobHandle<T>, Error> {
        self.state_of(id).await?;
        Ok(JobHandle::new(self, id))
    }

    pub(super) async fn state_of(&self, id: JobId) -> Result<JobState, Error> {
        let rows = self.store.rows(|sql| &sql.state, &[id.into()]).await?;
        Ok(JobState::from_name(rows.first().ok_or(Error::UnknownJob(id))?.text(0)?)?)
    }
}

impl<T> JobHandle<T> {
    pub(super) fn new(queue: &Queue, id: JobId) -> Self {
        Self { queue: queue.clone(), id, output: PhantomData }
    }

    /// The id, from which [`Queue::handle`] gives a handle again.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Where the job stands now.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`], once it has been pruned or purged.
    pub async fn state(&self) -> Result<JobState, Error> {
        self.queue.state_of(self.id).await
    }

    /// Waits until the job is finished, through any outage of the database, and gives its output.
    ///
    /// It polls, at most every 250 ms once the job has taken that long.
    ///
    /// # Errors
    ///
    /// [`Error::Failed`] with the stored record, if the job is dead, rejected or cancelled.
    pub async fn wait(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        loop {
            if let Some(record) = self.finished().await? {
                return match record.output() {
                    Some(json) => {
                        serde_json::from_str(json).map_err(|error| Error::BadOutput(self.id, error))
                    }
                    None => Err(Error::Failed(Box::new(record))),
                };
            }
        }
    }

    #[crate::retro(on = e if e.may_pass() => exponential(2, 50ms).cap(1s).equal_jitter())]
    async fn finished(&self) -> Result<Option<JobRecord>, Error> {
        // Not an `Ok` rule, which would report every poll as a retry.
        let pauses = crate::exponential(1.5, std::time::Duration::from_millis(2));
        for pause in pauses.cap(std::time::Duration::from_millis(250)).delays() {
            if self.state().await?.is_finished() {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        // A dead letter may have been replayed since.
        Ok(Some(self.queue.inspect(self.id).await?).filter(|record| record.state().is_finished()))
    }

    /// Cancels the job, and says whether it did: a finished job stays as it is.
    ///
    /// A running attempt is dropped within about a second, and its result is discarded.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`]
    pub async fn cancel(&self) -> Result<bool, Error> {
        let is_cancelled =
            self.queue.store.execute(|sql| &sql.cancel, &[self.id.into()]).await? > 0;
        if !is_cancelled {
            self.state().await?;
        }
        Ok(is_cancelled)
    }
}

impl<T> Clone for JobHandle<T> {
    fn clone(&self) -> Self {
        Self::new(&self.queue, self.id)
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobHandle").field(&self.id).finish()
    }
}
