//! What a failed statement means: whether it may have taken effect, and whether waiting can help.

use std::io;
use std::time::Duration;

use crate::sqlx::{Code, code, is_safe_to_retry, is_transient};
use crate::time::timer::clamp;

/// Marks a broken or silent connection on which no commit had been asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}, before anything was committed")]
struct Uncommitted(#[source] sqlx::Error);

/// Marks the failure of a later batch.
#[derive(Debug, thiserror::Error)]
#[error("it stopped after {0} jobs, and is safe to repeat")]
struct Partial(u64, #[source] sqlx::Error);

pub(super) fn uncommitted(error: sqlx::Error) -> sqlx::Error {
    match &error {
        _ if !may_have_been_applied(&error) => error,
        sqlx::Error::Io(cause) => io::Error::new(cause.kind(), Uncommitted(error)).into(),
        _ => io::Error::new(io::ErrorKind::ConnectionAborted, Uncommitted(error)).into(),
    }
}

pub(super) fn after_batches(done: u64, error: sqlx::Error) -> sqlx::Error {
    if done == 0 { error } else { io::Error::other(Partial(done, error)).into() }
}

fn is_uncommitted(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(error) if error.get_ref().is_some_and(|it| it.is::<Uncommitted>()))
}

pub fn may_have_been_applied(error: &sqlx::Error) -> bool {
    match error {
        _ if is_safe_to_retry(error) || is_uncommitted(error) => false,
        // A server that answers has rolled back, unless its answer is that it is going away.
        sqlx::Error::Database(_) => is_transient(error),
        sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => true,
        _ => false,
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(clamp(timeout), work).await.unwrap_or_else(|_| {
        let message = format!("the database did not answer within {timeout:.1?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

/// Whether retro or the server gave up waiting.
pub fn is_timeout(error: &sqlx::Error) -> bool {
    is_silence(error) || has_state(error, &["57014"])
}

fn is_silence(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(error) if error.kind() == io::ErrorKind::TimedOut)
}

fn has_state(error: &sqlx::Error, beginnings: &[&str]) -> bool {
    matches!(code(error), Some(Code::State(state)) if beginnings.iter().any(|it| state.starts_with(it)))
}

/// It lost to another transaction, and nothing was applied.
pub(super) fn is_contention(error: &sqlx::Error) -> bool {
    has_state(error, &["40001", "40P01", "55P03"])
        || (matches!(code(error), Some(Code::Sqlite(_))) && is_safe_to_retry(error))
}

pub(super) fn is_lock_timeout(error: &sqlx::Error) -> bool {
    has_state(error, &["55P03"])
}

pub fn is_disk_full(error: &sqlx::Error) -> bool {
    matches!(code(error), Some(Code::Sqlite(13)))
}

/// The role lacks the right, or the file is read-only.
pub fn is_forbidden(error: &sqlx::Error) -> bool {
    has_state(error, &["42501"]) || matches!(code(error), Some(Code::Sqlite(8)))
}

/// The connection was dead or read-only, nothing was applied, and a new one may do.
pub(super) fn is_stale(error: &sqlx::Error) -> bool {
    has_state(error, &["25006"]) || (is_uncommitted(error) && !is_silence(error))
}

/// The connections that idle beside the one that gave this are probably no better.
pub(super) fn taints_the_pool(error: &sqlx::Error) -> bool {
    is_stale(error) || is_silence(error)
}

/// The database will never take these values: bad data, a constraint, a trigger or a fixed limit.
pub fn is_refusal(error: &sqlx::Error) -> bool {
    // TOOBIG and CONSTRAINT.
    matches!(code(error), Some(Code::Sqlite(18 | 19)))
        || has_state(error, &["22", "23", "P0", "54001", "54011", "54023"])
}

/// Whether waiting may cure it. A worker outlives all else that a database does, a full disk, a
/// failover and a wraparound (54000) included, so this lists only signs that the queue itself is
/// gone or broken.
pub fn may_pass(error: &sqlx::Error) -> bool {
    // ERROR (such as a missing table), READONLY, CORRUPT and NOTADB.
    let is_broken = matches!(code(error), Some(Code::Sqlite(1 | 8 | 11 | 26)))
        // No such database, and no such table or right.
        || has_state(error, &["3D", "42"])
        || matches!(error, sqlx::Error::PoolClosed | sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_));
    !is_broken && (!is_refusal(error) || has_state(error, &["P0"]))
}
