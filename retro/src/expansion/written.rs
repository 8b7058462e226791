//! Building a `Caller` for `caller!`.

use std::time::Duration;

use crate::Caller;
use crate::caller::rules::{Matched, RuleInput};
use crate::caller::steps::Describer;

pub fn caller<E>(
    count: usize,
    max_retries: u64,
    max_duration: Option<Duration>,
    reset_after: Option<Duration>,
    describe: Describer<E>,
    rules: impl Fn(RuleInput<'_, E>) -> Matched + Send + Sync + 'static,
) -> Caller<E> {
    Caller::new().edit(|policy| {
        policy.rules.push(count, rules);
        policy.settings.max_retries = Some(max_retries).filter(|&limit| limit < u64::MAX);
        policy.settings.max_duration = max_duration;
        policy.settings.reset_after = reset_after;
        policy.describe = describe;
    })
}

/// `store` is the builder's `timeout` or `deadline`.
pub fn limited<E, F: Fn() -> E + Send + Sync + 'static>(
    caller: Caller<E>,
    store: fn(Caller<E>, Duration, F) -> Caller<E>,
    limit: Option<Duration>,
    error: F,
) -> Caller<E> {
    match limit {
        Some(limit) => store(caller, limit, error),
        None => caller,
    }
}

pub fn output<E, T>(
    caller: Caller<E>,
    rules: impl Fn(&Result<T, E>) -> Matched + Send + Sync + 'static,
) -> Caller<E, T> {
    caller.with_output().ok_rule(rules)
}
