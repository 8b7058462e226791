//! Turning the end of a call into the function's own result.

use crate::{Error, Reason};

/// `None` if the call was cancelled, which has an error of its own.
#[inline(always)]
pub fn unless_cancelled<T, E>(ending: Result<T, Error<E>>) -> Option<Result<T, E>> {
    match ending {
        Ok(value) => Some(Ok(value)),
        Err(failure) if failure.reason() == Reason::Cancelled => None,
        Err(failure) => failure.into_last().map(Err),
    }
}

/// For a call with no token. It has a last result, since a breaker that refuses gives an error.
#[inline(always)]
pub fn last_result<T, E>(ending: Result<T, Error<E>>) -> Result<T, E> {
    unless_cancelled(ending).expect("only a token ends a function's call without a result")
}

/// Gives a cancelled call that has no error the one that `cancel` names.
pub fn or_named<E>(failure: Error<E>, named: impl FnOnce() -> E) -> Error<E> {
    let (reason, attempts) = (failure.reason(), failure.attempts());
    Error::new(
        reason,
        attempts,
        failure.into_last().or_else(|| (reason == Reason::Cancelled).then(named)),
    )
}
