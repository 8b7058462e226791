//! Reading jobs, and cancelling one.

use std::time::Duration;

use super::{Argument, Row, Statement, Store};
use crate::queue::record::{RecordedError, StoredError, WORKER_DIED};
use crate::queue::{DeadReason, JobId, JobRecord, JobState, Priority};

impl Store {
    pub async fn state(&self, id: JobId) -> sqlx::Result<Option<JobState>> {
        let rows = self.rows(|sql| &sql.state, &[id.into()]).await?;
        rows.first().map(|row| JobState::from_name(row.text(0)?)).transpose()
    }

    pub async fn record(&self, id: JobId) -> sqlx::Result<Option<JobRecord>> {
        let statement: Statement = match self.is_current().await? {
            true => |sql| &sql.inspect[1],
            false => |sql| &sql.inspect[0],
        };
        self.rows(statement, &[id.into()]).await?.first().map(read_record).transpose()
    }

    /// In order of id.
    pub async fn list(
        &self,
        task: Option<&str>,
        state: Option<JobState>,
        after: JobId,
        limit: u32,
    ) -> sqlx::Result<Vec<JobRecord>> {
        let mut arguments = vec![task.into(), after.into(), i64::from(limit).into()];
        let is_dead = state == Some(JobState::Dead);
        arguments.extend((!is_dead).then(|| Argument::from(state.map(JobState::name))));
        let statement: Statement = match (is_dead, self.is_current().await?) {
            (true, true) => |sql| &sql.list_dead[1],
            (true, false) => |sql| &sql.list_dead[0],
            (false, true) => |sql| &sql.list[1],
            (false, false) => |sql| &sql.list[0],
        };
        self.rows(statement, &arguments).await?.iter().map(read_record).collect()
    }

    /// Says whether it was unfinished.
    pub async fn cancel(&self, id: JobId) -> sqlx::Result<bool> {
        Ok(self.execute(|sql| &sql.cancel, &[id.into()]).await? > 0)
    }

    /// How many jobs each task has in each state.
    pub async fn counts(&self) -> sqlx::Result<Vec<(String, JobState, u64)>> {
        let read = |row: &Row| {
            Ok((row.text(0)?.to_owned(), JobState::from_name(row.text(1)?)?, row.count(2)?))
        };
        self.rows(|sql| &sql.stats, &[]).await?.iter().map(read).collect()
    }

    /// For each task with a waiting job: how many are due, and for how long the oldest has been.
    pub async fn due_by_task(&self) -> sqlx::Result<Vec<(String, u64, Option<Duration>)>> {
        let read = |row: &Row| {
            let age = row.optional_integer(2)?.and_then(|age| age.try_into().ok());
            Ok((row.text(0)?.to_owned(), row.count(1)?, age.map(Duration::from_millis)))
        };
        self.rows(|sql| &sql.due_by_task, &[]).await?.iter().map(read).collect()
    }

    pub async fn dead_by_task(&self) -> sqlx::Result<Vec<(String, u64)>> {
        let read = |row: &Row| Ok((row.text(0)?.to_owned(), row.count(1)?));
        self.rows(|sql| &sql.dead_by_task, &[]).await?.iter().map(read).collect()
    }
}

pub(super) fn read_record(row: &Row) -> sqlx::Result<JobRecord> {
    let mut record = JobRecord {
        id: row.id()?,
        task: row.text(1)?.to_owned(),
        state: JobState::from_name(row.text(2)?)?,
        payload: row.text(3)?.to_owned(),
        output: row.optional_text(4)?.map(str::to_owned),
        attempts: row.count(5)?,
        reason: row.optional_text(6)?.map(DeadReason::from_name).transpose()?,
        errors: StoredError::list(row.optional_text(7)?).into_iter().map(RecordedError).collect(),
        created_at: row.integer(8)?,
        due_at: row.integer(9)?,
        finished_at: row.optional_integer(10)?,
        priority: if row.integer(11)? > 0 { Priority::High } else { Priority::Normal },
    };
    // No worker was left to write this one.
    if record.reason == Some(DeadReason::WorkerDied) {
        record.errors.push(RecordedError(StoredError {
            attempt: record.attempts,
            at: record.finished_at.unwrap_or_default(),
            chain: vec![WORKER_DIED.to_owned()],
        }));
    }
    Ok(record)
}
