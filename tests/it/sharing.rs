//! One policy behind many functions. `drivers` compares the ways; these are the edges.

use std::future::pending;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex, RwLock};

use retro::{Caller, Reason, TimedOut, constant, custom, linear, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};
use tokio::time::{Instant, sleep};

/// It is no `Error`, and cannot hold a `TimedOut`.
#[derive(Debug, PartialEq)]
enum App {
    Slow,
    Expired,
}

static PRICING: LazyLock<Caller<App, u16>> = LazyLock::new(|| {
    retro::caller!(
        error = App, output = u16, name = "pricing",
        on = Ok(status) if *status >= 500 => constant(1s).after(secs(u64::from(*status) - 500)),
        on = retro::TimedOut => constant(0s).max_retries(3),
        timeout = 2s => App::Slow, max_retries = 5,
    )
});

/// A call's result, and the seconds that it took.
async fn timed<T>(call: impl Future<Output = T>) -> (T, u64) {
    let start = Instant::now();
    (call.await, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_stored_rule_meets_a_stored_timeout_and_one_of_the_functions_own() {
    #[retro(caller = &PRICING)]
    async fn stored() -> Result<u16, App> {
        pending().await
    }
    #[retro(caller = &PRICING, timeout = 1s => App::Expired)]
    async fn own() -> Result<u16, App> {
        pending().await
    }
    #[retro(caller = &PRICING, timeout = None)]
    async fn lifted() -> Result<u16, App> {
        sleep(secs(60)).await;
        Ok(200)
    }
    assert_eq!(timed(stored()).await, (Err(App::Slow), 8));
    assert_eq!(timed(own()).await, (Err(App::Expired), 4));
    assert_eq!(timed(lifted()).await, (Ok(200), 60));
}

#[tokio::test(start_paused = true)]
async fn on_error_matches_a_timeout_whatever_it_became() {
    let caller = Caller::new()
        .on_error(TimedOut, constant(secs(0)).max_retries(2))
        .timeout(secs(1), || BadConn);
    let (result, seconds) = timed(caller.call_async(pending::<Result<(), _>>)).await;
    assert_eq!((result.unwrap_err().into_last(), seconds), (Some(BadConn), 3));
    let failure = caller.call_async(|| async { Err::<(), _>(BadConn) }).await.unwrap_err();
    assert_eq!(failure.reason(), Reason::NotRetriable);
}

#[tokio::test]
async fn a_stored_timeout_ends_an_attempt_that_is_always_busy() {
    let caller = Caller::new().timeout(millis(5), || BadConn);
    let busy = async || -> Result<(), DbError> {
        loop {
            tokio::task::consume_budget().await;
        }
    };
    assert_eq!(caller.call_async(busy).await.unwrap_err().into_last(), Some(BadConn));
}

#[test]
fn a_blocking_call_ignores_a_stored_timeout() {
    let caller = Caller::new().timeout(secs(0), || BadConn);
    assert_eq!(caller.call(|| Ok(7)), Ok(7));
}

#[tokio::test(start_paused = true)]
async fn own_rules_come_first_and_own_limits_replace_shared_ones() {
    #[retro(caller = &PRICING, on = Ok(501) => stop, on = Ok(502) => constant(10s), max_retries = 2)]
    async fn price(status: u16) -> Result<u16, App> {
        Ok(status)
    }
    assert_eq!(timed(price(501)).await, (Ok(501), 0));
    assert_eq!(timed(price(502)).await, (Ok(502), 20));
    assert_eq!(timed(price(503)).await, (Ok(503), 6));
    assert_eq!(timed(PRICING.call_async(async || Ok(503))).await, (Ok(503), 15));
}

#[tokio::test(start_paused = true)]
async fn an_async_hook_holds_no_success_unless_a_rule_can_retry_one() {
    #[retro(caller = caller, on_retry = async |_| sleep(1s).await)]
    async fn run(caller: Caller<DbError>, script: Script) -> Result<Rc<usize>, DbError> {
        script.attempt().map(Rc::new)
    }
    let call = run(Caller::new().on_any(constant(secs(1))), Script::failing([BadConn]));
    assert_eq!(tokio::spawn(async { *call.await.unwrap() }).await.unwrap(), 2);
}

/// Fails with these errors in turn, and swaps its policy after the second retry.
async fn reloaded(
    before: Caller<DbError>,
    after: Caller<DbError>,
    errors: &[DbError],
) -> Vec<u128> {
    #[retro(
        caller = policy.read().unwrap(),
        on_retry = |retry| if retry.attempt() == 2 { *policy.write().unwrap() = after.clone() },
    )]
    async fn run(
        policy: RwLock<Caller<DbError>>,
        after: Caller<DbError>,
        script: Arc<Script>,
    ) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Arc::new(Script::cycling(errors.to_vec()));
    tokio::spawn(run(RwLock::new(before), after, Arc::clone(&script))).await.unwrap().unwrap_err();
    script.times().iter().map(|time| time / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn after_a_reload_a_rule_keeps_its_count_under_its_text_or_position() {
    let before = retro::caller!(error = DbError, on = BadConn => linear(1s));
    let reordered = retro::caller!(
        error = DbError, on = Corrupt => stop, on = BadConn => linear(10s).max_retries(3),
    );
    let reworded = retro::caller!(error = DbError, on = _ => linear(10s), max_retries = 4);
    assert_eq!(reloaded(before.clone(), reordered, &[BadConn]).await, [0, 0, 1, 21]);
    assert_eq!(reloaded(before, reworded, &[BadConn]).await, [0, 0, 1, 1, 11]);

    let built = |step| Caller::new().on_error(BadConn, linear(secs(step)).max_retries(3));
    assert_eq!(reloaded(built(1), built(10), &[BadConn]).await, [0, 0, 1, 21]);
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_that_a_reload_brings_counts_the_time_so_far() {
    let before = Caller::new().on_any(constant(secs(2)));
    let after = before.clone().max_duration(secs(7));
    assert_eq!(reloaded(before, after, &[BadConn]).await, [0, 2, 4, 6]);
}

#[tokio::test(start_paused = true)]
async fn retries_is_sync_and_can_start_over() {
    fn sync<T: Sync>(value: T) -> T {
        value
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let hooked = Arc::clone(&seen);
    let caller = Caller::new()
        .on_error(BadConn, custom(|| [1, 2].map(secs)))
        .max_duration(secs(5))
        .on_retry(move |retry| hooked.lock().unwrap().push(retry.attempt()));
    let mut retries = sync(caller.start());
    assert_eq!(retries.next(&Corrupt), Err(Reason::NotRetriable));
    assert_eq!(retries.next(&BadConn), Ok(secs(1)));
    sleep(secs(60)).await;
    retries.reset();
    assert_eq!([(); 2].map(|()| retries.next(&BadConn)), [Ok(secs(1)), Ok(secs(2))]);
    assert_eq!(*seen.lock().unwrap(), [2, 1, 2]);
}

#[cfg(feature = "tracing")]
#[test]
fn events_name_the_function_or_else_the_caller() {
    #[retro(caller = &PRICING)]
    fn price() -> Result<u16, App> {
        Err(App::Expired)
    }
    let events = retro_tests::events::Events::record();
    price().unwrap_err();
    PRICING.call(|| Err(App::Expired)).unwrap_err();
    Caller::new().name(String::from("built")).call(|| Err::<(), _>(())).unwrap_err();
    assert_eq!(events.take(&["function"]), ["price", "pricing", "built"]);
}
