//! A `Caller`'s own loops, blocking and async.

use std::ops::ControlFlow::{Break, Continue};

use super::Caller;
#[cfg(feature = "tokio")]
use super::output::AnyOutput;
use super::output::Serves;
use super::steps::{Attempted, Call, Entries, Last, Options, Terms};
use super::timeout::SharedTimeout;
#[cfg(feature = "tokio")]
use crate::CancellationToken;
use crate::Error;
use crate::breaker::{Pass, Ticket};
use crate::time::{Interrupt, Stopwatch, Timeline};

impl<E, O: ?Sized> Caller<E, O> {
    /// Calls `attempt` until it succeeds or the policy gives up, blocking the thread in between.
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error.
    #[inline]
    pub fn call<T>(&self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, Error<E>>
    where
        O: Serves<T>,
    {
        run_blocking(self, Interrupt(None), (), attempt)
    }

    /// Like [`call`](Self::call), for async attempts. Dropping the future ends the call.
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error.
    #[inline]
    pub fn call_async<T, F>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        O: Serves<T>,
        F: Future<Output = Result<T, E>>,
    {
        run_async(self, (), (), attempt)
    }

    /// Prepares a call that `token` can cancel.
    ///
    /// Cancelling prevents the next attempt, the first included, and ends a wait at once. It never
    /// stops a running attempt.
    ///
    /// *Feature `tokio`.*
    #[cfg(feature = "tokio")]
    pub fn cancel_on<'a>(&'a self, token: &'a CancellationToken) -> Cancellable<'a, E, O> {
        Cancellable { caller: self, token }
    }
}

/// A [`Caller`] with a cancellation token. See [`Caller::cancel_on`].
///
/// *Feature `tokio`.*
#[cfg(feature = "tokio")]
#[must_use = "nothing runs until `call` or `call_async`"]
pub struct Cancellable<'a, E, O: ?Sized = AnyOutput> {
    caller: &'a Caller<E, O>,
    token: &'a CancellationToken,
}

#[cfg(feature = "tokio")]
impl<E, O: ?Sized> std::fmt::Debug for Cancellable<'_, E, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cancellable")
            .field("caller", self.caller)
            .field("token", self.token)
            .finish()
    }
}

#[cfg(feature = "tokio")]
impl<E, O: ?Sized> Cancellable<'_, E, O> {
    /// As [`Caller::call`]. It needs no runtime.
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error, also when it was cancelled.
    pub fn call<T>(self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, Error<E>>
    where
        O: Serves<T>,
    {
        run_blocking(self.caller, Interrupt(Some(self.token)), None, attempt)
    }

    /// As [`Caller::call_async`].
    ///
    /// # Errors
    ///
    /// The reason for giving up, with the last error, also when it was cancelled.
    pub async fn call_async<T, F>(self, attempt: impl FnMut() -> F) -> Result<T, Error<E>>
    where
        O: Serves<T>,
        F: Future<Output = Result<T, E>>,
    {
        run_async(self.caller, self.token, None, attempt).await
    }
}

#[inline(always)]
fn options<'a, E, O: ?Sized>(
    caller: &'a Caller<E, O>,
    interrupt: Interrupt<'a>,
) -> Options<'a, E, O> {
    let mut terms = Terms::NONE;
    terms.interrupt = interrupt;
    terms.may_make_no_attempt = true;
    terms.over(caller)
}

/// Where the steps around it have nothing to do, the first attempt stands alone, and so is small
/// enough to inline.
#[inline(always)]
fn run_blocking<T, E, O: Serves<T> + ?Sized>(
    caller: &Caller<E, O>,
    interrupt: Interrupt<'_>,
    last: impl Last<E>,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, Error<E>> {
    let stopwatch = options(caller, interrupt).terms.stopwatch(Timeline::Blocking);
    let first_error = if options(caller, interrupt).is_quiet() {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => Some((error, Ticket::FIRST)),
        }
    } else if let Some((breaker, ticket)) = options(caller, interrupt).lone_breaker() {
        match attempt() {
            Ok(value) => {
                breaker.record_success(ticket);
                return Ok(value);
            }
            Err(error) => Some((error, ticket)),
        }
    } else {
        None
    };
    block_in_steps(
        caller,
        interrupt,
        Caller::__begin(Entries::NEW, stopwatch, last),
        first_error,
        attempt,
    )
}

#[inline(never)]
fn block_in_steps<T, E, O: Serves<T> + ?Sized>(
    caller: &Caller<E, O>,
    interrupt: Interrupt<'_>,
    mut call: Call<Entries, Stopwatch, impl Last<E>>,
    mut first_error: Option<(E, Ticket)>,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, Error<E>> {
    loop {
        let (result, pass) = match first_error.take() {
            Some((error, ticket)) => (Err(error), Pass::new(ticket, None)),
            None => {
                let pass = call.before_attempt(options(caller, interrupt))?;
                (attempt(), pass)
            }
        };
        let attempted = Attempted::returned(result).admitted(&pass);
        match attempted.after_unhooked_attempt(&mut call, options(caller, interrupt)) {
            Break(ending) => return ending,
            Continue(wait) => interrupt.block(wait),
        }
    }
}

/// A quiet first attempt stands alone here too. An `interrupt` of `()` takes no room in the future.
#[expect(clippy::manual_async_fn, reason = "an async fn would copy its parameters once more")]
#[inline(always)]
fn run_async<'a, T, E, O: Serves<T> + ?Sized, F>(
    caller: &'a Caller<E, O>,
    interrupt: impl Into<Interrupt<'a>> + Copy,
    last: impl Last<E>,
    mut attempt: impl FnMut() -> F,
) -> impl Future<Output = Result<T, Error<E>>>
where
    F: Future<Output = Result<T, E>>,
{
    async move {
        let stopwatch = options(caller, interrupt.into()).terms.stopwatch(Timeline::Async);
        let is_quiet = options(caller, interrupt.into()).is_quiet();
        let first_error = if is_quiet {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => Some((error, Ticket::FIRST)),
            }
        } else if let Some((breaker, ticket)) = { options(caller, interrupt.into()).lone_breaker() }
        {
            match attempt().await {
                Ok(value) => {
                    breaker.record_success(ticket);
                    return Ok(value);
                }
                Err(error) => Some((error, ticket)),
            }
        } else {
            None
        };
        let call = Caller::__begin(Entries::NEW, stopwatch, last);
        await_in_steps(caller, interrupt.into(), call, first_error, attempt).await
    }
}

async fn await_in_steps<T, E, O: Serves<T> + ?Sized, F>(
    caller: &Caller<E, O>,
    interrupt: Interrupt<'_>,
    mut call: Call<Entries, Stopwatch, impl Last<E>>,
    mut first_error: Option<(E, Ticket)>,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error<E>>
where
    F: Future<Output = Result<T, E>>,
{
    loop {
        let (attempted, pass) = match first_error.take() {
            Some((error, ticket)) => (Attempted::returned(Err(error)), Pass::new(ticket, None)),
            None => {
                let pass = call.before_attempt(options(caller, interrupt))?;
                let mut timeout = SharedTimeout::none();
                timeout.start(&mut call, options(caller, interrupt));
                (timeout.run(std::pin::pin!(attempt())).await, pass)
            }
        };
        let attempted = attempted.admitted(&pass);
        let wait = match attempted.after_unhooked_attempt(&mut call, options(caller, interrupt)) {
            Break(ending) => return ending,
            Continue(wait) => wait,
        };
        interrupt.sleep(wait).await;
    }
}
