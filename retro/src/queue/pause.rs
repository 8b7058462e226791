//! Stopping a task on every worker.

use super::job::check_name;
use super::{Error, Queue, events};

impl Queue {
    /// Keeps every worker from starting the task's jobs, within a second and until it is resumed.
    /// Running attempts finish, and jobs can still be enqueued.
    ///
    /// It says whether any worker or job has had the name. If not, that is probably a typo. The
    /// pause holds all the same, and the event `retro.unknown_task` warns of it.
    ///
    /// # Errors
    ///
    /// [`Error::BadName`] or [`Error::Database`]
    pub async fn pause(&self, task: &str) -> Result<bool, Error> {
        check_name(task).map_err(Error::BadName)?;
        let is_known = self.store.pause(task).await?;
        if !is_known {
            events::unknown_task(task);
        }
        Ok(is_known)
    }

    /// Ends a pause, and says whether there was one.
    ///
    /// # Errors
    ///
    /// [`Error::BadName`] or [`Error::Database`]
    pub async fn resume(&self, task: &str) -> Result<bool, Error> {
        check_name(task).map_err(Error::BadName)?;
        let was_paused = self.store.resume(task).await?;
        self.store.wake_workers();
        Ok(was_paused)
    }
}
