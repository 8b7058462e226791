//! [`Terms`], and the parts of a shared `Caller` that know the types of a result.

use std::time::Duration;

use super::{Call, Grant, Ledger, Terms};
use crate::breaker::Ticket;
use crate::caller::output::{AnyOutput, Serves};
use crate::caller::policy::Policy;
use crate::caller::rules::Matched;
use crate::caller::{Caller, Retry};
use crate::events::ErrorText;
use crate::time::Clock;
use crate::{Breaker, BreakerOpen, Reason};

/// Gives an error's text. `E` has no bounds, so only code that has seen more of it can make one.
pub type Describer<E> = Option<fn(&E) -> ErrorText<'_>>;

#[must_use]
pub struct Options<'a, E, O: ?Sized = AnyOutput> {
    pub terms: Terms<'a>,
    caller: Option<&'a Caller<E, O>>,
}

impl<E, O: ?Sized> Clone for Options<'_, E, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E, O: ?Sized> Copy for Options<'_, E, O> {}

impl<'a> Terms<'a> {
    #[inline(always)]
    pub fn alone<E>(self) -> Options<'a, E> {
        Options { terms: self, caller: None }
    }

    #[inline(always)]
    pub fn over<E, O: ?Sized>(mut self, caller: &'a Caller<E, O>) -> Options<'a, E, O> {
        self.shared = Some(&caller.policy.settings);
        Options { terms: self, caller: Some(caller) }
    }
}

/// A failed attempt, as the steps see it.
pub(crate) struct Failure<'a, E> {
    /// `None` for an `Ok` that a rule retries.
    pub error: Option<&'a E>,
    pub ticket: Ticket,
    pub timed_out: bool,
    pub is_past_deadline: bool,
    pub has_progressed: bool,
    pub describe: Describer<E>,
}

impl<'a, E> Failure<'a, E> {
    #[inline(always)]
    pub fn of(error: Option<&'a E>, describe: Describer<E>) -> Self {
        Self {
            error,
            ticket: Ticket::FIRST,
            timed_out: false,
            is_past_deadline: false,
            has_progressed: false,
            describe,
        }
    }
}

impl<'a, E, O: ?Sized> Options<'a, E, O> {
    #[inline(always)]
    pub(super) fn policy(&self) -> Option<&Policy<E>> {
        self.caller.map(|caller| &*caller.policy)
    }

    /// Whether the steps before an attempt, and those after a success, have nothing to do.
    #[inline(always)]
    pub(crate) fn is_quiet<T>(&self) -> bool
    where
        O: Serves<T>,
    {
        self.has_only(|policy| policy.is_quiet)
    }

    /// Whether a stored option may refuse an attempt, or drop one.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn guards_attempts(&self) -> bool {
        self.terms.shared.is_some_and(|shared| shared.drops_attempts || shared.breaker.is_some())
    }

    /// The breaker and its ticket, if it is closed and all else is quiet.
    #[inline(always)]
    pub(crate) fn lone_breaker<T>(&self) -> Option<(&'a Breaker, Ticket)>
    where
        O: Serves<T>,
    {
        let is_alone = self.has_only(|policy| policy.is_quiet_but_for_a_breaker);
        let breaker = self.terms.guard().filter(|_| is_alone)?;
        Some((breaker, breaker.wave_through()?.ticket))
    }

    #[inline(always)]
    fn has_only<T>(&self, accepts: fn(&Policy<E>) -> bool) -> bool
    where
        O: Serves<T>,
    {
        let fits = |caller: &Caller<E, O>| {
            accepts(&caller.policy) && O::ok_rules(&caller.ok_rules).is_none()
        };
        self.terms.interrupt.0.is_none() && self.caller.is_some_and(fits)
    }

    /// Tries the shared `Ok` rules.
    #[inline(always)]
    pub(super) fn meet_success<T>(&self, result: &Result<T, E>) -> Option<Box<Matched>>
    where
        O: Serves<T>,
    {
        O::ok_rules(&self.caller?.ok_rules)?.first_match(result)
    }

    pub(super) fn breaker_error(&self, open: BreakerOpen) -> Option<E> {
        Some(self.caller?.policy.breaker_error.as_ref()?(open))
    }

    pub(super) fn text<'e>(&self, failure: &Failure<'e, E>) -> Option<ErrorText<'e>> {
        let describe = failure.describe.or_else(|| self.caller?.policy.describe)?;
        failure.error.map(describe)
    }

    /// Tries the shared rules where the call's own found nothing, decides, and runs the shared hook.
    #[cold]
    pub(crate) fn after_failure<K>(
        &self,
        call: &mut Call<impl Ledger, impl Clock, K>,
        own: Option<Matched>,
        failure: &Failure<'_, E>,
    ) -> Result<Grant, Reason> {
        if failure.is_past_deadline {
            return Err(call
                .decision(&self.terms, self.text(failure))
                .after_deadline(failure.ticket));
        }
        let policy = self.policy();
        let matched = match (own, policy, failure.error) {
            (None, Some(policy), Some(error)) => policy.rules.first_match(error, failure.timed_out),
            (own, ..) => own.unwrap_or(Matched::Nothing),
        };
        let mut decision = call.decision(&self.terms, self.text(failure));
        decision.tell_breaker(failure.ticket, &matched, failure.timed_out);
        decision.review(failure.has_progressed, failure.timed_out);
        let grant = decision.after_failure(matched)?;
        if let Some(hook) = policy.and_then(|policy| policy.on_retry.as_ref()) {
            hook(Retry { attempt: grant.attempt, delay: grant.wait, error: failure.error });
        }
        Ok(grant)
    }

    #[cold]
    pub(crate) fn after_hook<K>(
        &self,
        call: &mut Call<impl Ledger, impl Clock, K>,
        grant: Grant,
        failure: &Failure<'_, E>,
    ) -> Result<Duration, Reason> {
        call.decision(&self.terms, self.text(failure)).after_hook(grant)
    }
}
