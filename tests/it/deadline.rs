//! The `deadline` option. `drivers` has it beside every other.

use std::future::pending;
use std::time::Duration;

use retro::{Caller, Reason, TimedOut, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};

#[tokio::test(start_paused = true)]
async fn it_drops_the_attempt_with_its_own_error() {
    #[retro(on = ErrNoRows => constant(1s), timeout = 2s => ErrNoRows, deadline = 7s => Corrupt)]
    async fn hang(script: &Script) -> Result<usize, DbError> {
        script.attempt()?;
        pending().await
    }
    let script = Script::failing([]);
    assert_eq!(hang(&script).await, Err(Corrupt));
    assert_eq!((script.times(), script.elapsed()), (vec![0, 3000, 6000], secs(7)));
}

#[tokio::test(start_paused = true)]
async fn it_needs_no_rule_and_takes_any_time() {
    #[retro(deadline = limit)]
    async fn slow(limit: Option<Duration>) -> Result<(), DbError> {
        tokio::time::sleep(secs(600)).await;
        Ok(())
    }
    assert_eq!(slow(Some(Duration::ZERO)).await, Err(Slow(TimedOut)));
    assert_eq!(slow(Some(secs(2))).await, Err(Slow(TimedOut)));
    assert_eq!(slow(Some(Duration::MAX)).await, Ok(()));
    assert_eq!(slow(None).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn own_and_shared_limits_mix() {
    #[retro(caller = caller, timeout = 2s => ErrNoRows)]
    async fn own_timeout(caller: &Caller<DbError>) -> Result<(), DbError> {
        pending().await
    }
    #[retro(caller = caller, deadline = 5s => BadConn)]
    async fn own_deadline(caller: &Caller<DbError>) -> Result<(), DbError> {
        pending().await
    }
    let caller = retro::caller!(
        error = DbError, on = ErrNoRows => constant(0s), timeout = 1s => ErrNoRows, deadline = 3s => Corrupt
    );
    assert_eq!(own_timeout(&caller).await, Err(Corrupt));
    assert_eq!(own_deadline(&caller).await, Err(BadConn));
    let failure = caller.call_async(pending::<Result<(), _>>).await.unwrap_err();
    assert_eq!((failure.reason(), failure.attempts()), (Reason::MaxDuration, 3));
}
