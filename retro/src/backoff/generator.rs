//! A wait before modifiers. Built-in generators are functions of the count, so they keep no state.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::entropy::draw;
use super::saturating_duration;
use super::sequence::{Sequence, Waits};

#[derive(Clone, Debug)]
pub(crate) enum Generator {
    Constant(Duration),
    Linear(Duration),
    Exponential(Growth, Duration),
    Fibonacci(Duration),
    Random(Duration),
    Custom(Factory),
    /// A `custom` in an attribute. Its factory may borrow, so the expansion starts the sequence.
    Started,
}

/// An exponential's factor, which is at least 1.
#[derive(Clone, Copy, Debug)]
pub enum Growth {
    Whole(u64),
    Fractional(f64),
}

#[derive(Clone)]
pub(crate) struct Factory(pub(super) Arc<dyn Fn() -> Waits + Send + Sync>);

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Generator {
    pub(super) fn wait(&self, retries: u64, sequence: Option<&mut Sequence>) -> Option<Duration> {
        Some(match self {
            Self::Constant(wait) => *wait,
            Self::Linear(step) => times(*step, retries.into()),
            Self::Exponential(Growth::Whole(factor), first) => {
                times(*first, saturating_power(*factor, retries))
            }
            Self::Exponential(Growth::Fractional(factor), first) => {
                // The cast saturates, and turns the NaN of 0 × ∞ into 0.
                let nanos = first.as_nanos() as f64 * factor.powf(retries as f64);
                match retries {
                    0 => *first,
                    _ => saturating_duration(nanos.round() as u128).max(*first),
                }
            }
            Self::Fibonacci(unit) => {
                let term = usize::try_from(retries).ok().and_then(|n| FIBONACCI.get(n));
                times(*unit, term.copied().unwrap_or(u128::MAX))
            }
            Self::Random(bound) => saturating_duration(draw(bound.as_nanos().saturating_sub(1))),
            Self::Custom(factory) => {
                let sequence = sequence?;
                sequence.start(&*factory.0);
                sequence.wait(retries)?
            }
            Self::Started => sequence?.wait(retries)?,
        })
    }
}

fn times(duration: Duration, multiple: u128) -> Duration {
    saturating_duration(duration.as_nanos().saturating_mul(multiple))
}

fn saturating_power(factor: u64, exponent: u64) -> u128 {
    match u32::try_from(exponent) {
        _ if factor == 1 => 1,
        Ok(exponent @ ..u128::BITS) => u128::from(factor).saturating_pow(exponent),
        _ => u128::MAX,
    }
}

/// Ends past the first term that takes one nanosecond beyond `Duration::MAX`.
static FIBONACCI: [u128; 140] = {
    let mut terms = [1; 140];
    let mut n = 2;
    while n < terms.len() {
        terms[n] = terms[n - 1] + terms[n - 2];
        n += 1;
    }
    terms
};
