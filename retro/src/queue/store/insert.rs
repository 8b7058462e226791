//! Storing new jobs.

use std::collections::BTreeSet;

use serde::Serialize;

use super::session::{Intent, Transaction};
use super::{Connection, Row, Statement, Store, json};
use crate::queue::JobId;

/// The most jobs, and roughly the most bytes, in one statement.
const CHUNK_JOBS: usize = 2_000;
const CHUNK_BYTES: usize = 8 << 20;

/// An element of the `insert` statement's JSON argument.
#[derive(Serialize)]
pub struct NewJob {
    pub task: String,
    pub payload: String,
    pub delay: i64,
    pub max_retries: Option<i64>,
    pub unique_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i64>,
}

impl Store {
    /// All or none. A job whose key is in use gets the id of its holder.
    pub async fn insert(&self, jobs: &[NewJob]) -> sqlx::Result<Vec<JobId>> {
        self.transact(Intent::Write, jobs).await
    }

    pub async fn insert_in(connection: Connection<'_>, job: &NewJob) -> sqlx::Result<JobId> {
        match connection {
            #[cfg(feature = "queue-sqlite")]
            Connection::Sqlite(_) => Transaction::lent(connection).insert_one(job).await,
            #[cfg(feature = "queue-postgres")]
            Connection::Postgres(connection) => {
                Box::pin(super::postgres::insert_in(connection, job)).await
            }
        }
    }
}

impl Transaction<'_> {
    pub(super) async fn insert_all(&mut self, jobs: &[NewJob]) -> sqlx::Result<Vec<JobId>> {
        self.lock_keys(jobs).await?;
        let mut ids = Vec::with_capacity(jobs.len());
        while let rest @ [first, ..] = &jobs[ids.len()..] {
            match plain_chunk(rest) {
                [] => ids.push(self.insert_one(first).await?),
                chunk => ids.extend(self.insert_chunk(chunk).await?),
            }
        }
        Ok(ids)
    }

    /// Two transactions that take the same keys in opposite orders would deadlock, and sorting the
    /// jobs would change the order in which they run. So those with several keys take turns.
    async fn lock_keys(&mut self, jobs: &[NewJob]) -> sqlx::Result<()> {
        let keyed = || jobs.iter().filter(|job| job.unique_key.is_some());
        if self.connection().statements().dialect.key_lock.is_some() && keyed().count() > 1 {
            let tasks: BTreeSet<&str> = keyed().map(|job| &*job.task).collect();
            for task in tasks {
                self.execute(|sql| sql.dialect.key_lock.unwrap_or_default(), &[task.into()])
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn insert_one(&mut self, job: &NewJob) -> sqlx::Result<JobId> {
        // Between the two statements the key's holder may finish, and another take its place.
        const RACES: usize = 16;
        for _ in 0..RACES {
            if let [id] = self.insert_chunk(std::slice::from_ref(job)).await?[..] {
                return Ok(id);
            }
            let key = [job.task.as_str().into(), job.unique_key.as_deref().into()];
            if let Some(holder) = self.rows(|sql| &sql.key_holder, &key).await?.first() {
                return holder.id();
            }
        }
        Err(sqlx::Error::RowNotFound)
    }

    async fn insert_chunk(&mut self, jobs: &[NewJob]) -> sqlx::Result<Vec<JobId>> {
        let statement: Statement = match jobs.iter().any(|job| job.priority.is_some()) {
            true => |sql| &sql.insert_with_priority,
            false => |sql| &sql.insert,
        };
        let rows = self.rows(statement, &[json(jobs)?.as_str().into()]).await?;
        let mut ids = rows.iter().map(Row::id).collect::<sqlx::Result<Vec<_>>>()?;
        if ids.len() < jobs.iter().filter(|job| job.unique_key.is_none()).count() {
            return Err(sqlx::Error::RowNotFound);
        }
        // Ids rise in the order of insertion, but `RETURNING` promises no order.
        ids.sort_unstable();
        Ok(ids)
    }
}

/// The leading jobs that can go in one statement. One with a key may be skipped, so it goes alone.
fn plain_chunk(jobs: &[NewJob]) -> &[NewJob] {
    let mut bytes = 0;
    let fits = |job: &&NewJob| {
        let has_room = bytes < CHUNK_BYTES;
        bytes += job.payload.len();
        has_room && job.unique_key.is_none()
    };
    &jobs[..jobs.iter().take(CHUNK_JOBS).take_while(fits).count()]
}
