//! The decision core: wait this long, or give up for this reason.
//!
//! It reads no clock and sleeps nowhere. Time and randomness come in as arguments.

use std::time::Duration;

use crate::backoff::Sequence;
use crate::backoff::entropy::Draw;
use crate::{BackoffStrategy, Reason};

/// The limits that span all rules of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub max_retries: u64,
    pub max_duration: Option<Duration>,
    /// For rules that set no `max_after` of their own.
    pub max_after: Duration,
}

impl Limits {
    pub const NONE: Self = Self {
        max_retries: u64::MAX,
        max_duration: None,
        // Someone is waiting on a call, and would rather hear of the failure than wait longer.
        max_after: Duration::from_secs(5 * 60),
    };

    /// Refuses a wait that would reach `max_duration`.
    #[inline]
    pub fn admit(&self, wait: Duration, elapsed: Duration) -> Result<Duration, Reason> {
        match self.max_duration {
            Some(limit) if elapsed.saturating_add(wait) >= limit => Err(Reason::MaxDuration),
            _ => Ok(wait),
        }
    }
}

/// What a call has used so far.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub rule_retries: u64,
    pub total_retries: u64,
    pub elapsed: Duration,
}

pub(crate) fn decide(
    strategy: &BackoffStrategy,
    limits: &Limits,
    progress: Progress,
    sequence: Option<&mut Sequence>,
    draw: Draw,
) -> Result<Duration, Reason> {
    if progress.rule_retries >= strategy.max_retries || progress.total_retries >= limits.max_retries
    {
        return Err(Reason::MaxRetries);
    }
    // Computed under a hint too, because a custom sequence's end still ends the retries.
    let computed =
        strategy.computed_wait(progress.rule_retries, sequence, draw).ok_or(Reason::MaxRetries)?;
    let wait = match strategy.hint {
        Some(hint) if hint > strategy.max_after.unwrap_or(limits.max_after) => {
            return Err(Reason::MaxAfter);
        }
        Some(hint) => hint,
        None => computed,
    };
    limits.admit(wait, progress.elapsed)
}
