//! The workers that are running.

use std::time::SystemTime;

use super::record::time;
use super::store::StoredWorker;
use super::{Error, JobId, Queue};

/// A live worker, as of its last heartbeat.
#[derive(Clone, Debug)]
pub struct WorkerRecord(pub(super) StoredWorker);

impl WorkerRecord {
    /// A random number, which [`JobRecord::worker`](super::JobRecord::worker) gives too.
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// The name of its machine.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The id of its process.
    pub fn pid(&self) -> u64 {
        self.0.pid
    }

    /// The tasks that it has registered, in order of name.
    pub fn tasks(&self) -> Vec<&str> {
        self.0.tasks.keys().map(String::as_str).collect()
    }

    /// How many attempts it can run at once.
    pub fn slots(&self) -> u64 {
        self.0.slots
    }

    /// How many attempts it is running.
    pub fn running(&self) -> u64 {
        self.0.running()
    }

    /// Up to 20 of its running jobs, those that have run longest first.
    pub fn jobs(&self) -> &[JobId] {
        &self.0.activity.oldest
    }

    /// When it started.
    pub fn started_at(&self) -> SystemTime {
        time(self.0.started_at)
    }

    /// When it was last heard from.
    pub fn seen_at(&self) -> SystemTime {
        time(self.0.seen_at)
    }
}

impl Queue {
    /// The workers whose lease has not lapsed, oldest first.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn workers(&self) -> Result<Vec<WorkerRecord>, Error> {
        let mut workers = self.store.live_workers().await?;
        workers.sort_by_key(|worker| worker.started_at);
        Ok(workers.into_iter().map(WorkerRecord).collect())
    }
}
