//! What failing costs: a zero wait, and a decision.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use retro::{Caller, retro};
use tokio_retry::RetryIf;
use tokio_retry::strategy::FixedInterval;

use crate::measure::{Case, Group};
use crate::work::{FAILURES, Fault, Outcome, fetch, is_busy, query, runtime};

async fn bare() -> Outcome {
    Ok(fetch::<Fault>(0).await? + 1)
}

async fn by_hand() -> Outcome {
    loop {
        match bare().await {
            Err(Fault::Busy) => tokio::task::yield_now().await,
            result => return result,
        }
    }
}

#[retro(on = Fault::Busy => constant(0s), max_retries = 1_000_000_000)]
async fn attribute() -> Outcome {
    Ok(fetch::<Fault>(0).await? + 1)
}

async fn caller() -> Outcome {
    let caller = Caller::new().on(is_busy, retro::constant(Duration::ZERO));
    caller.call_async(bare).await.or(Err(Fault::Fatal))
}

async fn backon() -> Outcome {
    let policy = ConstantBuilder::new().with_delay(Duration::ZERO).without_max_times();
    bare.retry(policy).when(is_busy).await
}

async fn tokio_retry() -> Outcome {
    RetryIf::start(FixedInterval::new(Duration::ZERO), bare, is_busy).await
}

fn retry_in_a_task(times: u64, call: impl Future<Output = Outcome> + Send + 'static) {
    FAILURES.store(times, Relaxed);
    let runtime = runtime();
    runtime.block_on(runtime.spawn(call)).unwrap().unwrap();
}

#[derive(Debug, thiserror::Error)]
#[error("code {0}")]
struct Code(u8);

impl From<Fault> for Code {
    fn from(_: Fault) -> Self {
        Self(black_box(0))
    }
}

/// The rule for `Code(0)` comes last. The cap makes every wait zero, after it has been computed.
macro_rules! with_rules {
    ($name:ident, $($other:literal)*) => {
        #[retro(
            $(on = Code($other) => constant(1s),)*
            on = Code(0) => exponential(2, 1ms).cap(0s),
            max_retries = 1_000_000_000,
        )]
        fn $name() -> Result<u64, Code> {
            query(0)
        }
    };
}

with_rules!(three_rules, 1 2);
with_rules!(
    thirty_rules, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29
);

fn fail(times: u64, call: fn() -> Result<u64, Code>) {
    FAILURES.store(times, Relaxed);
    black_box(call().unwrap());
}

pub fn groups() -> Vec<Group> {
    let case = |name, repeats, run| Case { name, run, repeats, future_size: None };
    let zero_wait = vec![
        case("hand loop on yield_now", 100_000, |times| retry_in_a_task(times, by_hand())),
        case("#[retro]", 100_000, |times| retry_in_a_task(times, attribute())),
        case("Caller", 100_000, |times| retry_in_a_task(times, caller())),
        case("backon", 100, |times| retry_in_a_task(times, backon())),
        case("tokio-retry", 100, |times| retry_in_a_task(times, tokio_retry())),
    ];
    let decisions = vec![
        case("a call's first, with its success", 500_000, |times| {
            (0..times).for_each(|_| fail(1, three_rules))
        }),
        case("after a million", 2_000_000, |times| fail(1_000_000 + times, three_rules)),
        case("the first, with 30 rules", 100_000, |times| {
            (0..times).for_each(|_| fail(1, thirty_rules))
        }),
    ];
    vec![
        Group { name: "an async retry with a zero wait".into(), cases: zero_wait },
        Group { name: "a blocking retry, 3 rules".into(), cases: decisions },
    ]
}
