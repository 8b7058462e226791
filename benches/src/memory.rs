//! The heap that a spawned task holds while it waits to retry.
//!
//! tokio rounds a task up to a multiple of 128 bytes, so the order depends on where each future
//! falls. Hence two shapes: the other benchmarks' function, and a constant wait with no argument,
//! for which a peer's own future is spawned.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use retro::retro;
use tokio_retry::RetryIf;
use tokio_retry::strategy::FixedInterval;

use crate::work::*;

const TASKS: u64 = 100_000;
/// No wait ends before the last one has begun.
const WAIT: Duration = Duration::from_secs(3600);

async fn bare(id: u64) -> Outcome {
    Ok(fetch::<Fault>(id).await? + 1)
}

async fn by_hand(id: u64, mut next_wait: impl FnMut() -> Option<Duration>) -> Outcome {
    loop {
        match bare(id).await {
            Err(Fault::Busy) => tokio::time::sleep(next_wait().ok_or(Fault::Busy)?).await,
            result => return result,
        }
    }
}

#[retro(on = Fault::Busy => exponential(2, WAIT).cap(1d).max_retries(3))]
async fn exponential(id: u64) -> Outcome {
    Ok(fetch::<Fault>(id).await? + 1)
}

#[retro(on = Fault::Busy => constant(WAIT))]
async fn constant() -> Outcome {
    Ok(fetch::<Fault>(0).await? + 1)
}

async fn backon(id: u64) -> Outcome {
    let policy = backon_policy().with_min_delay(WAIT).with_max_delay(WAIT * 24);
    (|| bare(id)).retry(policy).when(is_busy).await
}

async fn tokio_retry(id: u64) -> Outcome {
    RetryIf::start(tokio_retry_policy().map(|wait| wait + WAIT), || bare(id), is_busy).await
}

fn bytes<F: Future<Output = Outcome> + Send + 'static>(call: impl Fn(u64) -> F) -> i64 {
    let runtime = runtime();
    FAILURES.store(TASKS, Relaxed);
    let heap = allocation_counter::measure(|| {
        (0..TASKS).for_each(|id| drop(runtime.spawn(call(id))));
        runtime.block_on(async {
            while FAILURES.load(Relaxed) > 0 {
                tokio::task::yield_now().await;
            }
        });
    });
    heap.bytes_current / TASKS as i64
}

pub fn report() {
    let row = |name: &str, exponential: i64, constant: i64| {
        println!("  {name:<32} {exponential:>12} {constant:>9}");
    };
    println!("\n{:<34} {:>12} {:>9}", "heap bytes of a waiting task", "exponential", "constant");

    let doubling = |mut retries| move || next_wait(&mut retries).map(|wait| wait + WAIT);
    row("hand loop", bytes(|id| by_hand(id, doubling(0))), bytes(|_| by_hand(0, || Some(WAIT))));
    row("#[retro]", bytes(exponential), bytes(|_| constant()));

    let fixed = ConstantBuilder::new().with_delay(WAIT).without_max_times();
    row("backon", bytes(backon), bytes(|_| (|| bare(0)).retry(fixed).when(is_busy)));
    let fixed = |_| RetryIf::start(FixedInterval::new(WAIT), || bare(0), is_busy);
    row("tokio-retry", bytes(tokio_retry), bytes(fixed));
}
