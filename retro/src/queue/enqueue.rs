//! Putting jobs in.

use super::store::{AsConnection, Connection, NewJob, json};
use super::{Error, Job, JobHandle, JobId, Queue};

/// The most jobs, and roughly the most bytes, in one statement of a bulk enqueue.
const CHUNK_JOBS: usize = 2_000;
const CHUNK_BYTES: usize = 8 << 20;

impl Queue {
    /// Stores a job. Once this returns, the job survives a crash of any process or the database.
    ///
    /// # Errors
    ///
    /// [`Error::PayloadTooLarge`] or [`Error::BadJob`], with nothing stored. After
    /// [`Error::Database`] the job may have been stored: a [unique](Job::unique) key makes it safe
    /// to try again.
    pub async fn enqueue<T>(&self, job: Job<T>) -> Result<JobHandle<T>, Error> {
        let job = job.check(self.max_payload)?;
        let id = insert_one(&mut self.store.acquire().await?.connection(), &job).await?;
        self.store.wake_workers();
        Ok(JobHandle::new(self, id))
    }

    /// Stores all the jobs or none, and gives their handles in order.
    ///
    /// # Errors
    ///
    /// As [`enqueue`](Self::enqueue).
    pub async fn enqueue_all<T>(
        &self,
        jobs: impl IntoIterator<Item = Job<T>>,
    ) -> Result<Vec<JobHandle<T>>, Error> {
        let jobs: Vec<NewJob> =
            jobs.into_iter().map(|job| job.check(self.max_payload)).collect::<Result<_, _>>()?;
        let mut session = self.store.acquire().await?;
        let mut transaction = session.begin().await?;
        let mut ids = Vec::with_capacity(jobs.len());
        while let rest @ [first, ..] = &jobs[ids.len()..] {
            let mut connection = transaction.connection();
            match plain_chunk(rest) {
                [] => ids.push(insert_one(&mut connection, first).await?),
                chunk => ids.extend(insert(&mut connection, chunk).await?),
            }
        }
        transaction.commit().await?;
        self.store.wake_workers();
        Ok(ids.into_iter().map(|id| JobHandle::new(self, id)).collect())
    }

    /// Stores a job in your own sqlx transaction, so that it exists if and only if that commits.
    ///
    /// `transaction` is a `Transaction` or a connection, to the database that holds this queue.
    /// The handle is of use only after the commit.
    ///
    /// # Errors
    ///
    /// As [`enqueue`](Self::enqueue).
    pub async fn enqueue_in<T>(
        &self,
        transaction: &mut impl AsConnection,
        job: Job<T>,
    ) -> Result<JobHandle<T>, Error> {
        let job = job.check(self.max_payload)?;
        let mut connection = transaction.as_connection();
        if !self.store.serves(&connection) {
            return Err(Error::BadJob(
                "the transaction is on another kind of database than the queue".into(),
            ));
        }
        Ok(JobHandle::new(self, insert_one(&mut connection, &job).await?))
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

async fn insert_one(connection: &mut Connection<'_>, job: &NewJob) -> sqlx::Result<JobId> {
    // Between the two statements the key's holder may finish, and another take its place.
    const RACES: usize = 16;
    for _ in 0..RACES {
        if let [id] = insert(connection, std::slice::from_ref(job)).await?[..] {
            return Ok(id);
        }
        let key = [job.task.as_str().into(), job.unique_key.as_deref().into()];
        if let Some(holder) = connection.rows(|sql| &sql.key_holder, &key).await?.first() {
            return holder.id();
        }
    }
    Err(sqlx::Error::RowNotFound)
}

async fn insert(connection: &mut Connection<'_>, jobs: &[NewJob]) -> sqlx::Result<Vec<JobId>> {
    let rows = connection.rows(|sql| &sql.insert, &[json(jobs)?.as_str().into()]).await?;
    let mut ids = rows.iter().map(|row| row.id()).collect::<sqlx::Result<Vec<_>>>()?;
    if ids.len() < jobs.iter().filter(|job| job.unique_key.is_none()).count() {
        return Err(sqlx::Error::RowNotFound);
    }
    // Ids rise in the order of insertion, but `RETURNING` promises no order.
    ids.sort_unstable();
    Ok(ids)
}
