//! Carries an attempt's result through the steps, and makes the call's own result of it.
//!
//! Results are matched by value and rebuilt inline, and errors are only lent to the cold path.
//! That is what lets the optimiser keep a success in registers.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::options::{Describer, Failure};
use super::{Call, Grant, Ledger, Options, Terms};
use crate::breaker::{Pass, Ticket};
use crate::caller::output::Serves;
use crate::caller::rules::Matched;
use crate::cold::cold;
use crate::time::Clock;
use crate::{BreakerOpen, Error, Reason, Retry};

/// Either the call is over, with this result, or it goes on to the next step.
type Flow<T, E, Next> = ControlFlow<Result<T, Error<E>>, Next>;

/// Where a call keeps its last error during a wait: an `Option`, or `()` to drop it.
pub trait Last<E> {
    fn keep(&mut self, error: Option<E>);
    fn take(&mut self) -> Option<E>;
}

impl<E> Last<E> for () {
    #[inline(always)]
    fn keep(&mut self, _: Option<E>) {}

    #[inline(always)]
    fn take(&mut self) -> Option<E> {
        None
    }
}

impl<E> Last<E> for Option<E> {
    fn keep(&mut self, error: Self) {
        *self = error;
    }

    #[inline(always)]
    fn take(&mut self) -> Self {
        Option::take(self)
    }
}

impl<L: Ledger, C: Clock, K> Call<L, C, K> {
    #[inline(always)]
    pub fn before_attempt<E, O: ?Sized>(
        &mut self,
        options: Options<'_, E, O>,
    ) -> Result<Pass, Error<E>>
    where
        K: Last<E>,
    {
        self.before_guarded_attempt(options, move |open| options.breaker_error(open))
    }

    /// For a call with a breaker of its own, whose error `when_open` makes.
    #[inline(always)]
    pub fn before_guarded_attempt<E, O: ?Sized>(
        &mut self,
        options: Options<'_, E, O>,
        when_open: impl FnOnce(BreakerOpen) -> Option<E>,
    ) -> Result<Pass, Error<E>>
    where
        K: Last<E>,
    {
        let last = self.last.take();
        if let Some(pass) = self.admit(&options.terms) {
            return Ok(pass);
        }
        cold(move || {
            self.admit_slowly(&options.terms).map_err(|(reason, open)| {
                let last = open.map_or(last, when_open);
                let text = options.text(&Failure::of(last.as_ref(), None));
                Error::new(reason, self.decision(&options.terms, text).after_refusal(reason), last)
            })
        })
    }

    /// The steps after a failure in one, for a policy of error rules and limits alone.
    pub fn after_plain_failure<E>(
        &mut self,
        (matched, describe): (Matched, Describer<E>),
        error: &E,
        terms: Terms<'_>,
    ) -> Result<Duration, Reason> {
        let mut decision = self.decision(&terms, describe.map(|describe| describe(error)));
        decision.after_failure(matched).and_then(|grant| decision.after_hook(grant))
    }

    /// Likewise, beside a breaker.
    pub fn after_guarded_failure<E>(
        &mut self,
        matched: (Matched, Describer<E>),
        error: &E,
        terms: Terms<'_>,
        ticket: Ticket,
    ) -> Result<Duration, Reason> {
        self.decision(&terms, None).tell_breaker(ticket, &matched.0, false);
        self.after_plain_failure(matched, error, terms)
    }
}

/// An attempt's result, and what the call's own rules have made of it.
#[must_use]
pub struct Attempted<T, E> {
    result: Result<T, E>,
    ticket: Ticket,
    timed_out: bool,
    is_past_deadline: bool,
    has_progressed: bool,
    /// Boxed, as a success would otherwise copy its room from step to step.
    matched: Option<Box<Matched>>,
    describe: Describer<E>,
}

impl<T, E> Attempted<T, E> {
    #[inline(always)]
    pub fn returned(result: Result<T, E>) -> Self {
        Self {
            result,
            ticket: Ticket::FIRST,
            timed_out: false,
            is_past_deadline: false,
            has_progressed: false,
            matched: None,
            describe: None,
        }
    }

    pub fn timed_out(error: E) -> Self {
        Self { timed_out: true, ..Self::returned(Err(error)) }
    }

    pub fn expired(error: E) -> Self {
        Self { is_past_deadline: true, ..Self::timed_out(error) }
    }

    /// Notes the pass that it ran under.
    #[inline(always)]
    pub fn admitted(mut self, pass: &Pass) -> Self {
        self.ticket = pass.ticket;
        self
    }

    /// Reads `progress` again, unless the result is certainly a success.
    #[inline(always)]
    #[expect(clippy::eq_op, reason = "NaN differs from itself, and is no progress")]
    pub fn progress<P: PartialEq + 'static>(
        mut self,
        may_retry_ok: bool,
        last: &mut P,
        read: impl FnOnce() -> P,
    ) -> Self {
        if may_retry_ok || self.result.is_err() {
            let now = read();
            self.has_progressed = now != *last && now == now;
            *last = now;
        }
        self
    }

    /// Starts afresh ahead of the call's own rules, if one of them starts a `custom` sequence.
    #[inline(always)]
    pub fn review<K>(self, call: &mut Call<impl Ledger, impl Clock, K>, terms: Terms<'_>) -> Self {
        if call.ledger.attempt() > 1 {
            let Self { has_progressed, timed_out, .. } = self;
            cold(move || call.decision(&terms, None).review(has_progressed, timed_out));
        }
        self
    }

    /// The rules come before the options are borrowed, as a guard may borrow `self` mutably.
    #[inline(always)]
    pub fn error_rules<L, C, K>(
        self,
        call: &mut Call<L, C, K>,
        rules: impl FnOnce(&E, bool, &mut L) -> (Matched, Describer<E>),
    ) -> Self {
        let Self { ticket, timed_out, is_past_deadline, has_progressed, .. } = self;
        match self.result {
            Ok(value) => Self { ticket, has_progressed, ..Self::returned(Ok(value)) },
            Err(error) => {
                let (matched, describe) = cold(|| {
                    let (matched, describe) = rules(&error, timed_out, &mut call.ledger);
                    (matched.boxed(), describe)
                });
                Self {
                    result: Err(error),
                    ticket,
                    timed_out,
                    is_past_deadline,
                    has_progressed,
                    matched,
                    describe,
                }
            }
        }
    }

    #[inline(always)]
    pub fn ok_rules<L, C, K>(
        mut self,
        call: &mut Call<L, C, K>,
        rules: impl FnOnce(&Result<T, E>, &mut L) -> Matched,
    ) -> WithOkRules<T, E> {
        if self.result.is_ok() {
            self.matched = rules(&self.result, &mut call.ledger).boxed();
        }
        WithOkRules(self)
    }

    #[inline(always)]
    pub fn after_attempt<O: Serves<T> + ?Sized>(
        self,
        call: &mut Call<impl Ledger, impl Clock, impl Last<E>>,
        options: Options<'_, E, O>,
    ) -> Flow<T, E, Retrying<T, O::Held, E>> {
        self.decide::<O, O>(call, options)
    }

    /// Whether a backoff rule matches it, so that a copy which is still running may do better.
    #[cold]
    pub fn is_failure<O: Serves<T> + ?Sized>(&self, options: Options<'_, E, O>) -> bool {
        let shared = || match &self.result {
            Ok(_) => options.meet_success(&self.result),
            Err(error) => options.policy()?.rules.first_match(error, false).boxed(),
        };
        match &self.matched {
            Some(own) => matches!(**own, Matched::Backoff(..)),
            None => matches!(shared().as_deref(), Some(Matched::Backoff(..))),
        }
    }

    /// For a driver with no hook of its own.
    #[inline(always)]
    pub(crate) fn after_unhooked_attempt<O: Serves<T> + ?Sized>(
        self,
        call: &mut Call<impl Ledger, impl Clock, impl Last<E>>,
        options: Options<'_, E, O>,
    ) -> Flow<T, E, Duration> {
        self.after_attempt(call, options)?.after_hook(call, options)
    }

    /// `H` says whether any rule, own or shared, can retry an `Ok`.
    #[inline(always)]
    fn decide<H: Serves<T> + ?Sized, O: Serves<T> + ?Sized>(
        self,
        call: &mut Call<impl Ledger, impl Clock, impl Last<E>>,
        options: Options<'_, E, O>,
    ) -> Flow<T, E, Retrying<T, H::Held, E>> {
        let Self { result, ticket, timed_out, is_past_deadline, has_progressed, matched, describe } =
            self;
        let matched = match matched {
            None if result.is_ok() => options.meet_success(&result),
            own => own,
        };
        let failed = match result {
            Ok(value) => {
                let is_retried = matches!(matched.as_deref(), Some(Matched::Backoff(..)));
                match if is_retried { H::hold(value) } else { Err(value) } {
                    Ok(held) => Ok(held),
                    Err(value) => {
                        call.after_success(&options.terms, ticket);
                        return Break(Ok(value));
                    }
                }
            }
            Err(error) => Err(error),
        };
        let failure = Failure {
            error: failed.as_ref().err(),
            ticket,
            timed_out,
            is_past_deadline,
            has_progressed,
            describe,
        };
        let attempts = call.ledger.attempt();
        match cold(move || options.after_failure(call, matched.map(|own| *own), &failure)) {
            Ok(grant) => Continue(Retrying { failed, release: H::release, grant, describe }),
            Err(reason) => Break(ending(failed.map(H::release), reason, attempts)),
        }
    }
}

/// An attempt that has met `Ok` rules of the call's own.
#[must_use]
pub struct WithOkRules<T, E>(Attempted<T, E>);

impl<T, E> WithOkRules<T, E> {
    pub fn is_failure<O: Serves<T> + ?Sized>(&self, options: Options<'_, E, O>) -> bool {
        self.0.is_failure(options)
    }

    #[inline(always)]
    pub fn after_attempt<O: Serves<T> + ?Sized>(
        self,
        call: &mut Call<impl Ledger, impl Clock, impl Last<E>>,
        options: Options<'_, E, O>,
    ) -> Flow<T, E, Retrying<T, T, E>> {
        self.0.decide::<T, O>(call, options)
    }
}

/// A failure while its hooks run.
///
/// `H` is `T` only where there are `Ok` rules. Elsewhere an async hook must not make a future
/// hold a `T`, which may not be `Send`.
#[must_use]
pub struct Retrying<T, H, E> {
    failed: Result<H, E>,
    release: fn(H) -> T,
    grant: Grant,
    describe: Describer<E>,
}

impl<T, H, E> Retrying<T, H, E> {
    /// What an `on_retry` hook is told.
    pub fn retry(&self) -> Retry<'_, E> {
        let error = self.failed.as_ref().err();
        Retry { attempt: self.grant.attempt, delay: self.grant.wait, error }
    }

    /// Gives the wait. The failed result is gone before that begins, unless the call keeps it.
    #[inline(always)]
    pub fn after_hook<O: ?Sized>(
        self,
        call: &mut Call<impl Ledger, impl Clock, impl Last<E>>,
        options: Options<'_, E, O>,
    ) -> Flow<T, E, Duration> {
        let Self { failed, release, grant, describe } = self;
        let failure = Failure::of(failed.as_ref().err(), describe);
        let lent = &mut *call;
        match cold(move || options.after_hook(lent, grant, &failure)) {
            Ok(wait) => {
                call.last.keep(failed.err());
                Continue(wait)
            }
            Err(reason) => Break(ending(failed.map(release), reason, grant.attempt)),
        }
    }
}

/// An `Ok` whose rule has run out is returned, unless the call was cancelled.
#[inline(always)]
fn ending<T, E>(failed: Result<T, E>, reason: Reason, attempts: u64) -> Result<T, Error<E>> {
    match failed {
        Ok(value) if reason != Reason::Cancelled => Ok(value),
        failed => Err(Error::new(reason, attempts, failed.err())),
    }
}
