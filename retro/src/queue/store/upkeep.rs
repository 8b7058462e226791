//! A worker's statements beside the exchange: renewing, reaping and pruning.

use std::time::Duration;

use super::failure::is_refusal;
use super::session::Intent;
use super::{Argument, Lease, Line, Row, json, millis};
use crate::queue::JobId;

pub struct Renewal {
    /// The deliveries whose job was cancelled, has gone to another worker, or has been settled.
    pub lost: Vec<Lease>,
    /// The database's time.
    pub at: i64,
}

/// Where a prune goes on from: a job's `finished_at`, and its id.
#[derive(Clone, Copy, Default)]
pub struct PruneCursor(i64, i64);

impl Line {
    /// It is a write even with no leases, and so shows whether an owner could renew now.
    pub async fn renew(&mut self, leases: &[Lease], lease: Duration) -> sqlx::Result<Renewal> {
        let (leases, mut session) = (json(leases)?, self.take().await?);
        let _first = (!self.store.has_row_locks()).then(|| self.store.right_of_way.take());
        let mut transaction = session.begin(Intent::Write, self.patience).await?;
        transaction
            .execute(|sql| &sql.renew, &[leases.as_str().into(), millis(lease).into()])
            .await?;
        let lost = transaction.rows(|sql| &sql.lost, &[leases.as_str().into()]).await?;
        let clock = transaction.rows(|sql| &sql.clock, &[]).await?;
        transaction.commit().await?;
        self.keep(session);
        let at = clock.first().ok_or(sqlx::Error::RowNotFound)?.integer(0)?;
        Ok(Renewal { lost: lost.iter().map(Lease::read).collect::<sqlx::Result<_>>()?, at })
    }

    /// Takes back the jobs whose lease had lapsed at `cutoff`. Gives the task of each, and its id
    /// and attempt if that was its last chance.
    pub async fn reap(&mut self, cutoff: i64) -> sqlx::Result<Vec<(String, Option<(JobId, u64)>)>> {
        let rows = self.write(|sql| &sql.reap, &[cutoff.into()]).await?;
        let read = |row: &Row| {
            Ok((
                row.text(1)?.to_owned(),
                row.optional_text(2)?.and(Some((row.id()?, row.count(3)?))),
            ))
        };
        rows.iter().map(read).collect()
    }

    /// Deletes up to `most` jobs that finished `retention` ago, except those that the database
    /// will not give up. Gives the place to go on from, if there may be more.
    pub async fn prune(
        &mut self,
        retention: Duration,
        most: usize,
        PruneCursor(finished_at, id): PruneCursor,
    ) -> sqlx::Result<Option<PruneCursor>> {
        let arguments = [millis(retention), most as i64, finished_at, id].map(Argument::from);
        let rows = self.read(|sql| &sql.prunable, &arguments).await?;
        let ids = rows.iter().map(Row::id).collect::<sqlx::Result<Vec<_>>>()?;
        // A foreign key on one job fails the whole statement, so halve until it stands alone.
        let mut batches = vec![&ids[..]];
        while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            match self.write(|sql| &sql.prune, &[json(batch)?.as_str().into()]).await {
                Err(error) if !is_refusal(&error) => return Err(error),
                Err(_) if batch.len() > 1 => batches.extend(batch.chunks(batch.len().div_ceil(2))),
                _ => {}
            }
        }
        let last = rows.last().filter(|_| rows.len() == most);
        last.map(|row| Ok(PruneCursor(row.integer(1)?, row.integer(0)?))).transpose()
    }
}
