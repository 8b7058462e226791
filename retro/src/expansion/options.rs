//! The values behind the attribute's options and actions.

use std::time::Duration;

use crate::backoff::{Count, Generator};
use crate::time::Stopwatch;
use crate::{Attempt, BackoffStrategy, Budget, Cancelled, Error, Reason, Retry, TimedOut};

#[diagnostic::on_unimplemented(
    message = "a number of retries is an unsigned integer or an `Option` of one, not `{Self}`"
)]
pub trait RetryLimit {
    fn retry_limit(self) -> u64;
}

#[diagnostic::do_not_recommend]
impl<N: Count> RetryLimit for N {
    #[inline]
    fn retry_limit(self) -> u64 {
        self.count()
    }
}

#[diagnostic::do_not_recommend]
impl<N: Count> RetryLimit for Option<N> {
    #[inline]
    fn retry_limit(self) -> u64 {
        self.map_or(u64::MAX, N::count)
    }
}

#[diagnostic::on_unimplemented(
    message = "a time limit is a `Duration` or an `Option<Duration>`, not `{Self}`"
)]
pub trait TimeLimit {
    fn time_limit(self) -> Option<Duration>;
}

impl TimeLimit for Duration {
    #[inline]
    fn time_limit(self) -> Option<Duration> {
        Some(self)
    }
}

impl TimeLimit for Option<Duration> {
    #[inline]
    fn time_limit(self) -> Self {
        self
    }
}

macro_rules! conversion {
    ($name:ident, $method:ident, $error:ident, $message:literal, $note:literal) => {
        #[diagnostic::on_unimplemented(message = $message, label = "no conversion", note = $note)]
        pub trait $name {
            fn $method() -> Self;
        }

        #[diagnostic::do_not_recommend]
        impl<E: From<$error>> $name for E {
            fn $method() -> Self {
                $error.into()
            }
        }
    };
}

conversion!(
    FromTimedOut,
    timed_out,
    TimedOut,
    "`timeout` needs a way to turn `retro::TimedOut` into `{Self}`",
    "implement `From<retro::TimedOut>` for it, or name the error: `timeout = 2s => MyError::Slow`"
);
conversion!(
    FromCancelled,
    cancelled,
    Cancelled,
    "`cancel` needs a way to turn `retro::Cancelled` into `{Self}`",
    "implement `From<retro::Cancelled>` for it, or name the error: `cancel = token => \
     MyError::Stopped`"
);

/// The generator of a `custom` whose sequence the expansion has started in the ledger.
pub fn started() -> BackoffStrategy {
    BackoffStrategy::new(Generator::Started)
}

#[inline]
pub fn attempt(number: u64, stopwatch: Stopwatch, max_duration: Option<Duration>) -> Attempt {
    Attempt::new(number, stopwatch, max_duration)
}

/// The attempt of a function that is called with no policy around it.
pub fn first_attempt() -> Attempt {
    Attempt::first()
}

#[cfg(feature = "tokio")]
#[inline]
pub fn cancellable(attempt: Attempt, token: &crate::CancellationToken) -> Attempt {
    Attempt { cancel: Some(token.clone()), ..attempt }
}

#[inline]
pub fn deposit(budget: &Budget) {
    budget.deposit();
}

pub fn retry<E>(attempt: u64, delay: Duration, error: Option<&E>) -> Retry<'_, E> {
    Retry { attempt, delay, error }
}

pub fn gave_up<E>(reason: Reason, attempts: u64, last: Option<E>) -> Error<E> {
    Error::new(reason, attempts, last)
}

/// Calls a hook. The bound is what lets a closure's parameter go without a type.
#[inline]
pub fn hook<A, R>(argument: A, hook: impl FnOnce(A) -> R) -> R {
    hook(argument)
}

/// Types an async hook, and hands it back. Awaited behind a generic function, its future could
/// not be proved `Send` once the argument has a lifetime.
#[inline]
pub fn async_hook<A, R, F: AsyncFnOnce(A) -> R>(argument: A, hook: F) -> (A, F) {
    (argument, hook)
}
