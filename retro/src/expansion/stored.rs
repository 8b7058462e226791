//! Building a `Caller` for `caller!`, and consulting one for `caller = &c`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Decider, Entries, Matched};
use crate::caller::Rule;
use crate::time::Stopwatch;
use crate::{Caller, Reason};

pub fn build<E>(
    count: usize,
    max_retries: u64,
    max_duration: Option<Duration>,
    describe: fn(&E) -> Option<&dyn Display>,
    rules: impl Fn(&E, bool) -> Matched + Send + Sync + 'static,
) -> Caller<E> {
    Caller::new().rule(Rule::Written { count, rules: Arc::new(rules) }).edit(|policy| {
        policy.limits.max_retries = max_retries;
        policy.limits.max_duration = max_duration;
        policy.describe = describe;
    })
}

#[inline]
pub fn max_duration<E>(caller: &Caller<E>) -> Option<Duration> {
    caller.policy.limits.max_duration
}

#[inline]
pub fn stopwatch<E>(caller: &Caller<E>, start: fn() -> Stopwatch) -> Stopwatch {
    caller.policy.stopwatch(start)
}

#[inline]
pub fn succeed<E>(caller: &Caller<E>) {
    caller.policy.succeed();
}

pub fn decider<E>(caller: &Caller<E>, stopwatch: Stopwatch) -> Decider<'_> {
    caller.policy.decider(stopwatch, None)
}

pub fn decide<E>(
    error: &E,
    caller: &Caller<E>,
    decider: &Decider<'_>,
    ledger: &mut Entries,
) -> Result<Duration, Reason> {
    caller.policy.decide(decider, ledger, error)
}
