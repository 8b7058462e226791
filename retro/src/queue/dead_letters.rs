//! Jobs that were given up on. They are kept until someone replays or purges them.

use super::{Error, JobId, JobRecord, JobState, Queue};

/// In these methods `task` narrows the dead letters to one task, and `None` is all of them.
impl Queue {
    /// Counts dead letters.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn count_dead(&self, task: Option<&str>) -> Result<u64, Error> {
        let rows = self.store.rows(|sql| &sql.count_dead, &[task.into()]).await?;
        Ok(rows.first().map_or(Ok(0), |row| row.count(0))?)
    }

    /// Lists up to `limit` dead letters in order of id. For the next page, pass the last id as
    /// `after`.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn list_dead(
        &self,
        task: Option<&str>,
        after: Option<JobId>,
        limit: u32,
    ) -> Result<Vec<JobRecord>, Error> {
        let arguments = [task.into(), after.unwrap_or(JobId(0)).into(), i64::from(limit).into()];
        let rows = self.store.rows(|sql| &sql.list_dead, &arguments).await?;
        Ok(rows.iter().map(JobRecord::read).collect::<Result<_, _>>()?)
    }

    /// Runs a dead letter again, with the same id and fresh counts. Its recent errors are kept.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`], [`Error::NotDead`] or [`Error::KeyInUse`], with nothing changed.
    pub async fn replay(&self, id: JobId) -> Result<(), Error> {
        if self.store.execute(|sql| &sql.replay, &[id.into()]).await? == 0 {
            return Err(match self.state_of(id).await? {
                JobState::Dead => Error::KeyInUse(id),
                state => Error::NotDead(id, state),
            });
        }
        self.store.wake_workers();
        Ok(())
    }

    /// Replays dead letters, and gives their number.
    ///
    /// A unique key still allows one unfinished job, so others with that key stay dead.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn replay_all(&self, task: Option<&str>) -> Result<u64, Error> {
        let replayed = self.store.execute(|sql| &sql.replay_all, &[task.into()]).await?;
        self.store.wake_workers();
        Ok(replayed)
    }

    /// Deletes a dead letter for good.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownJob`] or [`Error::NotDead`], with nothing changed.
    pub async fn purge(&self, id: JobId) -> Result<(), Error> {
        match self.store.execute(|sql| &sql.purge, &[id.into()]).await? {
            0 => Err(Error::NotDead(id, self.state_of(id).await?)),
            _ => Ok(()),
        }
    }

    /// Deletes dead letters for good, and gives their number.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn purge_all(&self, task: Option<&str>) -> Result<u64, Error> {
        Ok(self.store.execute(|sql| &sql.purge_all, &[task.into()]).await?)
    }
}
