//! `Caller`, `caller!` and the `caller` option.

use std::error::Error as _;
use std::sync::{Arc, Barrier, LazyLock, Mutex};
use std::time::Duration;

#[cfg(feature = "test-util")]
use retro::test::VirtualClock;
use retro::{Caller, CancellationToken, Reason, constant, custom, exponential, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};

static HEADLINE: LazyLock<Caller<DbError>> = LazyLock::new(|| {
    Caller::new()
        .on(|e: &DbError| matches!(e, ErrNoRows), constant(secs(1)).max_retries(3))
        .on_error(BadConn, exponential(2, millis(10)).cap(secs(1)))
        .max_duration(secs(5))
});

/// Why the caller gave up on these errors, and the waits it made first.
#[cfg(feature = "test-util")]
fn outcome(
    caller: &Caller<DbError>,
    errors: impl IntoIterator<Item = DbError>,
) -> (Reason, Vec<Duration>) {
    let (clock, script) = (VirtualClock::start(), Script::cycling(errors));
    let failure = caller.call(|| script.attempt()).unwrap_err();
    assert_eq!(failure.attempts(), script.attempts() as u64);
    (failure.reason(), clock.waits())
}

#[tokio::test(start_paused = true)]
async fn call_async_runs_the_headline_policy() {
    let script = Arc::new(Script::cycling([BadConn]));
    let shared = Arc::clone(&script);
    let call =
        tokio::spawn(async move { HEADLINE.call_async(|| async { shared.attempt() }).await });
    let failure = call.await.unwrap().unwrap_err();
    assert_eq!((failure.reason(), failure.attempts()), (Reason::MaxDuration, 11));
    assert_eq!(script.elapsed(), millis(4270));
    assert_eq!(
        failure.to_string(),
        "gave up after 11 attempts: the next wait would reach max_duration"
    );
    assert_eq!(failure.source().unwrap().to_string(), "bad connection");
    assert_eq!(failure.last(), Some(&BadConn));
    assert_eq!(failure.into_last(), Some(BadConn));
}

#[cfg(feature = "test-util")]
#[test]
fn many_threads_share_a_caller_with_separate_counts() {
    let in_step = Barrier::new(8);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let clock = VirtualClock::start();
                let failure = HEADLINE.call(|| {
                    in_step.wait();
                    Err::<(), _>(ErrNoRows)
                });
                assert_eq!(failure.unwrap_err().attempts(), 4);
                assert_eq!(clock.waits(), [secs(1); 3]);
            });
        }
    });
}

#[cfg(feature = "test-util")]
#[test]
fn with_no_rule_it_calls_once() {
    assert_eq!(outcome(&Caller::default(), [BadConn]), (Reason::NotRetriable, vec![]));
}

#[cfg(feature = "test-util")]
#[test]
fn changing_a_clone_leaves_the_original_alone() {
    let stricter = HEADLINE.clone().max_retries(1_usize);
    assert_eq!(outcome(&stricter, [ErrNoRows]), (Reason::MaxRetries, vec![secs(1)]));
    assert_eq!(outcome(&HEADLINE, [ErrNoRows]), (Reason::MaxRetries, vec![secs(1); 3]));
}

#[cfg(feature = "test-util")]
#[test]
fn on_any_beats_every_backoff_but_no_stop() {
    let caller = retro::caller!(
        error = DbError, on = BadConn | ErrNoRows => constant(9s), on = Busy => stop,
    )
    .on_any(constant(secs(1)).max_retries(2))
    .on(|_| true, constant(secs(8)))
    .stop_on(|error| *error == Corrupt);
    assert_eq!(outcome(&caller, [BadConn]), (Reason::MaxRetries, vec![secs(1); 2]));
    assert_eq!(outcome(&caller, [Corrupt]), (Reason::NotRetriable, vec![]));
    assert_eq!(outcome(&caller, [Busy { wait: secs(1) }]), (Reason::NotRetriable, vec![]));
}

#[cfg(feature = "test-util")]
#[test]
fn on_with_carries_a_hint() {
    let caller = Caller::new().on_with(|error| match error {
        Busy { wait } => Some(constant(secs(1)).after(*wait)),
        _ => None,
    });
    let hints = [30, 9_999_999_999].map(|wait| Busy { wait: secs(wait) });
    assert_eq!(outcome(&caller, hints), (Reason::MaxAfter, vec![secs(30)]));
    assert_eq!(outcome(&caller, [Corrupt]).0, Reason::NotRetriable);
}

#[cfg(feature = "test-util")]
#[test]
fn a_custom_sequence_is_fresh_for_each_call() {
    let caller = Caller::new().on_any(custom(|| [2, 1].map(secs)));
    for _ in 0..2 {
        assert_eq!(outcome(&caller, [BadConn]), (Reason::MaxRetries, vec![secs(2), secs(1)]));
    }
}

#[cfg(feature = "test-util")]
#[test]
fn rules_added_to_a_written_caller_have_their_own_counts() {
    let caller = retro::caller!(error = DbError, on = Corrupt => stop, on = BadConn => linear(1s))
        .on_error(ErrNoRows, retro::linear(secs(10)).max_retries(2));
    assert_eq!(outcome(&caller, [BadConn, ErrNoRows]).1, [0, 0, 1, 10, 2].map(secs));
}

#[test]
fn a_zero_max_duration_or_a_cancelled_token_means_no_attempt() {
    let never = || -> Result<(), DbError> { unreachable!() };
    let failure = HEADLINE.clone().max_duration(Duration::ZERO).call(never).unwrap_err();
    assert_eq!(
        (failure.reason(), failure.attempts(), failure.last()),
        (Reason::MaxDuration, 0, None)
    );

    let token = CancellationToken::new();
    token.cancel();
    let failure = HEADLINE.cancel_on(&token).call(never).unwrap_err();
    assert_eq!(
        (failure.reason(), failure.attempts(), failure.last()),
        (Reason::Cancelled, 0, None)
    );
}

#[tokio::test(start_paused = true)]
async fn start_serves_a_loop_of_ones_own() {
    let mut retries = HEADLINE.start();
    assert_eq!(retries.next(&BadConn), Ok(millis(10)));
    assert_eq!(retries.next(&ErrNoRows), Ok(secs(1)));
    assert_eq!(retries.next(&BadConn), Ok(millis(20)));
    assert_eq!(retries.next(&Corrupt), Err(Reason::NotRetriable));
    tokio::time::sleep(secs(4)).await;
    assert_eq!(retries.next(&ErrNoRows), Err(Reason::MaxDuration));
}

#[test]
fn flatten_gives_anyhow_the_last_error_or_the_reason() {
    let caller = Caller::<anyhow::Error>::new();
    let error = caller.call(|| Err::<(), _>(BadConn.into())).unwrap_err().flatten();
    assert_eq!(error.downcast_ref(), Some(&BadConn));
    let error = caller.max_duration(Duration::ZERO).call(|| Ok(())).unwrap_err().flatten();
    assert!(error.to_string().starts_with("gave up after 0 attempts"));
}

struct Service {
    caller: Caller<DbError>,
    script: Script,
}

impl Service {
    fn new(delay: &Duration, hooks: &Arc<Mutex<Vec<u64>>>, errors: Vec<DbError>) -> Self {
        let hooks = Arc::clone(hooks);
        let caller = retro::caller!(
            error = DbError,
            on = Busy { wait } => constant(1s).after(*wait),
            on = BadConn => constant(*delay),
            max_duration = 10s,
            on_retry = move |retry| hooks.lock().unwrap().push(retry.attempt()),
        );
        Self { caller, script: Script::cycling(errors) }
    }

    #[retro(
        caller = &self.caller,
        attempt = attempt,
        on_retry = |_| seen.push(attempt.remaining()),
    )]
    async fn run(&mut self, seen: &mut Vec<Option<Duration>>) -> Result<usize, DbError> {
        self.script.attempt()
    }

    #[retro(caller = &self.caller)]
    fn run_blocking(&mut self) -> Result<usize, DbError> {
        self.script.attempt()
    }
}

#[tokio::test(start_paused = true)]
async fn the_attribute_takes_rules_limits_and_hook_from_a_stored_caller() {
    let hooks = Arc::default();
    let mut service = Service::new(&secs(3), &hooks, vec![BadConn, Busy { wait: secs(5) }]);
    let mut seen = Vec::new();
    assert_eq!(service.run(&mut seen).await, Err(BadConn));
    assert_eq!(service.script.times(), [0, 3000, 8000]);
    assert_eq!(seen, [Some(secs(10)), Some(secs(7))]);
    assert_eq!(*hooks.lock().unwrap(), [1, 2]);
}

#[cfg(feature = "test-util")]
#[test]
fn under_the_attribute_a_stored_deadline_holds_and_zero_still_makes_one_attempt() {
    let clock = VirtualClock::start();
    let mut service = Service::new(&secs(4), &Arc::default(), vec![BadConn]);
    assert_eq!(service.run_blocking(), Err(BadConn));
    service.caller = service.caller.max_duration(Duration::ZERO);
    assert_eq!(service.run_blocking(), Err(BadConn));
    assert_eq!((service.script.attempts(), clock.waits()), (4, vec![secs(4); 2]));
}

#[test]
fn a_caller_is_shareable_whatever_its_error() {
    fn shareable<T: Default + Clone + Send + Sync + std::fmt::Debug>(value: T) -> String {
        format!("{value:?}")
    }
    struct Opaque<'a>(#[expect(dead_code)] std::rc::Rc<(&'a str,)>);
    assert!(shareable(Caller::<Opaque<'_>>::new().stop_on(|_| true)).contains("rules: 1"));
}
