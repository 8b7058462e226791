//! What the web pages read.

use super::jobs::read_record;
use super::{Row, Store, json};
use crate::queue::{JobId, JobRecord, JobState};

/// No statement of a census runs long, however large the queue is.
const CENSUS_PART: u64 = 50_000;

/// Some of one task's jobs in one state.
pub struct Tally<'a> {
    pub task: &'a str,
    pub state: JobState,
    /// How many whole minutes after the census's `since` they finished, if they did.
    pub minute: Option<i64>,
    pub jobs: u64,
}

impl Store {
    /// A SQLite queue has one connection, which a long read must not keep from its workers.
    pub fn for_reading(&self) -> Self {
        match &self.pool {
            #[cfg(feature = "queue-sqlite")]
            super::Pool::Sqlite(pool) if !self.server.is_private && !pool.is_closed() => {
                let pool = self
                    .readers
                    .get_or_init(|| super::Pool::Sqlite(super::sqlite::sibling(pool, 3)));
                Self { pool: pool.clone(), is_lent: false, ..self.clone() }
            }
            _ => self.clone(),
        }
    }

    /// The database's time. It fails if the jobs cannot be read.
    pub async fn probe(&self) -> sqlx::Result<i64> {
        let rows = self.rows(|sql| &sql.browsing.probe, &[]).await?;
        rows.first().ok_or(sqlx::Error::RowNotFound)?.integer(0)
    }

    /// Counts every job.
    pub async fn census(&self, since: i64, mut add: impl FnMut(Tally<'_>)) -> sqlx::Result<()> {
        let mut after = 0;
        loop {
            let arguments = [after.into(), (CENSUS_PART as i64).into(), since.into()];
            let mut counted = 0;
            for row in self.rows(|sql| &sql.browsing.census, &arguments).await? {
                let tally = read_tally(&row)?;
                counted += tally.jobs;
                after = row.integer(4)?.max(after);
                add(tally);
            }
            if counted < CENSUS_PART {
                return Ok(());
            }
        }
    }

    /// Records with only the start of their payload, and no output or priority.
    pub async fn newest_summaries(
        &self,
        task: Option<&str>,
        state: Option<JobState>,
        before: JobId,
        limit: usize,
    ) -> sqlx::Result<Vec<JobRecord>> {
        let (state, limit) = (state.map(JobState::name), limit as i64);
        let arguments = [task.into(), state.into(), before.into(), limit.into()];
        self.rows(|sql| &sql.browsing.newest, &arguments).await?.iter().map(read_record).collect()
    }

    /// Likewise, for these jobs.
    pub async fn summaries(&self, ids: &[JobId]) -> sqlx::Result<Vec<JobRecord>> {
        let rows = self.rows(|sql| &sql.browsing.listed, &[json(ids)?.as_str().into()]).await?;
        rows.iter().map(read_record).collect()
    }

    /// Skips a job that is not dead, or has died again since `until`.
    pub async fn purge_until(&self, ids: &[JobId], until: i64) -> sqlx::Result<u64> {
        self.in_batches(|sql| &sql.browsing.purge_until, ids, &[until.into()]).await
    }
}

fn read_tally(row: &Row) -> sqlx::Result<Tally<'_>> {
    Ok(Tally {
        task: row.text(0)?,
        state: JobState::from_name(row.text(1)?)?,
        minute: row.optional_integer(2)?,
        jobs: row.count(3)?,
    })
}
