//! A task's breaker. It holds jobs back, and never ends one.

use std::time::Duration;

use super::{BreakerReach, Delivery, Outcome, Verdict};
use crate::Breaker;
use crate::breaker::Permit;
use crate::caller::rules::Matched;

impl Delivery {
    /// Asks a task's breaker before an attempt.
    pub fn admit(&self, breaker: &Breaker, reach: BreakerReach) -> Result<Permit, Outcome> {
        match (breaker.admit(), reach) {
            (Ok(permit), _) => Ok(permit),
            _ if !self.environment.obeys_breakers => Ok(Permit::without_breaker()),
            // Jobs that come back singly must not all do so at once.
            (Err(open), BreakerReach::Job) => {
                Err(Outcome::PutBack { wait: breaker.spread(open.retry_in), reach })
            }
            (Err(open), _) => Err(Outcome::PutBack { wait: open.retry_in, reach }),
        }
    }
}

/// Tells a task's breaker of a failed attempt, and gives the least that the job should wait.
///
/// `fails_by_default` is for an attempt that timed out, and for a task that has no rule.
pub fn tell_breaker(
    breaker: &Breaker,
    permit: Permit,
    verdict: &Verdict,
    fails_by_default: bool,
) -> Duration {
    let matched = match verdict {
        Verdict::Rule(matched) => matched,
        Verdict::Reject | Verdict::Requeue { .. } => &Matched::Nothing,
    };
    breaker.record(permit.snapshot, matched.fails_breaker(fails_by_default));
    breaker.stays_open_for().map_or(Duration::ZERO, |wait| breaker.spread(wait))
}
