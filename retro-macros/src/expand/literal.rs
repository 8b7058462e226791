//! The commonest rules and limits, folded into one call each where they are all literals.

use std::time::Duration;

use proc_macro2::TokenStream;

use super::Paths;
use crate::declaration::{Backoff, Declaration, Factor, Generator, Value};

const NONE: u64 = u64::MAX;

pub fn rule(position: usize, label: &str, backoff: &Backoff, paths: &Paths) -> Option<TokenStream> {
    let Backoff {
        generator,
        max_retries,
        cap,
        jitter: None,
        after: None,
        max_after: None,
        spares_breaker: false,
        ..
    } = backoff
    else {
        return None;
    };
    let (factor, first) = match generator {
        Generator::Constant(wait) => (1, wait),
        Generator::Exponential(Value { literal: Some(Factor::Whole(factor)), .. }, first) => {
            (*factor, first)
        }
        _ => return None,
    };
    let (first, cap, max_retries) =
        (nanos(Some(first))?, nanos(cap.as_ref())?, count(max_retries)?);
    let private = &paths.private;
    Some(
        generate!(#private::literal::exponential(#position, #label, #factor, #first, #cap, #max_retries)),
    )
}

/// Beside `caller`, a limit that is not given must stay so.
pub fn limits(policy: &Declaration, paths: &Paths) -> Option<TokenStream> {
    let (retries, time) = (count(&policy.max_retries)?, nanos(policy.max_duration.as_ref())?);
    let private = &paths.private;
    policy.caller.is_none().then(|| generate!(#private::literal::limits(#retries, #time)))
}

fn nanos(value: Option<&Value<Duration>>) -> Option<u64> {
    let Some(value) = value else { return Some(NONE) };
    value.literal?.as_nanos().try_into().ok().filter(|&nanos| nanos != NONE)
}

fn count(value: &Option<Value<u64>>) -> Option<u64> {
    value.as_ref().map_or(Some(NONE), |value| value.literal)
}
