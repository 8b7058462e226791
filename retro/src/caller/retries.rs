//! A call that the user's own loop steps.

use std::fmt;
use std::time::Duration;

use super::Caller;
use super::steps::{BoxedCounts, Call, Counts, Options};
use crate::Reason;
use crate::breaker::Snapshot;
use crate::time::{Stopwatch, Timeline};

/// The state of one call, for your own loop, stream or runtime. See [`Caller::start`].
///
/// It makes no attempts, so it ignores the `Caller`'s `timeout`, breaker and `Ok` rules, and takes
/// its `deadline` as a `max_duration`.
pub struct Retries<E> {
    caller: Caller<E>,
    call: Call<BoxedCounts, Stopwatch, ()>,
}

impl<E, T: ?Sized> Caller<E, T> {
    /// Begins a call whose attempts and waits are yours to make. `max_duration` runs from here.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    /// use retro::{Caller, Reason, constant};
    ///
    /// let second = Duration::from_secs(1);
    /// let mut retries = Caller::new().on_any(constant(second).max_retries(1)).start();
    /// assert_eq!(retries.next(&"refused"), Ok(second));
    /// assert_eq!(retries.next(&"refused"), Err(Reason::MaxRetries));
    /// ```
    #[must_use]
    pub fn start(&self) -> Retries<E> {
        let caller = self.clone().with_output();
        Retries { call: begin(&caller), caller }
    }
}

fn begin<E>(caller: &Caller<E>) -> Call<BoxedCounts, Stopwatch, ()> {
    let mut call = Call::new(BoxedCounts::NEW, Stopwatch::idle(Timeline::Async), ());
    call.start_clock(Options::over(caller));
    call
}

fn without_breaker<E>(caller: &Caller<E>) -> Options<'_, &Caller<E>> {
    let mut options = Options::over(caller);
    options.breaker = Some(None);
    options
}

impl<E> Retries<E> {
    /// Reports a failed attempt, runs the `on_retry` hook, and gives the wait before the next.
    ///
    /// # Errors
    ///
    /// The reason to give up instead.
    pub fn next(&mut self, error: &E) -> Result<Duration, Reason> {
        self.call.after_borrowed_error(None, (error, None), without_breaker(&self.caller))
    }

    /// Starts over, as [`Caller::start`] would: for a connection that has been healthy again.
    pub fn reset(&mut self) {
        self.call = begin(&self.caller);
    }

    /// Reports that the call succeeded, which refills the policy's budget if it has one.
    pub fn succeed(self) {
        self.call.after_success(Snapshot::FIRST, without_breaker(&self.caller));
    }
}

impl<E> fmt::Debug for Retries<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retries")
            .field("caller", &self.caller)
            .field("retries", &self.call.counts.retries())
            .finish_non_exhaustive()
    }
}
