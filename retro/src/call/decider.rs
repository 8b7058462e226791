//! One decision of one call: the core's answer, then cancellation, the budget and telemetry.

use std::fmt::Display;
use std::time::Duration;

use super::{Ledger, Matched};
use crate::backoff::entropy;
use crate::decision::{Limits, Progress, decide};
use crate::events::Origin;
use crate::time::Stopwatch;
use crate::{Budget, Reason};

/// Built anew for each failure, so that a success builds nothing.
#[must_use]
pub struct Decider<'a> {
    pub(crate) limits: Limits,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) budget: Option<&'a Budget>,
    pub(crate) cancelled: bool,
    pub(crate) origin: Origin<'a>,
}

impl<'a> Decider<'a> {
    pub const NEW: Self = Self {
        limits: Limits::NONE,
        stopwatch: Stopwatch::IDLE,
        budget: None,
        cancelled: false,
        origin: Origin::CALLER,
    };

    #[inline]
    pub fn max_retries(mut self, retries: u64) -> Self {
        self.limits.max_retries = retries;
        self
    }

    #[inline]
    pub fn max_duration(mut self, limit: Option<Duration>, stopwatch: Stopwatch) -> Self {
        self.limits.max_duration = limit;
        self.stopwatch = stopwatch;
        self
    }

    #[inline]
    pub fn budget(mut self, budget: &'a Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    #[inline]
    pub fn cancelled(mut self, cancelled: bool) -> Self {
        self.cancelled = cancelled;
        self
    }

    #[inline]
    pub fn origin(
        mut self,
        module: &'static str,
        function: &'static str,
        error: Option<&'a dyn Display>,
    ) -> Self {
        self.origin = Origin { module, function, error };
        self
    }

    pub fn decide(&self, ledger: &mut dyn Ledger, matched: Matched) -> Result<Duration, Reason> {
        let total_retries = ledger.retries();
        let (label, decision) = match &matched {
            Matched::Nothing => (None, Err(Reason::NotRetriable)),
            Matched::Stop { label } => (Some(*label), Err(Reason::NotRetriable)),
            Matched::Backoff { rule, label, strategy } => {
                let (retries, sequence) = ledger.entry(*rule);
                let progress = Progress {
                    rule_retries: *retries,
                    total_retries,
                    elapsed: self.stopwatch.elapsed(),
                };
                let decision = decide(strategy, &self.limits, progress, sequence, entropy::draw)
                    .and_then(|wait| self.permit(wait));
                *retries += u64::from(decision.is_ok());
                (Some(*label), decision)
            }
        };
        match decision {
            Ok(wait) => self.origin.retrying(label, total_retries + 1, wait),
            Err(reason) => self.origin.giving_up(label, total_retries + 1, reason),
        }
        decision
    }

    /// The budget is asked last, so that a retry which does not happen takes no token.
    fn permit(&self, wait: Duration) -> Result<Duration, Reason> {
        if self.cancelled {
            Err(Reason::Cancelled)
        } else if self.budget.is_some_and(|budget| !budget.withdraw()) {
            Err(Reason::BudgetExhausted)
        } else {
            Ok(wait)
        }
    }

    /// Checks a wait against the deadline again, because a hook has taken time.
    pub fn confirm(&self, attempts: u64, wait: Duration) -> Result<Duration, Reason> {
        self.limits
            .admit(wait, self.stopwatch.elapsed())
            .inspect_err(|&reason| self.origin.giving_up(None, attempts, reason))
    }

    /// Ends a call outside a decision: before its first attempt, or during a wait.
    pub fn abandon(&self, attempts: u64, reason: Reason) {
        self.origin.giving_up(None, attempts, reason);
    }
}
