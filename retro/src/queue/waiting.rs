//! Why a task's due jobs, or one job, have not started.

use std::fmt;
use std::time::Duration;

use super::store::{Limits, Store, StoredTask, StoredWorker};
use super::{Error, JobId, JobRecord, JobState, Queue};
use crate::queue::store::error::StoreResult;

/// What holds a due job back. It displays as a phrase for an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// No live worker has registered the task.
    NoWorker,
    /// The task is paused.
    Paused,
    /// The task, or the job's partition, runs as many jobs as it may.
    ConcurrencyLimit,
    /// The task, or the job's partition, has used up its rate for this much longer.
    RateLimit(Duration),
    /// A breaker is open on every worker that has the task.
    BreakerOpen,
    /// This job of the same ordered partition or `coalesce` key must end first.
    Behind(JobId),
    /// Every worker that has the task has all its slots busy.
    SlotsBusy,
    /// The job is stored as running, but its worker's lease has lapsed. A live worker takes it back.
    WorkerGone,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWorker => f.write_str("no live worker has this task"),
            Self::Paused => f.write_str("the task is paused"),
            Self::ConcurrencyLimit => f.write_str("a concurrency limit is reached"),
            Self::RateLimit(left) => {
                write!(
                    f,
                    "a rate limit is reached for another {} s",
                    left.as_millis().div_ceil(1_000)
                )
            }
            Self::BreakerOpen => f.write_str("its breaker is open"),
            Self::Behind(job) => write!(f, "job {job} is ahead of it"),
            Self::SlotsBusy => f.write_str("all slots are busy"),
            Self::WorkerGone => f.write_str("its worker is gone"),
        }
    }
}

impl Queue {
    /// What would hold back a due job of this task, if anything.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn why_waiting(&self, task: &str) -> Result<Option<Waiting>, Error> {
        Ok(Fleet::read(&self.store).await?.why_waiting(task, None).await?)
    }

    /// What holds back this job, or will once it is due.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`]
    pub async fn why_job_is_waiting(&self, id: JobId) -> Result<Option<Waiting>, Error> {
        let job = self.inspect(id).await?;
        Ok(Fleet::read(&self.store).await?.why_waiting(&job.task, Some(&job)).await?)
    }
}

/// The workers and the tasks, read once for any number of questions.
pub(super) struct Fleet<'a> {
    store: &'a Store,
    pub workers: Vec<StoredWorker>,
    pub tasks: Vec<StoredTask>,
}

impl<'a> Fleet<'a> {
    pub async fn read(store: &'a Store) -> StoreResult<Self> {
        Ok(Self { store, workers: store.live_workers().await?, tasks: store.tasks().await? })
    }

    pub fn has_lost_its_worker(&self, job: &JobRecord) -> bool {
        job.state == JobState::Running && !self.workers.iter().any(|it| Some(it.id) == job.worker)
    }

    /// Of several causes it gives the one that must be removed first.
    pub async fn why_waiting(
        &self,
        task: &str,
        job: Option<&JobRecord>,
    ) -> StoreResult<Option<Waiting>> {
        if let Some(job) =
            job.filter(|job| job.state.is_finished() || job.state == JobState::Running)
        {
            return Ok(self.has_lost_its_worker(job).then_some(Waiting::WorkerGone));
        }
        let workers: Vec<_> =
            self.workers.iter().filter(|it| it.tasks.contains_key(task)).collect();
        let stored = self.tasks.iter().find(|stored| stored.name == task);
        let partition = job.and_then(|job| job.partition_key.as_deref());
        let each = stored.and_then(|stored| stored.partitions).unwrap_or_default();
        let is_open = |worker: &&StoredWorker| {
            let mut open = worker.activity.open_breakers.iter();
            open.any(|(name, part)| {
                name == task && (part.is_none() || part.as_deref() == partition)
            })
        };
        if stored.is_some_and(|stored| stored.is_paused) {
            return Ok(Some(Waiting::Paused));
        } else if workers.is_empty() {
            return Ok(Some(Waiting::NoWorker));
        } else if workers.iter().all(is_open) {
            return Ok(Some(Waiting::BreakerOpen));
        }
        if let Some(job) = job {
            let ahead = match (partition.filter(|_| each.is_ordered), &job.coalesce_key) {
                (Some(partition), _) => self.store.head(task, partition).await?,
                (_, Some(key)) => self.store.key_holder(task, key).await?,
                _ => None,
            };
            if let Some(ahead) = ahead.filter(|ahead| *ahead != job.id) {
                return Ok(Some(Waiting::Behind(ahead)));
            }
        }
        let own = (None, stored.map(|stored| stored.limits).unwrap_or_default());
        for (partition, limits) in
            [own].into_iter().chain(partition.map(|it| (Some(it), each.limits)))
        {
            if let Some(limit) = self.reached(task, partition, limits).await? {
                return Ok(Some(limit));
            }
        }
        let is_busy = |worker: &&StoredWorker| worker.running() >= worker.slots;
        Ok(workers.iter().all(is_busy).then_some(Waiting::SlotsBusy))
    }

    async fn reached(
        &self,
        task: &str,
        partition: Option<&str>,
        limits: Limits,
    ) -> StoreResult<Option<Waiting>> {
        if !limits.is_some() {
            return Ok(None);
        }
        let room = self.store.room(task, partition, limits).await?;
        let is_full = room.by_concurrency == 0;
        Ok(room.reopens_in.map(Waiting::RateLimit).or(is_full.then_some(Waiting::ConcurrencyLimit)))
    }
}
