//! A statement on the queue's pool, repeated while it has certainly not been applied.

use super::failure::{is_contention, is_stale, taints_the_pool};
use super::session::{Intent, Transaction};
use super::{Argument, Enqueued, NewJob, Row, Statement, Store};
use crate::scope::in_force::outside;

/// What one transaction does. A closure would do, but its future could not be proved `Send`.
pub(super) trait Work: Sync {
    type Output;

    fn run(
        &self,
        transaction: &mut Transaction<'_>,
    ) -> impl Future<Output = sqlx::Result<Self::Output>> + Send;
}

struct Rows<'a>(Statement, &'a [Argument<'a>]);

impl Work for Rows<'_> {
    type Output = Vec<Row>;

    async fn run(&self, transaction: &mut Transaction<'_>) -> sqlx::Result<Vec<Row>> {
        transaction.rows(self.0, self.1).await
    }
}

struct Change<'a>(Statement, &'a [Argument<'a>]);

impl Work for Change<'_> {
    type Output = u64;

    async fn run(&self, transaction: &mut Transaction<'_>) -> sqlx::Result<u64> {
        transaction.execute(self.0, self.1).await
    }
}

impl Work for [NewJob] {
    type Output = Vec<Enqueued>;

    async fn run(&self, transaction: &mut Transaction<'_>) -> sqlx::Result<Vec<Enqueued>> {
        transaction.insert_all(self).await
    }
}

impl Store {
    pub(super) async fn rows(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        self.transact(Intent::Read, &Rows(statement, arguments)).await
    }

    /// A change that gives rows.
    #[cfg(feature = "test-util")]
    pub(super) async fn write(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<Vec<Row>> {
        self.transact(Intent::Write, &Rows(statement, arguments)).await
    }

    /// Gives the number of rows changed.
    pub(super) async fn execute(
        &self,
        statement: Statement,
        arguments: &[Argument<'_>],
    ) -> sqlx::Result<u64> {
        self.transact(Intent::Write, &Change(statement, arguments)).await
    }

    /// Outside the caller's scope, whose limits are not meant to make a queue fail on a brief lock.
    ///
    /// The box keeps sqlx's deep futures out of a caller's, which would pass rustc's depth limit.
    pub(super) async fn transact<W: Work + ?Sized>(
        &self,
        intent: Intent,
        work: &W,
    ) -> sqlx::Result<W::Output> {
        Box::pin(outside(self.try_transaction(intent, work))).await
    }

    #[crate::retro(
        on = e if is_contention(e) => exponential(2, 2ms).cap(100ms).full_jitter(),
        on = e if is_stale(e) => linear(20ms).max_retries(2),
        max_duration = self.timeout,
        attempt = attempt,
    )]
    async fn try_transaction<W: Work + ?Sized>(
        &self,
        intent: Intent,
        work: &W,
    ) -> sqlx::Result<W::Output> {
        let timeout = attempt.remaining().unwrap_or(self.timeout);
        let done = async {
            let mut session = self.acquire(timeout).await?;
            let mut transaction = session.begin(intent, timeout).await?;
            let output = work.run(&mut transaction).await?;
            transaction.commit().await.map(|()| output)
        };
        done.await.inspect_err(|error| {
            if taints_the_pool(error) {
                self.close_idle_connections();
            }
        })
    }
}
