//! What must work on any executor. `tests/wasm` runs the same checks under Node.
//!
//! These use real time, so they assert only how long things take at least.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use retro::{Breaker, Caller, Reason, Scope, constant, retro};

#[derive(Debug, PartialEq)]
enum Fault {
    Busy,
    Slow,
    Late,
    Down,
}

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub async fn check_all() {
    waits().await;
    time_limits().await;
    hedges().await;
    breakers_and_scopes().await;
}

async fn waits() {
    #[retro(on = _ => constant(20ms).equal_jitter(), max_duration = 1h, attempt = attempt)]
    async fn third() -> Result<Duration, Fault> {
        if attempt.number() < 3 { Err(Fault::Busy) } else { Ok(attempt.elapsed()) }
    }
    #[retro(
        on = _ => constant(wait).full_jitter(),
        max_duration = 30ms,
        on_give_up = |failure| Ok(failure.reason()),
    )]
    async fn never(wait: Duration) -> Result<Reason, Fault> {
        Err(Fault::Busy)
    }
    assert!(third().await.unwrap() >= millis(20));
    for wait in [Duration::ZERO, Duration::from_micros(100), millis(5)] {
        assert_eq!(never(wait).await, Ok(Reason::MaxDuration));
    }
}

async fn time_limits() {
    #[retro(
        on = Fault::Slow => constant(0s).max_retries(1),
        timeout = timeout => Fault::Slow,
        deadline = deadline => Fault::Late,
        attempt = attempt,
    )]
    async fn hangs_once(timeout: Duration, deadline: Duration) -> Result<Duration, Fault> {
        if attempt.number() == 1 { pending().await } else { Ok(attempt.elapsed()) }
    }
    assert!(hangs_once(millis(20), Duration::MAX).await.unwrap() >= millis(20));
    assert_eq!(hangs_once(Duration::MAX, millis(20)).await, Err(Fault::Late));

    let caller =
        Caller::new().on_any(constant(millis(1)).max_retries(1)).timeout(millis(5), || Fault::Slow);
    assert_eq!(caller.call_async(pending::<Result<(), _>>).await.unwrap_err().attempts(), 2);
}

async fn hedges() {
    // The timeout is 2³² ms and a little, which a JavaScript timer would take for that little.
    #[retro(hedge = 20ms, timeout = 4_294_967_297ms => Fault::Slow, attempt = attempt)]
    async fn read() -> Result<Duration, Fault> {
        if attempt.is_hedge() { Ok(attempt.elapsed()) } else { pending().await }
    }
    assert!(read().await.unwrap() >= millis(20));
}

async fn breakers_and_scopes() {
    #[retro(on = Fault::Busy => constant(20ms), breaker = breaker => Fault::Down)]
    async fn busy(breaker: &Breaker, attempts: &AtomicU32) -> Result<(), Fault> {
        attempts.fetch_add(1, Relaxed);
        Err(Fault::Busy)
    }
    let (breaker, attempts) = (Breaker::new(1, 1, millis(10)), AtomicU32::new(0));
    let scope = Scope::new().max_retries(2).max_duration(Duration::from_secs(3_600));
    assert_eq!(scope.run(busy(&breaker, &attempts)).await, Err(Fault::Busy));
    assert_eq!(attempts.into_inner(), 3);
}

#[cfg(test)]
mod tests {
    #[test]
    fn on_pollster() {
        pollster::block_on(super::check_all());
    }

    #[test]
    fn spawned_on_smol() {
        smol::block_on(smol::spawn(super::check_all()));
    }
}
