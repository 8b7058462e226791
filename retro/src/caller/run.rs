//! A `Caller`'s own loops, blocking and async.

use std::time::Duration;

use super::{Caller, Policy};
use crate::call::{Entries, Ledger};
use crate::time::Stopwatch;
use crate::time::blocking;
#[cfg(feature = "tokio")]
use crate::{CancellationToken, time::timer};
use crate::{Error, Reason};

impl<E> Caller<E> {
    /// Calls `attempt` until it succeeds or the policy gives up, blocking the thread in between.
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error.
    #[inline]
    pub fn call<T>(&self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, Error<E>> {
        run_blocking(&self.policy, Uninterrupted, attempt)
    }

    /// Like [`call`](Self::call), for async attempts. Dropping the future ends the call.
    ///
    /// *Feature `tokio`.*
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn call_async<T, F>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        F: Future<Output = Result<T, E>>,
    {
        run_async(&self.policy, Uninterrupted, attempt)
    }

    /// Prepares a call that `token` can cancel.
    ///
    /// Cancelling prevents the next attempt, the first included, and ends a wait at once. It never
    /// stops a running attempt.
    ///
    /// *Feature `tokio`.*
    #[cfg(feature = "tokio")]
    pub fn cancel_on<'a>(&'a self, token: &'a CancellationToken) -> Cancellable<'a, E> {
        Cancellable { caller: self, token }
    }
}

/// A [`Caller`] with a cancellation token. See [`Caller::cancel_on`].
///
/// *Feature `tokio`.*
#[cfg(feature = "tokio")]
#[derive(Debug)]
#[must_use = "nothing runs until `call` or `call_async`"]
pub struct Cancellable<'a, E> {
    caller: &'a Caller<E>,
    token: &'a CancellationToken,
}

#[cfg(feature = "tokio")]
impl<E> Cancellable<'_, E> {
    /// As [`Caller::call`]. It needs no runtime.
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error, also when it was cancelled.
    pub fn call<T>(self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, Error<E>> {
        run_blocking(&self.caller.policy, self.token, attempt)
    }

    /// As [`Caller::call_async`].
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error, also when it was cancelled.
    pub async fn call_async<T, F>(self, attempt: impl FnMut() -> F) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        run_async(&self.caller.policy, self.token, attempt).await
    }
}

/// What may end a wait early.
trait Interrupt<E>: Copy {
    /// The last error, if a cancelled wait would have to report it.
    type Kept;

    fn keep(error: E) -> Self::Kept;
    fn kept(kept: Self::Kept) -> Option<E>;
    fn is_cancelled(self) -> bool;
    fn block(self, wait: Duration);
    #[cfg(feature = "tokio")]
    fn sleep(self, wait: Duration) -> timer::Sleep;
}

#[derive(Clone, Copy)]
struct Uninterrupted;

impl<E> Interrupt<E> for Uninterrupted {
    type Kept = ();

    fn keep(_: E) {}

    fn kept((): ()) -> Option<E> {
        None
    }

    fn is_cancelled(self) -> bool {
        false
    }

    fn block(self, wait: Duration) {
        blocking::block(wait);
    }

    #[cfg(feature = "tokio")]
    fn sleep(self, wait: Duration) -> timer::Sleep {
        timer::sleep(wait)
    }
}

#[cfg(feature = "tokio")]
impl<E> Interrupt<E> for &CancellationToken {
    type Kept = E;

    fn keep(error: E) -> E {
        error
    }

    fn kept(error: E) -> Option<E> {
        Some(error)
    }

    fn is_cancelled(self) -> bool {
        CancellationToken::is_cancelled(self)
    }

    fn block(self, wait: Duration) {
        blocking::block_unless_cancelled(wait, self);
    }

    fn sleep(self, wait: Duration) -> timer::Sleep {
        timer::sleep_unless_cancelled(wait, self)
    }
}

/// The steps that the two loops share.
struct Run<'a, E, I> {
    policy: &'a Policy<E>,
    interrupt: I,
    ledger: Entries,
    stopwatch: Stopwatch,
}

impl<'a, E, I: Interrupt<E>> Run<'a, E, I> {
    #[inline]
    fn begin(
        policy: &'a Policy<E>,
        interrupt: I,
        start: fn() -> Stopwatch,
    ) -> Result<Self, Error<E>> {
        if interrupt.is_cancelled() {
            return Err(abandon(policy, Reason::Cancelled, 0, None));
        }
        if policy.limits.max_duration == Some(Duration::ZERO) {
            return Err(abandon(policy, Reason::MaxDuration, 0, None));
        }
        Ok(Self { policy, interrupt, ledger: Entries::NEW, stopwatch: policy.stopwatch(start) })
    }

    #[cold]
    fn fail(&mut self, error: E) -> Result<(Duration, I::Kept), Error<E>> {
        let attempts = self.ledger.retries() + 1;
        let decider = self.policy.decider(self.stopwatch, Some(&error));
        let decider = decider.cancelled(self.interrupt.is_cancelled());
        match self.policy.decide(&decider, &mut self.ledger, &error) {
            Ok(wait) => Ok((wait, I::keep(error))),
            Err(reason) => Err(Error::new(reason, attempts, Some(error))),
        }
    }

    fn resume(&self, kept: I::Kept) -> Result<(), Error<E>> {
        if self.interrupt.is_cancelled() {
            return Err(abandon(
                self.policy,
                Reason::Cancelled,
                self.ledger.retries(),
                I::kept(kept),
            ));
        }
        Ok(())
    }
}

#[cold]
fn abandon<E>(policy: &Policy<E>, reason: Reason, attempts: u64, last: Option<E>) -> Error<E> {
    policy.decider(Stopwatch::IDLE, last.as_ref()).abandon(attempts, reason);
    Error::new(reason, attempts, last)
}

#[inline]
fn run_blocking<T, E>(
    policy: &Policy<E>,
    interrupt: impl Interrupt<E>,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, Error<E>> {
    let mut run = Run::begin(policy, interrupt, Stopwatch::blocking)?;
    loop {
        let (wait, kept) = match attempt() {
            Ok(value) => break Ok(value),
            Err(error) => run.fail(error)?,
        };
        interrupt.block(wait);
        run.resume(kept)?;
    }
    .inspect(|_| policy.succeed())
}

#[cfg(feature = "tokio")]
async fn run_async<T, E, F>(
    policy: &Policy<E>,
    interrupt: impl Interrupt<E>,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error<E>>
where
    F: Future<Output = Result<T, E>>,
{
    let mut run = Run::begin(policy, interrupt, Stopwatch::asynchronous)?;
    loop {
        let (wait, kept) = match attempt().await {
            Ok(value) => break Ok(value),
            Err(error) => run.fail(error)?,
        };
        interrupt.sleep(wait).await;
        run.resume(kept)?;
    }
    .inspect(|_| policy.succeed())
}
