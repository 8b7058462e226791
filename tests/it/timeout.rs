//! The `timeout` option, alone and with the options that it touches.

use std::future::pending;
use std::io;
use std::time::Duration;

use retro::{CancellationToken, Cancelled, TimedOut, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};
use tokio::time::{Instant, sleep};

use crate::cancel::cancelled_after;

#[tokio::test(start_paused = true)]
async fn a_timeout_meets_the_rules_like_any_error() {
    #[retro(on = Slow => constant(1s).max_retries(2), timeout = 2s)]
    async fn hang(script: &Script) -> Result<usize, DbError> {
        script.attempt()?;
        pending().await
    }
    let script = Script::failing([]);
    assert_eq!(hang(&script).await, Err(Slow(TimedOut)));
    assert_eq!((script.times(), script.elapsed()), (vec![0, 3000, 6000], secs(8)));
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_rule_matches_whatever_the_timeout_became() {
    #[derive(Debug, PartialEq)]
    enum Bare {
        Late,
    }
    #[retro(on = retro::TimedOut => constant(0s).max_retries(2), timeout = 1s => Bare::Late)]
    async fn named(hangs: bool) -> Result<(), Bare> {
        if hangs {
            pending().await
        } else {
            sleep(secs(1) / 2).await
        }
        Err(Bare::Late)
    }
    for (hangs, time) in [(true, secs(3)), (false, secs(1) / 2)] {
        let start = Instant::now();
        assert_eq!((named(hangs).await, start.elapsed()), (Err(Bare::Late), time));
    }
}

#[tokio::test(start_paused = true)]
async fn io_and_sqlx_errors_carry_the_timeout() {
    #[retro(on = io::ErrorKind::TimedOut => constant(0s).max_retries(1), timeout = 1s)]
    async fn read() -> io::Result<()> {
        pending().await
    }
    #[retro(
        on = e: sqlx::Error if retro::sqlx::is_transient(e) => constant(0s).max_retries(1),
        timeout = 1s,
    )]
    async fn query() -> sqlx::Result<()> {
        pending().await
    }
    let start = Instant::now();
    assert!(read().await.unwrap_err().get_ref().unwrap().is::<TimedOut>());
    assert!(!retro::sqlx::is_safe_to_retry(&query().await.unwrap_err()));
    assert_eq!(start.elapsed(), secs(4));
    assert!(!retro::sqlx::is_transient(&Cancelled.into()));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_may_be_absent_or_follow_the_deadline() {
    #[retro(
        on = _ => constant(1s),
        timeout = attempt.remaining(),
        max_duration = limit,
        attempt = attempt,
    )]
    async fn long(limit: Option<Duration>) -> Result<(), DbError> {
        sleep(secs(3600)).await;
        Ok(())
    }
    let start = Instant::now();
    assert_eq!((long(Some(secs(5))).await, start.elapsed()), (Err(Slow(TimedOut)), secs(5)));
    assert_eq!(long(None).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn cancelling_leaves_a_hung_attempt_to_its_timeout_then_retries_no_more() {
    #[retro(on = _ => constant(1s), timeout = 4s, cancel = token)]
    async fn hang(token: &CancellationToken) -> Result<(), DbError> {
        pending().await
    }
    let start = Instant::now();
    assert_eq!(hang(&cancelled_after(secs(6))).await, Err(Stopped(Cancelled)));
    assert_eq!(start.elapsed(), secs(9));
}
