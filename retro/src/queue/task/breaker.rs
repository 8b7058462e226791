//! A task's breaker. It holds jobs back, and never ends one.

use std::time::Duration;

use super::{Outcome, Verdict};
use crate::Breaker;
use crate::breaker::Permit;
use crate::caller::rules::Matched;

/// Asks a task's breaker before an attempt.
pub fn admit(breaker: &Breaker) -> Result<Permit, Outcome> {
    breaker.admit().map_err(|open| Outcome::PutBack { wait: breaker.spread(open.retry_in) })
}

/// Tells a task's breaker of a failed attempt, and gives the least that the job should wait.
pub fn tell_breaker(
    breaker: &Breaker,
    permit: Permit,
    verdict: &Verdict,
    timed_out: bool,
) -> Duration {
    let matched = match verdict {
        Verdict::Rule(matched) => matched,
        Verdict::Reject | Verdict::Requeue(_) => &Matched::Nothing,
    };
    breaker.record(permit.snapshot, matched.fails_breaker(timed_out));
    breaker.stays_open_for().map_or(Duration::ZERO, |wait| breaker.spread(wait))
}
