//! Rules and limits that are all literals, each as one call. The builder's chain of calls takes the
//! compiler much longer to check. Times are nanoseconds, and `NONE` is no limit.

use std::time::Duration;

use crate::caller::rules::Matched;
use crate::caller::steps::Terms;

const NONE: u64 = u64::MAX;

#[inline(always)]
fn limit(nanos: u64) -> Option<Duration> {
    (nanos != NONE).then(|| Duration::from_nanos(nanos))
}

/// A whole factor, of which `constant` has 1.
pub fn exponential(
    position: usize,
    label: &'static str,
    factor: u64,
    first: u64,
    cap: u64,
    max_retries: u64,
) -> Matched {
    let strategy = crate::exponential(factor, Duration::from_nanos(first));
    let cap = limit(cap).unwrap_or(Duration::MAX);
    Matched::own(position, label, strategy.cap(cap).max_retries(max_retries))
}

#[inline(always)]
pub fn limits(max_retries: u64, max_duration: u64) -> Terms<'static> {
    Terms::NONE.max_retries(max_retries).max_duration(limit(max_duration))
}
