//! The work that every contender wraps, and the policy's shared numbers.

use std::hint::black_box;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub type Outcome<E = Fault> = Result<u64, E>;

/// How many queries fail before one succeeds.
pub static FAILURES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, thiserror::Error)]
#[error("fault")]
pub enum Fault {
    Busy,
    Reset,
    Missing,
    Fatal,
}

#[derive(Debug, thiserror::Error)]
#[error("fault")]
pub enum Wordy {
    Busy(String),
    Fatal(String),
}

impl From<Fault> for Wordy {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Busy => Self::Busy(fault.to_string()),
            _ => Self::Fatal(fault.to_string()),
        }
    }
}

/// Opaque to the optimiser, as a real driver's call is.
#[inline(never)]
pub fn query<E: From<Fault>>(id: u64) -> Result<u64, E> {
    if FAILURES.load(Relaxed) == 0 { Ok(black_box(id)) } else { Err(fail(id).into()) }
}

#[cold]
fn fail(id: u64) -> Fault {
    FAILURES.fetch_sub(1, Relaxed);
    match id {
        u64::MAX => Fault::Fatal,
        0xffff_ffff => Fault::Reset,
        0xffff_fffe => Fault::Missing,
        _ => Fault::Busy,
    }
}

pub async fn fetch<E: From<Fault>>(id: u64) -> Result<u64, E> {
    query(id)
}

/// Builds, polls and drops a future that the optimiser cannot see through, as an executor does.
#[inline(always)]
pub fn complete<F: Future>(future: F) -> F::Output {
    match black_box(pin!(future)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a success does not wait"),
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

pub fn is_busy(error: &Fault) -> bool {
    matches!(error, Fault::Busy)
}

const FIRST: Duration = Duration::from_millis(10);
const CAP: Duration = Duration::from_secs(1);
const RETRIES: u32 = 3;

/// The wait of a hand-written `exponential(2, 10ms).cap(1s).max_retries(3)`.
pub fn next_wait(retries: &mut u32) -> Option<Duration> {
    let wait = (*retries < RETRIES).then(|| CAP.min(FIRST * 2_u32.pow(*retries)));
    *retries += 1;
    wait
}

#[inline]
pub fn backon_policy() -> backon::ExponentialBuilder {
    backon::ExponentialBuilder::new()
        .with_min_delay(FIRST)
        .with_max_delay(CAP)
        .with_max_times(RETRIES as usize)
}

#[inline]
pub fn tokio_retry_policy() -> impl Iterator<Item = Duration> {
    tokio_retry::strategy::ExponentialBackoff::from_millis(2)
        .factor(5)
        .max_delay(CAP)
        .take(RETRIES as usize)
}

/// The retry crate has no cap, which three retries never reach.
#[inline]
pub fn retry_policy() -> impl Iterator<Item = Duration> {
    retry::delay::Exponential::from_millis(10).take(RETRIES as usize)
}

pub fn sort<T, E>(
    result: Result<T, E>,
    is_retried: impl FnOnce(&E) -> bool,
) -> retry::OperationResult<T, E> {
    match result {
        Ok(value) => retry::OperationResult::Ok(value),
        Err(error) if is_retried(&error) => retry::OperationResult::Retry(error),
        Err(error) => retry::OperationResult::Err(error),
    }
}
