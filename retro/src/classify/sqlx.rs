//! Which sqlx errors are worth retrying, on PostgreSQL and SQLite.
//!
//! *Feature `sqlx`*, which means sqlx 0.9. Retry a whole transaction, never one of its statements.
//!
//! # Examples
//!
//! ```
//! use retro::sqlx::is_safe_to_retry;
//!
//! #[retro::retro(on = e: sqlx::Error if is_safe_to_retry(e) => standard(), max_duration = 1m)]
//! async fn count_visit(pool: &sqlx::SqlitePool) -> sqlx::Result<()> {
//!     sqlx::query("UPDATE pages SET visits = visits + 1").execute(pool).await?;
//!     Ok(())
//! }
//! ```

use std::io::ErrorKind;

use ::sqlx::Error;

use crate::{Cancelled, TimedOut};

/// Whether the error may pass, and the work was certainly not applied.
///
/// That is a serialization failure, a deadlock, a lock timeout, too many connections, a server
/// that is starting or stopping, a refused connection, a pool timeout, or a busy or locked SQLite.
#[must_use]
pub fn is_safe_to_retry(error: &Error) -> bool {
    const SQLITE_BUSY: u8 = 5;
    const SQLITE_LOCKED: u8 = 6;
    match error {
        Error::PoolTimedOut => true,
        Error::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
        _ => match code(error) {
            Some(Code::Sqlite(code)) => matches!(code, SQLITE_BUSY | SQLITE_LOCKED),
            Some(Code::State(state)) => {
                matches!(&*state, "40001" | "40P01" | "55P03" | "53300" | "57P03")
            }
            None => false,
        },
    }
}

/// Whether the error may pass. The work may have been applied, so it must be idempotent.
///
/// That is all of [`is_safe_to_retry`], and a connection that broke, timed out or was ended by
/// the server. An error that is not recognised is not transient.
#[must_use]
pub fn is_transient(error: &Error) -> bool {
    // 57P01 and 57P02 are a shutdown and a crash, 57P05 and 25P03 the idle timeouts, and class 08
    // a broken connection, which poolers report. 08P01, a protocol violation, is a bug.
    const ENDED: [&str; 9] =
        ["57P01", "57P02", "57P05", "25P03", "08000", "08001", "08003", "08006", "08007"];
    is_safe_to_retry(error)
        || matches!(error, Error::Io(error) if crate::io::is_transient(error))
        || matches!(code(error), Some(Code::State(state)) if ENDED.contains(&&*state))
}

pub(crate) enum Code {
    State(String),
    /// The primary result code, which is the low byte of the extended one.
    Sqlite(u8),
}

/// A SQLSTATE has five characters and SQLite's codes at most four, so no driver need be named.
pub(crate) fn code(error: &Error) -> Option<Code> {
    let code = error.as_database_error()?.code()?;
    match code.len() {
        5 => Some(Code::State(code.into_owned())),
        _ => code.parse::<u16>().ok().map(|extended| Code::Sqlite(extended.to_le_bytes()[0])),
    }
}

impl From<TimedOut> for Error {
    fn from(timed_out: TimedOut) -> Self {
        Self::Io(timed_out.into())
    }
}

impl From<Cancelled> for Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::Io(cancelled.into())
    }
}
