//! The options in force at one step, whatever the error's type. A call's own replace shared ones.

use std::sync::OnceLock;
use std::time::Duration;

use crate::backoff::DEFAULT_MAX_AFTER;
use crate::caller::policy::Settings;
use crate::events::{CallEvent, ErrorText, Origin};
use crate::time::{Interrupt, Stopwatch, Timeline};
use crate::{Breaker, Budget};

/// Made anew for each step, so that nothing stays borrowed while the body runs.
#[derive(Clone, Copy)]
#[must_use]
pub struct Terms<'a> {
    pub(crate) shared: Option<&'a Settings>,
    max_retries: Option<u64>,
    max_duration: Option<Option<Duration>>,
    pub(super) deadline: Option<Option<Duration>>,
    pub(super) timeout: Option<Option<Duration>>,
    reset_after: Option<Option<Duration>>,
    budget: Option<&'a Budget>,
    breaker: Option<Option<&'a Breaker>>,
    origin: Option<Origin<'a>>,
    pub(crate) interrupt: Interrupt<'a>,
    /// For rules that set no `max_after` of their own.
    pub(crate) max_after: Duration,
    /// A function must return an error of its own type, which takes an attempt. A `Caller` need not.
    pub(crate) may_make_no_attempt: bool,
    /// Takes the event, for a driver that reports it only once the decision is stored.
    pub(crate) outbox: Option<&'a OnceLock<CallEvent>>,
}

impl<'a> Terms<'a> {
    pub const NONE: Self = Self {
        shared: None,
        max_retries: None,
        max_duration: None,
        deadline: None,
        timeout: None,
        reset_after: None,
        budget: None,
        breaker: None,
        origin: None,
        interrupt: Interrupt(None),
        max_after: DEFAULT_MAX_AFTER,
        may_make_no_attempt: false,
        outbox: None,
    };

    #[inline(always)]
    pub fn max_retries(self, retries: u64) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    #[inline(always)]
    pub fn max_duration(self, limit: Option<Duration>) -> Self {
        Self { max_duration: Some(limit), ..self }
    }

    #[inline(always)]
    pub fn deadline(self, limit: Option<Duration>) -> Self {
        Self { deadline: Some(limit), ..self }
    }

    #[inline(always)]
    pub fn timeout(self, limit: Option<Duration>) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    #[inline(always)]
    pub fn reset_after(self, time: Option<Duration>) -> Self {
        Self { reset_after: Some(time), ..self }
    }

    #[inline(always)]
    pub fn budget(self, budget: &'a Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    #[inline(always)]
    pub fn breaker(self, breaker: &'a Breaker) -> Self {
        Self { breaker: Some(Some(breaker)), ..self }
    }

    pub(crate) fn without_breaker(self) -> Self {
        Self { breaker: Some(None), ..self }
    }

    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub fn cancel(self, token: &'a crate::CancellationToken) -> Self {
        Self { interrupt: Interrupt(Some(token)), ..self }
    }

    #[inline(always)]
    pub fn origin(self, module: &'static str, function: &'a str) -> Self {
        Self { origin: Some(Origin { module, name: function }), ..self }
    }

    /// The clock for a call that begins now. It is read only if a shared option asks for the time.
    #[inline(always)]
    pub fn stopwatch(self, timeline: Timeline) -> Stopwatch {
        match self.shared.is_some_and(|shared| shared.needs_clock) {
            true => Stopwatch::start(timeline),
            false => Stopwatch::idle(timeline),
        }
    }

    pub(super) fn healthy_time(&self) -> Option<Duration> {
        self.reset_after.unwrap_or_else(|| self.shared?.reset_after)
    }

    pub(super) fn retry_limit(&self) -> u64 {
        self.max_retries.or_else(|| self.shared?.max_retries).unwrap_or(u64::MAX)
    }

    #[inline(always)]
    pub(super) fn time_limit(&self) -> Option<Duration> {
        self.max_duration.unwrap_or_else(|| self.shared?.max_duration)
    }

    #[inline(always)]
    pub(super) fn fixed_time_limit(&self) -> Option<Duration> {
        self.deadline.unwrap_or_else(|| self.shared?.deadline)
    }

    #[inline(always)]
    pub(super) fn forbids_any_attempt(&self) -> bool {
        self.may_make_no_attempt
            && [self.time_limit(), self.fixed_time_limit()].contains(&Some(Duration::ZERO))
    }

    #[inline(always)]
    pub(super) fn tokens(&self) -> Option<&'a Budget> {
        self.budget.or_else(|| self.shared?.budget())
    }

    #[inline(always)]
    pub(super) fn guard(&self) -> Option<&'a Breaker> {
        self.breaker.unwrap_or_else(|| Some(self.shared?.breaker.as_ref()?.get()))
    }

    pub(super) fn report(&self, event: CallEvent, error: Option<ErrorText<'_>>) {
        match self.outbox {
            Some(outbox) => _ = outbox.set(event),
            None => event.at(self.origin.unwrap_or_else(|| self.shared_origin()), error).emit(),
        }
    }

    fn shared_origin(&self) -> Origin<'a> {
        let name = self.shared.and_then(|shared| shared.name.as_deref());
        Origin { module: "retro", name: name.unwrap_or("Caller") }
    }
}
