//! What a policy does, attempt by attempt.

use std::cell::Cell;
use std::time::Duration;

use retro::retro;
#[cfg(feature = "test-util")]
use retro::test::VirtualClock;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};

struct Repo(Script);

impl Repo {
    #[retro(
        on = ErrNoRows => constant(1s).max_retries(3),
        on = BadConn => exponential(2, 10ms).cap(1s),
        max_duration = 5s,
    )]
    async fn find(&mut self) -> Result<usize, DbError> {
        self.0.attempt()
    }
}

#[tokio::test(start_paused = true)]
async fn headline_policy_retries_missing_rows_three_times() {
    let mut repo = Repo(Script::cycling([ErrNoRows]));
    assert_eq!(repo.find().await, Err(ErrNoRows));
    assert_eq!(repo.0.times(), [0, 1000, 2000, 3000]);
    assert_eq!(repo.0.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn headline_policy_begins_no_wait_that_would_reach_the_deadline() {
    let mut repo = Repo(Script::cycling([BadConn]));
    assert_eq!(repo.find().await, Err(BadConn));
    assert_eq!(repo.0.times(), [0, 10, 30, 70, 150, 310, 630, 1270, 2270, 3270, 4270]);
    assert_eq!(repo.0.elapsed(), millis(4270));
}

#[tokio::test(start_paused = true)]
async fn an_unmatched_error_returns_at_once() {
    let mut repo = Repo(Script::failing([BadConn, Corrupt]));
    assert_eq!(repo.find().await, Err(Corrupt));
    assert_eq!(repo.0.elapsed(), millis(10));
}

#[tokio::test(start_paused = true)]
async fn alternating_errors_reset_no_count() {
    let mut repo = Repo(Script::cycling([ErrNoRows, BadConn]));
    assert_eq!(repo.find().await, Err(ErrNoRows));
    assert_eq!(repo.0.times(), [0, 1000, 1010, 2010, 2030, 3030, 3070]);
}

#[tokio::test(start_paused = true)]
async fn each_call_has_its_own_counts() {
    #[retro(on = _ => constant(1s).max_retries(2))]
    async fn run(script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Script::cycling([BadConn]);
    let _ = tokio::join!(run(&script), run(&script));
    let _ = run(&script).await;
    assert_eq!(script.attempts(), 9);
}

/// The waits that a blocking function with this policy makes while it fails with these errors.
#[cfg(feature = "test-util")]
macro_rules! waits {
    ($errors:expr, $($policy:tt)*) => {{
        #[retro($($policy)*)]
        fn run(script: &Script) -> Result<usize, DbError> {
            script.attempt()
        }
        let clock = VirtualClock::start();
        run(&Script::cycling($errors)).unwrap_err();
        clock.waits()
    }};
}

#[cfg(feature = "test-util")]
#[test]
fn a_spent_rule_does_not_fall_through() {
    let waits =
        waits!([BadConn], on = BadConn => constant(1s).max_retries(1), on = _ => constant(2s));
    assert_eq!(waits, [secs(1)]);
}

#[cfg(feature = "test-util")]
#[test]
fn stop_wins_over_a_later_rule() {
    assert_eq!(waits!([BadConn, Corrupt], on = Corrupt => stop, on = _ => constant(1s)), [secs(1)]);
}

#[cfg(feature = "test-util")]
#[test]
fn max_retries_spans_all_rules() {
    let waits = waits!(
        [BadConn, ErrNoRows],
        on = BadConn => constant(1s), on = ErrNoRows => constant(2s), max_retries = 3
    );
    assert_eq!(waits, [1, 2, 1].map(secs));
    assert_eq!(waits!([BadConn], on = _ => constant(1s), max_retries = 0), []);
    assert_eq!(waits!([BadConn], on = _ => constant(1s).max_retries(0)), []);
}

#[cfg(feature = "test-util")]
#[test]
fn a_wait_that_ends_exactly_at_the_deadline_is_not_begun() {
    assert_eq!(waits!([BadConn], on = _ => constant(5s), max_duration = 15s), [secs(5); 2]);
}

#[cfg(feature = "test-util")]
#[test]
fn every_generator_expands() {
    assert_eq!(waits!([BadConn], on = _ => linear(1s), max_retries = 3), [0, 1, 2].map(secs));
    assert_eq!(waits!([BadConn], on = _ => fibonacci(1s), max_retries = 4), [1, 1, 2, 3].map(secs));
    assert_eq!(
        waits!([BadConn], on = _ => exponential(1.5, 1s), max_retries = 3),
        [1000, 1500, 2250].map(millis)
    );
    assert_eq!(waits!([BadConn], on = _ => custom(|| [3s, 1s])), [3, 1].map(secs));
    assert_eq!(
        waits!([BadConn], on = _ => { retro::linear(2s) }.cap(3s).max_retries(3)),
        [0, 2, 3].map(secs)
    );

    let seeded = |strategy: retro::BackoffStrategy| {
        let _clock = VirtualClock::start();
        strategy.delays().take(20).collect::<Vec<_>>()
    };
    let second = retro::constant(secs(1));
    assert_eq!(
        waits!([BadConn], on = _ => random(1s), max_retries = 20),
        seeded(retro::random(secs(1)))
    );
    assert_eq!(
        waits!([BadConn], on = _ => standard(), max_retries = 20),
        seeded(retro::standard())
    );
    assert_eq!(
        waits!([BadConn], on = _ => constant(1s).jitter(5ms), max_retries = 20),
        seeded(second.clone().jitter(millis(5)))
    );
    assert_eq!(
        waits!([BadConn], on = _ => constant(1s).equal_jitter(), max_retries = 20),
        seeded(second.clone().equal_jitter())
    );
    assert_eq!(
        waits!([BadConn], on = _ => constant(1s).full_jitter(), max_retries = 20),
        seeded(second.full_jitter())
    );
}

#[cfg(feature = "test-util")]
#[test]
fn duration_literals_have_their_values() {
    let waits = waits!([BadConn],
        on = _ => custom(|| [500ns, 250us, 1_000ms, 1.5s, 2m, 1h30m, 1d, 2 * 3s]));
    let expected = [Duration::from_nanos(500), Duration::from_micros(250), secs(1), millis(1500)];
    assert_eq!(waits, [expected, [120, 5400, 86_400, 6].map(secs)].concat());
}

#[cfg(feature = "test-util")]
#[test]
fn a_hint_is_the_wait_exactly_and_spends_a_retry() {
    let hints = [30, 0, 20].map(|wait| Busy { wait: secs(wait) });
    let waits =
        waits!(hints, on = Busy { wait } => exponential(2, 1s).cap(5s).after(*wait).max_retries(3));
    assert_eq!(waits, [30, 2, 20].map(secs));
}

#[cfg(feature = "test-util")]
#[test]
fn a_hint_past_max_after_gives_up_at_once() {
    let hints = || [300, 301, 9_999_999_999].map(|wait| Busy { wait: secs(wait) });
    assert_eq!(waits!(hints(), on = Busy { wait } => constant(1s).after(*wait)), [secs(300)]);
    let waits = waits!(hints(), on = Busy { wait } => constant(1s).after(*wait).max_after(1h));
    assert_eq!(waits, [300, 301].map(secs));
}

#[tokio::test(start_paused = true)]
async fn slow_attempts_count_and_are_never_stopped() {
    #[retro(on = _ => constant(1s), max_duration = 5s)]
    async fn run(script: &Script) -> Result<usize, DbError> {
        tokio::time::sleep(secs(3)).await;
        script.attempt()
    }
    let script = Script::failing([BadConn, ErrNoRows]);
    assert_eq!(run(&script).await, Err(ErrNoRows));
    assert_eq!(script.times(), [3000, 7000]);
}

#[cfg(feature = "test-util")]
#[test]
fn limits_may_be_expressions_and_options() {
    #[retro(
        on = _ => exponential(factor, wait).max_retries(own),
        max_retries = all,
        max_duration = time,
    )]
    fn run(
        factor: f32,
        wait: Duration,
        own: Option<usize>,
        all: u8,
        time: Option<Duration>,
    ) -> Result<(), ()> {
        Err(())
    }
    let waits = |own, all, time| {
        let clock = VirtualClock::start();
        assert_eq!(run(2.0, secs(1), own, all, time), Err(()));
        clock.waits()
    };
    assert_eq!(waits(None, 3, None), [1, 2, 4].map(secs));
    assert_eq!(waits(Some(1), 3, None), [secs(1)]);
    assert_eq!(waits(None, 3, Some(secs(4))), [1, 2].map(secs));
    assert_eq!(waits(None, 3, Some(Duration::ZERO)), []);
    assert_eq!(waits(None, 255, Some(Duration::MAX)).len(), 64);
    assert_eq!(
        waits!([BadConn],
        on = _ => constant(1s).max_retries(None),
        max_retries = Some(2), max_duration = None)
        .len(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn a_computed_max_duration_is_computed_once() {
    #[retro(on = _ => constant(1s), max_duration = deadline - tokio::time::Instant::now())]
    async fn run(script: &Script, deadline: tokio::time::Instant) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Script::cycling([BadConn]);
    run(&script, tokio::time::Instant::now() + secs(5)).await.unwrap_err();
    assert_eq!(script.attempts(), 5);
}

#[cfg(feature = "test-util")]
#[test]
fn guards_and_actions_run_only_when_needed() {
    fn note<T>(log: &Cell<u32>, amount: u32, value: T) -> T {
        log.set(log.get() + amount);
        value
    }
    #[retro(
        on = BadConn if note(log, 1, true) => constant(note(log, 10, 1s)),
        on = ErrNoRows => custom(|| note(log, 100, [1s; 5])),
    )]
    fn run(script: &Script, log: &Cell<u32>) -> Result<usize, DbError> {
        script.attempt()
    }
    let _clock = VirtualClock::start();
    for (errors, expected) in [(vec![], 0), (vec![BadConn; 2], 22), (vec![ErrNoRows; 3], 100)] {
        let log = Cell::new(0);
        run(&Script::failing(errors), &log).unwrap();
        assert_eq!(log.get(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_waits_do_not_panic() {
    #[retro(on = _ => constant(wait).max_retries(1), timeout = wait)]
    async fn run(script: &Script, wait: Duration) -> Result<usize, DbError> {
        script.attempt()
    }
    let near_the_end_of_time = (0..4).map(|back| secs(i64::MAX as u64 - back * 1_000_000));
    for wait in near_the_end_of_time.chain([Duration::MAX]) {
        assert_eq!(run(&Script::failing([BadConn]), wait).await, Ok(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_zero_wait_takes_no_time_but_lets_other_tasks_run() {
    #[retro(on = _ => constant(0s).max_retries(1000))]
    async fn until_done(task: &tokio::task::JoinHandle<()>) -> Result<(), ()> {
        if task.is_finished() { Ok(()) } else { Err(()) }
    }
    let start = tokio::time::Instant::now();
    assert_eq!(until_done(&tokio::spawn(async {})).await, Ok(()));
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[test]
fn the_millionth_retry_is_counted() {
    #[retro(on = _ => fibonacci(1s).cap(0s).max_retries(1_000_000))]
    fn run(attempts: &mut u64) -> Result<(), ()> {
        *attempts += 1;
        Err(())
    }
    let mut attempts = 0;
    assert_eq!(run(&mut attempts), Err(()));
    assert_eq!(attempts, 1_000_001);
}

#[tokio::test(start_paused = true)]
async fn a_blocking_deadline_ignores_a_paused_runtime() {
    #[retro(on = _ => constant(2ms), max_duration = 10ms)]
    fn run(script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Script::cycling([BadConn]);
    assert_eq!(run(&script), Err(BadConn));
    assert!(script.attempts() <= 5);
}

#[test]
fn a_panic_is_not_retried() {
    #[retro(on = _ => constant(0s).max_retries(3))]
    fn run(script: &Script) -> Result<usize, DbError> {
        panic!("{:?}", script.attempt())
    }
    let script = Script::failing([]);
    std::panic::catch_unwind(|| run(&script)).unwrap_err();
    assert_eq!(script.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_attempt_variable_reaches_the_body_guards_and_actions() {
    #[retro(
        on = _ if attempt.number() < 9 => constant(1s * attempt.number() as u32),
        max_duration = 5s,
        attempt = attempt,
    )]
    async fn run(seen: &mut Vec<(u64, Duration, Option<Duration>, bool)>) -> Result<(), ()> {
        tokio::time::sleep(secs(1)).await;
        seen.push((
            attempt.number(),
            attempt.elapsed(),
            attempt.remaining(),
            attempt.should_stop(),
        ));
        Err(())
    }
    let mut seen = Vec::new();
    assert_eq!(run(&mut seen).await, Err(()));
    assert_eq!(seen, [(1, secs(1), Some(secs(4)), false), (2, secs(3), Some(secs(2)), false)]);

    #[retro(on = _ => constant(1s), max_duration = limit, attempt = attempt)]
    async fn overrun(limit: Option<Duration>) -> Result<(Option<Duration>, bool), ()> {
        tokio::time::sleep(secs(9)).await;
        Ok((attempt.remaining(), attempt.should_stop()))
    }
    assert_eq!(overrun(Some(secs(5))).await, Ok((Some(Duration::ZERO), true)));
    assert_eq!(overrun(None).await, Ok((None, false)));
}

#[tokio::test(start_paused = true)]
async fn zero_waits_reach_max_duration_under_paused_time() {
    #[retro(on = _ => constant(0s), max_duration = 5s, max_retries = 100_000)]
    async fn spin(script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Script::cycling([BadConn]);
    assert_eq!((spin(&script).await, script.elapsed()), (Err(BadConn), secs(5)));
}
