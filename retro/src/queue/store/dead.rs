//! Dead letters. Changing many goes in batches, so that no statement is long or holds many locks.

use std::collections::HashSet;

use super::failure::after_batches;
use super::{Argument, Row, Statement, Store, json};
use crate::queue::JobId;
use crate::scope::in_force::outside;

const BATCH: usize = 2_000;
const PAGE: i64 = 20_000;

impl Store {
    pub async fn count_dead(&self, task: Option<&str>) -> sqlx::Result<u64> {
        let rows = self.rows(|sql| &sql.count_dead, &[task.into()]).await?;
        rows.first().map_or(Ok(0), |row| row.count(0))
    }

    /// In order of id.
    pub async fn dead_ids(&self, task: Option<&str>) -> sqlx::Result<Vec<JobId>> {
        self.select_dead(task, |_| Ok(true)).await
    }

    /// Of those that share a unique key, only the newest.
    pub async fn replayable_ids(&self, task: Option<&str>) -> sqlx::Result<Vec<JobId>> {
        let mut keys = HashSet::new();
        self.select_dead(task, |row| match row.optional_text(2)? {
            Some(key) => Ok(keys.insert((row.text(1)?.to_owned(), key.to_owned()))),
            None => Ok(true),
        })
        .await
    }

    /// `is_wanted` sees the newest first, so one that dies meanwhile cannot make this endless.
    async fn select_dead(
        &self,
        task: Option<&str>,
        mut is_wanted: impl FnMut(&Row) -> sqlx::Result<bool>,
    ) -> sqlx::Result<Vec<JobId>> {
        let (mut ids, mut before) = (Vec::new(), JobId::from(i64::MAX));
        loop {
            let rows = self
                .rows(|sql| &sql.dead_before, &[task.into(), before.into(), PAGE.into()])
                .await?;
            for row in &rows {
                before = row.id()?;
                ids.extend(is_wanted(row)?.then_some(before));
            }
            if rows.len() < PAGE as usize {
                ids.reverse();
                return Ok(ids);
            }
        }
    }

    /// Skips a job that is not dead, or whose key is in use.
    pub async fn replay(&self, ids: &[JobId]) -> sqlx::Result<u64> {
        self.in_batches(|sql| &sql.replay, ids).await
    }

    /// Skips a job that is not dead.
    pub async fn purge(&self, ids: &[JobId]) -> sqlx::Result<u64> {
        self.in_batches(|sql| &sql.purge, ids).await
    }

    async fn in_batches(&self, statement: Statement, ids: &[JobId]) -> sqlx::Result<u64> {
        let mut changed = 0;
        for batch in ids.chunks(BATCH) {
            let batch = json(batch)?;
            let result = outside(self.despite_new_keys(statement, &[batch.as_str().into()])).await;
            changed += result.map_err(|error| after_batches(changed, error))?;
        }
        Ok(changed)
    }

    // A key that was taken during the statement is seen by the next one.
    #[crate::retro(on = sqlx::Error::Database(e) if e.is_unique_violation() => constant(0s).max_retries(8))]
    async fn despite_new_keys(
        &self,
        statement: Statement,
        ids: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        self.execute(statement, ids).await
    }
}
