//! One connection to PostgreSQL, and the settings under which the queue uses it.

use std::io;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgSeverity};
use sqlx::{Connection as _, PgConnection, PgPool, Postgres};

use crate::queue::store::AsConnection;
use crate::queue::store::connection::Protocol;
use crate::sqlx::is_safe_to_retry;

pub struct Link {
    /// `None` only while it is dropped.
    source: Option<Source>,
    is_pooled: bool,
    is_in_transaction: bool,
}

enum Source {
    Pool(PoolConnection<Postgres>),
    /// With the timeout that its session was last set up for.
    Worker(PgConnection, Option<Duration>),
}

impl Link {
    pub async fn from_pool(pool: &PgPool, is_pooled: bool) -> sqlx::Result<Self> {
        Ok(Self::new(Source::Pool(pool.acquire().await?), is_pooled))
    }

    /// It belongs to the runtime that calls this.
    pub async fn dedicated(pool: &PgPool, is_pooled: bool) -> sqlx::Result<Self> {
        Ok(Self::new(
            Source::Worker(super::sibling(pool).acquire().await?.detach(), None),
            is_pooled,
        ))
    }

    fn new(source: Source, is_pooled: bool) -> Self {
        Self { source: Some(source), is_pooled, is_in_transaction: false }
    }

    pub fn is_dedicated(&self) -> bool {
        matches!(self.source, Some(Source::Worker(..)))
    }

    pub(in crate::queue::store) fn protocol(&self) -> Protocol {
        if self.is_pooled { Protocol::Unnamed } else { Protocol::Named }
    }

    pub fn connection(&mut self) -> &mut PgConnection {
        match self.source.as_mut().expect("only a drop takes it") {
            Source::Pool(connection) => connection,
            Source::Worker(connection, _) => connection,
        }
    }

    /// Says whether it opened a transaction, which keeps the settings from anyone else.
    ///
    /// A worker's own session has none unless it `must`, so that it holds no lock if the worker is
    /// paused.
    pub async fn begin(&mut self, timeout: Duration, must: bool) -> sqlx::Result<bool> {
        if let (Some(Source::Worker(connection, set_for)), false) =
            (&mut self.source, self.is_pooled)
        {
            if *set_for != Some(timeout) {
                let script = settings("SESSION", timeout)
                    + "SET default_transaction_isolation = 'read committed';
                       SET plan_cache_mode = force_generic_plan";
                connection.as_connection().script(&script).await?;
                *set_for = Some(timeout);
            }
            if must {
                connection.as_connection().script("BEGIN").await?;
            }
            return Ok(must);
        }
        self.is_in_transaction = true;
        // Whatever the server's default, a statement must see what a lock's last source wrote.
        let script =
            format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", settings("LOCAL", timeout));
        self.connection().as_connection().script(&script).await?;
        Ok(true)
    }

    pub async fn commit(&mut self) -> sqlx::Result<()> {
        self.connection().as_connection().script("COMMIT").await.map_err(in_doubt)?;
        self.is_in_transaction = false;
        Ok(())
    }

    pub async fn close(mut self) {
        if let Some(Source::Worker(connection, _)) = self.source.take() {
            let _ = connection.close().await;
        }
    }
}

/// A transaction that did not reach its commit is ended by closing its connection, which works on
/// a silent one too.
impl Drop for Link {
    fn drop(&mut self) {
        if let (Some(Source::Pool(connection)), true) = (self.source.take(), self.is_in_transaction)
        {
            drop(connection.detach());
        }
    }
}

/// Makes an answer to a commit count as a broken connection if it ended the session. A server or a
/// pooler that goes away says nothing of whether the commit was applied first.
pub(super) fn in_doubt(error: sqlx::Error) -> sqlx::Error {
    let answer = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    let ends_session = answer.is_some_and(|answer| {
        matches!(answer.severity(), PgSeverity::Fatal | PgSeverity::Panic)
            || answer.code().starts_with("08")
    });
    match ends_session && !is_safe_to_retry(&error) {
        true => io::Error::new(io::ErrorKind::ConnectionAborted, error).into(),
        false => error,
    }
}

/// The server gives up just before the client, so that a statement neither lingers nor is in doubt.
///
/// A queue's size swings faster than its statistics follow, and a plan made while it was small
/// would scan it once it is large. The other settings leave only index lookups.
fn settings(scope: &str, timeout: Duration) -> String {
    // Zero is no limit.
    let millis = |time: Duration| i32::try_from(time.as_millis().max(1)).unwrap_or(0);
    let (statement, idle) = (millis(timeout - timeout / 10), millis(timeout));
    format!(
        "SET {scope} statement_timeout = {statement};
        SET {scope} idle_in_transaction_session_timeout = {idle};
        SET {scope} enable_seqscan = off; SET {scope} enable_bitmapscan = off; SET {scope} jit = off;"
    )
}
