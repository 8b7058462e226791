//! The life of one call: a state machine that runs no attempt and never waits.
//!
//! Every driver takes the same steps. This file says what happens in each, and in which order.
//! `flow` carries an attempt's result through them for the drivers that own one.
//!
//! What a success passes through is inlined, so that an option which is absent folds away. All
//! else is cold, and not generic.

mod cutoff;
mod flow;
mod ledger;
mod options;
mod terms;

use std::convert::Infallible;
use std::time::Duration;

pub use cutoff::Cutoff;
pub use flow::{Attempted, Last};
pub use ledger::{Counts, Entries, Ledger};
pub(crate) use options::Failure;
pub use options::{Describer, Options};
pub use terms::Terms;

use super::Caller;
use super::rules::{Matched, RuleId};
use crate::breaker::{Pass, Ticket};
use crate::cold::cold;
use crate::events::{CallEvent, ErrorText, HAS_READER};
use crate::scope::in_force as scopes;
use crate::time::{Clock, Stopwatch, earlier};
use crate::{Attempt, Breaker, BreakerOpen, Reason};

/// One call's state. A part that its options do not need is `()`, and takes no room.
pub struct Call<L, C, K> {
    pub ledger: L,
    clock: C,
    /// The last error, where a refused attempt would have to report it.
    last: K,
}

impl Caller<Infallible> {
    /// Where every driver begins a call. It is for expansions, and no public API.
    #[doc(hidden)]
    #[inline(always)]
    pub fn __begin<L, C, K>(ledger: L, clock: C, last: K) -> Call<L, C, K> {
        Call { ledger, clock, last }
    }
}

/// A retry that has been granted, until the time limits have their second say.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    rule: RuleId,
    pub attempt: u64,
    pub wait: Duration,
}

/// An error's text, for events.
type Text<'a> = Option<ErrorText<'a>>;

impl<L: Ledger, C: Clock, K> Call<L, C, K> {
    /// Before an attempt. `None` leaves it to [`Self::admit_slowly`], which a success never needs.
    #[inline(always)]
    fn admit(&self, terms: &Terms<'_>) -> Option<Pass> {
        if terms.interrupt.is_cancelled() || terms.forbids_any_attempt() {
            return None;
        }
        match terms.guard() {
            Some(breaker) => breaker.wave_through(),
            None => Some(Pass::unguarded()),
        }
    }

    fn admit_slowly(&self, terms: &Terms<'_>) -> Result<Pass, (Reason, Option<BreakerOpen>)> {
        match terms.guard() {
            _ if terms.interrupt.is_cancelled() => Err((Reason::Cancelled, None)),
            Some(breaker) if !terms.forbids_any_attempt() => {
                breaker.admit().map_err(|open| (Reason::BreakerOpen, Some(open)))
            }
            _ => Err((Reason::MaxDuration, None)),
        }
    }

    /// What the body may know of the attempt that is about to run.
    #[inline]
    pub fn attempt(&mut self, terms: Terms<'_>) -> Attempt {
        let stopwatch = self.clock.read();
        let scopes_end = scopes::time_left().map(|left| stopwatch.elapsed().saturating_add(left));
        let end = earlier(end_of_time(&terms, &self.ledger), scopes_end);
        let attempt = Attempt::new(self.ledger.attempt(), stopwatch, end);
        Attempt { cancel: terms.interrupt.0.cloned(), ..attempt }
    }

    /// Before a second copy of the attempt. It says whether that may start.
    #[cold]
    pub fn before_hedge(&mut self, terms: Terms<'_>) -> bool {
        let decision = self.decision(&terms, None);
        let may_start = decision.check_time(Duration::ZERO).is_ok()
            && !terms.interrupt.is_cancelled()
            && terms.guard().is_none_or(Breaker::is_closed)
            && decision.pay().is_ok();
        if may_start {
            terms.report(CallEvent::Hedge { attempt: self.ledger.attempt() }, None);
        }
        may_start
    }

    #[inline(always)]
    pub(crate) fn after_success(&self, terms: &Terms<'_>, ticket: Ticket) {
        if let Some(breaker) = terms.guard() {
            breaker.record_success(ticket);
        }
        if let Some(budget) = terms.tokens() {
            budget.deposit();
        }
        if HAS_READER && self.ledger.has_failed() {
            let terms = *terms;
            cold(move || self.after_recovery(terms));
        }
    }

    /// After a success that was not the first attempt.
    #[cold]
    pub fn after_recovery(&self, terms: Terms<'_>) {
        terms.report(CallEvent::Recovery { attempt: self.ledger.attempt() }, None);
    }

    pub(crate) fn decision<'a>(
        &'a mut self,
        terms: &'a Terms<'a>,
        error: Text<'a>,
    ) -> Decision<'a> {
        Decision { stopwatch: self.clock.read(), ledger: &mut self.ledger, terms, error }
    }
}

/// The reading of the stopwatch at which `max_duration` or `deadline` is reached.
#[inline]
fn end_of_time(terms: &Terms<'_>, ledger: &(impl Ledger + ?Sized)) -> Option<Duration> {
    let moving = terms.time_limit().map(|limit| limit.saturating_add(ledger.marks().fresh_start));
    earlier(moving, terms.fixed_time_limit())
}

/// The steps that follow a failed attempt.
pub(crate) struct Decision<'a> {
    ledger: &'a mut dyn Ledger,
    stopwatch: Stopwatch,
    terms: &'a Terms<'a>,
    error: Text<'a>,
}

impl Decision<'_> {
    pub fn tell_breaker(&self, ticket: Ticket, matched: &Matched, was_dropped: bool) {
        if let Some(breaker) = self.terms.guard() {
            match matched.fails_breaker(was_dropped) {
                true => breaker.record(ticket, true),
                false => breaker.record_success(ticket),
            }
        }
    }

    /// Starts the call afresh if the attempt has earned that. It is safe to repeat.
    pub fn review(&mut self, has_progressed: bool, timed_out: bool) {
        let was_healthy = self.terms.healthy_time().filter(|_| !timed_out).is_some_and(|time| {
            self.stopwatch.elapsed().saturating_sub(self.ledger.marks().attempt_start) >= time
        });
        if has_progressed || was_healthy {
            self.ledger.start_afresh(self.stopwatch.elapsed());
        }
    }

    /// After the rules have met a failure. If it grants a retry, the hooks are next.
    pub fn after_failure(&mut self, matched: Matched) -> Result<Grant, Reason> {
        let (rule, strategy) = match matched {
            Matched::Nothing => return Err(self.give_up(None, Reason::NotRetriable)),
            Matched::Stop(label) => return Err(self.give_up(Some(label), Reason::NotRetriable)),
            Matched::Backoff(rule, strategy) => (rule, strategy),
        };
        match self.allow(rule, &strategy) {
            Ok(wait) => Ok(Grant { rule, attempt: self.ledger.attempt(), wait }),
            Err(reason) => Err(self.give_up(Some(rule.label), reason)),
        }
    }

    /// After `deadline` has dropped the attempt. No rule has a say.
    pub fn after_deadline(&mut self, ticket: Ticket) -> Reason {
        self.tell_breaker(ticket, &Matched::Nothing, true);
        self.give_up(None, Reason::MaxDuration)
    }

    /// The budget is asked last, so that a retry which anything else refuses takes no token.
    fn allow(
        &mut self,
        rule: RuleId,
        strategy: &crate::BackoffStrategy,
    ) -> Result<Duration, Reason> {
        if self.ledger.retries() >= self.terms.retry_limit() {
            return Err(Reason::MaxRetries);
        }
        let (retries, sequence) = self.ledger.entry(rule);
        let wait = strategy.next_wait(retries, sequence, self.terms.max_after)?;
        self.check_time(wait)?;
        if self.terms.interrupt.is_cancelled() {
            return Err(Reason::Cancelled);
        }
        if self.terms.guard().is_some_and(|breaker| breaker.is_open_after(wait)) {
            return Err(Reason::BreakerOpen);
        }
        self.pay().map(|()| wait)
    }

    /// Takes a retry from the scopes and a token from the budget, or neither.
    fn pay(&self) -> Result<(), Reason> {
        if !scopes::take_retry() {
            return Err(Reason::MaxRetries);
        }
        if self.terms.tokens().is_some_and(|budget| !budget.withdraw()) {
            scopes::give_retry_back();
            return Err(Reason::BudgetExhausted);
        }
        Ok(())
    }

    /// After the hooks, which have taken time. It gives the wait.
    pub fn after_hook(&mut self, grant: Grant) -> Result<Duration, Reason> {
        let Grant { rule, attempt, wait } = grant;
        if let Err(reason) = self.check_time(wait) {
            if let Some(budget) = self.terms.tokens() {
                budget.refund();
            }
            scopes::give_retry_back();
            return Err(self.give_up(Some(rule.label), reason));
        }
        self.terms.report(CallEvent::Retry { rule: rule.label, attempt, wait }, self.error);
        self.ledger.end_attempt(Some(rule));
        if self.terms.shared.is_some() || self.terms.healthy_time().is_some() {
            self.ledger.mark_next_attempt(self.stopwatch.elapsed().saturating_add(wait));
        }
        Ok(wait)
    }

    /// After a failure that is to run again at no cost in retries, as a requeued job does.
    #[cfg(feature = "__queue")]
    pub fn after_free_failure(&mut self, wait: Duration) -> Result<Duration, Reason> {
        self.check_time(wait).map(|()| wait).map_err(|reason| self.give_up(None, reason))
    }

    fn check_time(&self, wait: Duration) -> Result<(), Reason> {
        match end_of_time(self.terms, self.ledger) {
            Some(limit) if self.stopwatch.elapsed().saturating_add(wait) >= limit => {
                Err(Reason::MaxDuration)
            }
            _ if scopes::time_left().is_some_and(|left| wait >= left) => Err(Reason::MaxDuration),
            _ => Ok(()),
        }
    }

    fn give_up(&mut self, rule: Option<&'static str>, reason: Reason) -> Reason {
        let attempt = self.ledger.attempt();
        self.terms.report(CallEvent::GiveUp { rule, attempt, reason }, self.error);
        self.ledger.end_attempt(None);
        reason
    }

    /// After an attempt was refused. It gives the number that were made.
    fn after_refusal(&self, reason: Reason) -> u64 {
        let attempt = self.ledger.attempt() - 1;
        self.terms.report(CallEvent::GiveUp { rule: None, attempt, reason }, self.error);
        attempt
    }
}
