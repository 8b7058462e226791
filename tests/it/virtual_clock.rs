//! `retro::test`, as a user's own tests would use it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use retro::test::VirtualClock;
use retro::{CancellationToken, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};

static NEVER: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

#[retro(on = _ => constant(wait), max_duration = limit, cancel = NEVER)]
fn fail(wait: Duration, limit: Duration) -> Result<(), DbError> {
    Err(BadConn)
}

#[test]
fn hours_pass_at_once_and_the_deadline_follows() {
    let clock = VirtualClock::start();
    assert_eq!(fail(secs(3600), secs(4 * 3600)), Err(BadConn));
    assert_eq!(clock.waits(), [secs(3600); 3]);
}

#[test]
fn other_threads_and_later_code_still_really_wait() {
    let really_waits = || {
        #[retro(on = _ => constant(5ms).max_retries(1))]
        fn run() -> Result<(), ()> {
            Err(())
        }
        let start = Instant::now();
        run().is_err() && start.elapsed() >= millis(5)
    };
    let clock = VirtualClock::start();
    assert!(std::thread::spawn(really_waits).join().unwrap());
    assert_eq!(clock.waits(), []);
    drop(clock);
    assert!(really_waits());
}

#[test]
fn advancing_plays_a_slow_attempt() {
    #[retro(on = _ => constant(1s), max_duration = 10s, attempt = attempt)]
    fn run(clock: &VirtualClock) -> Result<(), Duration> {
        clock.advance(secs(3));
        Err(attempt.elapsed())
    }
    assert_eq!(run(&VirtualClock::start()), Err(secs(11)));
}

#[test]
fn zero_waits_still_reach_a_deadline() {
    let clock = VirtualClock::start();
    assert_eq!(fail(Duration::ZERO, secs(1)), Err(BadConn));
    assert_eq!(clock.waits().len(), 2000);
}

#[test]
fn a_newer_clock_sets_an_older_one_aside() {
    let outer = VirtualClock::start();
    let inner = VirtualClock::start();
    fail(secs(2), secs(3)).unwrap_err();
    assert_eq!(inner.waits(), [secs(2)]);
    drop(inner);
    fail(secs(4), secs(5)).unwrap_err();
    assert_eq!(outer.waits(), [secs(4)]);
}

#[tokio::test(start_paused = true)]
async fn async_waits_are_listed_and_counted_once() {
    #[retro(on = _ => linear(1s), max_duration = 7s)]
    async fn run(script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let clock = VirtualClock::start();
    run(&Script::cycling([BadConn])).await.unwrap_err();
    assert_eq!(clock.waits(), [0, 1, 2, 3].map(secs));
}
