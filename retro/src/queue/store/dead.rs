//! Dead letters. Changing many goes in batches, so that no statement is long or holds many locks.

use std::collections::HashSet;

use super::failure::after_batches;
use super::{Argument, Row, Statement, Store, json};
use crate::queue::record::{StoredError, WORKER_DIED};
use crate::queue::{DeadReason, JobId};
use crate::scope::in_force::outside;

const BATCH: usize = 2_000;
const PAGE: i64 = 20_000;
/// A job's errors can take 160 KiB.
const PAGE_WITH_ERRORS: i64 = 1_000;

/// How one job died.
pub struct Death<'a> {
    pub id: JobId,
    pub task: &'a str,
    pub reason: Option<DeadReason>,
    pub at: i64,
    pub error: String,
}

impl<'a> Death<'a> {
    fn read(row: &'a Row) -> sqlx::Result<Self> {
        let reason = row.optional_text(2)?.map(DeadReason::from_name).transpose()?;
        let error = match reason {
            Some(DeadReason::WorkerDied) => WORKER_DIED.to_owned(),
            _ => StoredError::last(row.optional_text(4)?)
                .map(|it| it.chain.join(": "))
                .unwrap_or_default(),
        };
        let at = row.optional_integer(3)?.unwrap_or_default();
        Ok(Self { id: row.id()?, task: row.text(1)?, reason, at, error })
    }
}

impl Store {
    pub async fn count_dead(&self, task: Option<&str>) -> sqlx::Result<u64> {
        let rows = self.rows(|sql| &sql.count_dead, &[task.into()]).await?;
        rows.first().map_or(Ok(0), |row| row.count(0))
    }

    /// In order of id.
    pub async fn dead_ids(&self, task: Option<&str>) -> sqlx::Result<Vec<JobId>> {
        self.select_dead(task, |_| Ok(true)).await
    }

    /// Of those that are wanted and share a unique key, only the newest.
    pub async fn replayable_ids(
        &self,
        task: Option<&str>,
        is_wanted: impl Fn(JobId) -> bool,
    ) -> sqlx::Result<Vec<JobId>> {
        let mut keys = HashSet::new();
        self.select_dead(task, |row| match (is_wanted(row.id()?), row.optional_text(2)?) {
            (true, Some(key)) => Ok(keys.insert((row.text(1)?.to_owned(), key.to_owned()))),
            (is_wanted, _) => Ok(is_wanted),
        })
        .await
    }

    pub async fn for_each_death(
        &self,
        task: Option<&str>,
        mut visit: impl FnMut(Death<'_>),
    ) -> sqlx::Result<()> {
        let visit = |row: &Row| Death::read(row).map(&mut visit);
        self.visit_dead(|sql| &sql.deaths_before, PAGE_WITH_ERRORS, task, visit).await
    }

    async fn select_dead(
        &self,
        task: Option<&str>,
        mut is_wanted: impl FnMut(&Row) -> sqlx::Result<bool>,
    ) -> sqlx::Result<Vec<JobId>> {
        let mut ids = Vec::new();
        let visit = |row: &Row| {
            ids.extend(is_wanted(row)?.then_some(row.id()?));
            Ok(())
        };
        self.visit_dead(|sql| &sql.dead_before, PAGE, task, visit).await?;
        ids.reverse();
        Ok(ids)
    }

    /// `visit` sees the newest first, so one that dies meanwhile cannot make this endless.
    async fn visit_dead(
        &self,
        statement: Statement,
        page: i64,
        task: Option<&str>,
        mut visit: impl FnMut(&Row) -> sqlx::Result<()>,
    ) -> sqlx::Result<()> {
        let mut before = JobId::from(i64::MAX);
        loop {
            let rows = self.rows(statement, &[task.into(), before.into(), page.into()]).await?;
            rows.iter().try_for_each(&mut visit)?;
            match rows.last() {
                Some(last) if rows.len() == page as usize => before = last.id()?,
                _ => return Ok(()),
            }
        }
    }

    /// Skips a job that is not dead, or whose key is in use.
    pub async fn replay(&self, ids: &[JobId]) -> sqlx::Result<u64> {
        self.in_batches(|sql| &sql.replay, ids, &[]).await
    }

    /// Skips a job that is not dead.
    pub async fn purge(&self, ids: &[JobId]) -> sqlx::Result<u64> {
        self.in_batches(|sql| &sql.purge, ids, &[]).await
    }

    /// Each batch is the first argument.
    pub(super) async fn in_batches(
        &self,
        statement: Statement,
        ids: &[JobId],
        further: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        let mut changed = 0;
        for batch in ids.chunks(BATCH) {
            let batch = json(batch)?;
            let arguments = [&[batch.as_str().into()], further].concat();
            let result = outside(self.despite_new_keys(statement, &arguments)).await;
            changed += result.map_err(|error| after_batches(changed, error))?;
        }
        Ok(changed)
    }

    // A key that was taken during the statement is seen by the next one.
    #[crate::retro(on = sqlx::Error::Database(e) if e.is_unique_violation() => constant(0s).max_retries(8))]
    async fn despite_new_keys(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        self.execute(statement, arguments).await
    }
}
