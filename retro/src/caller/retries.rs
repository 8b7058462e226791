//! A call that the user's own loop steps.

use std::fmt;
use std::time::Duration;

use super::Caller;
use crate::Reason;
use crate::call::{Entries, Ledger};
use crate::time::Stopwatch;

/// The state of one call, for your own loop, stream or runtime. See [`Caller::start`].
pub struct Retries<E> {
    caller: Caller<E>,
    ledger: Entries,
    stopwatch: Stopwatch,
}

impl<E> Caller<E> {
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
        let stopwatch = self.policy.stopwatch(Stopwatch::asynchronous);
        Retries { caller: self.clone(), ledger: Entries::NEW, stopwatch }
    }
}

impl<E> Retries<E> {
    /// Reports a failed attempt, runs the `on_retry` hook, and gives the wait before the next.
    ///
    /// # Errors
    ///
    /// The reason to give up instead.
    pub fn next(&mut self, error: &E) -> Result<Duration, Reason> {
        let policy = &self.caller.policy;
        policy.decide(&policy.decider(self.stopwatch, Some(error)), &mut self.ledger, error)
    }

    /// Reports that the call succeeded, which refills the policy's budget if it has one.
    pub fn succeed(self) {
        self.caller.policy.succeed();
    }
}

impl<E> fmt::Debug for Retries<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retries")
            .field("caller", &self.caller)
            .field("retries", &self.ledger.retries())
            .finish_non_exhaustive()
    }
}
