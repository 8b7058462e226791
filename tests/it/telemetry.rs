//! The `tracing` events, as a subscriber prints them.

use std::io::{Read, Seek};
use std::sync::Arc;

use retro::test::VirtualClock;
use retro::{Caller, CancellationToken, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};

fn log_of<T>(run: impl FnOnce() -> T) -> Vec<String> {
    let _second = retro_tests::events::second_subscriber();
    let file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().without_time().with_writer(Arc::clone(&file));
    let _clock = VirtualClock::start();
    tracing::subscriber::with_default(subscriber.finish(), run);
    let mut log = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();
    log.lines().map(|line| line.trim().to_owned()).collect()
}

#[retro(on = DbError::BadConn => constant(1s).max_retries(1))]
fn find(script: &Script) -> Result<usize, DbError> {
    script.attempt()
}

#[test]
fn each_retry_and_the_giving_up_is_an_event() {
    assert_eq!(
        log_of(|| find(&Script::cycling([BadConn]))),
        [
            r#"WARN retro: retrying module="it::telemetry" function="find" rule="DbError::BadConn" attempt=1 wait=1s error="bad connection""#,
            r#"ERROR retro: giving up module="it::telemetry" function="find" rule="DbError::BadConn" attempt=2 reason=MaxRetries error="bad connection""#,
        ]
    );
    assert_eq!(
        log_of(|| find(&Script::cycling([Corrupt]))),
        [
            r#"INFO retro: giving up module="it::telemetry" function="find" attempt=1 reason=NotRetriable error="corrupt""#
        ]
    );
}

#[test]
fn a_first_success_is_silent() {
    assert_eq!(log_of(|| find(&Script::failing([]))), [""; 0]);
}

#[test]
fn an_errors_text_is_an_escaped_field() {
    #[retro(on = _ => stop)]
    fn run() -> Result<(), &'static str> {
        Err("{attempt} %s\nERROR forged\u{1b}[2J")
    }
    let log = log_of(run);
    assert_eq!(log.len(), 1);
    assert!(log[0].ends_with(r#"error="{attempt} %s\nERROR forged\u{1b}[2J""#), "{log:?}");
}

#[test]
fn an_error_without_text_and_an_ok_have_no_error_field() {
    struct Mute;
    #[retro(on = _ => constant(1s), on = Ok(n) if *n > 0 => constant(1s), max_retries = 1)]
    fn run(fails: bool) -> Result<u8, Mute> {
        if fails { Err(Mute) } else { Ok(1) }
    }
    let log = log_of(|| (run(true).is_err(), run(false).is_ok()));
    assert!(log[0].ends_with(r#"rule="_" attempt=1 wait=1s"#), "{log:?}");
    assert!(log[2].ends_with(r#"rule="Ok(n) if *n > 0" attempt=1 wait=1s"#), "{log:?}");
}

#[test]
fn a_caller_reports_too() {
    let caller = Caller::new().on_error(BadConn, constant(secs(1)));
    let (script, token) = (Script::failing([BadConn]), CancellationToken::new());
    let log = log_of(|| {
        caller.call(|| script.attempt()).unwrap();
        token.cancel();
        caller.cancel_on(&token).call(|| script.attempt())
    });
    assert!(
        log[0].ends_with(
            r#"function="Caller" rule="on_error" attempt=1 wait=1s error="bad connection""#
        ),
        "{log:?}"
    );
    assert!(log[1].ends_with("attempt=0 reason=Cancelled"), "{log:?}");
}

#[test]
fn causes_are_a_field_of_their_own() {
    #[retro(on = _ => stop)]
    fn run() -> anyhow::Result<()> {
        Err(anyhow::anyhow!("no disk").context("no file").context("no config"))
    }
    let log = log_of(run);
    assert!(log[0].ends_with(r#"error="no config" causes="no file: no disk""#), "{log:?}");
}

#[test]
fn a_breaker_opens_at_warn_and_closes_at_info() {
    let breaker = retro::Breaker::new(1, 1, secs(1)).named("pricing");
    assert_eq!(
        log_of(|| (breaker.force_open(), breaker.reset())),
        [
            r#"WARN retro: breaker opened breaker="pricing""#,
            r#"INFO retro: breaker closed breaker="pricing""#
        ]
    );
}

#[test]
fn a_jobs_attempt_runs_in_a_span() {
    #[retro::task(on = _ => stop)]
    async fn greet() -> Result<(), DbError> {
        tracing::info!("hello");
        Ok(())
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let log = log_of(|| {
        runtime.block_on(async {
            let queue = retro::queue::Queue::open("sqlite::memory:").await.unwrap();
            let _running = retro_tests::store::start(
                retro::queue::Worker::new(&queue).register(greet::handler()),
            );
            queue.enqueue(greet::job()).await.unwrap().wait().await.unwrap();
        })
    });
    let expected = r#"INFO retro.job{task="greet" job=1 attempt=1}: it::telemetry: hello"#;
    assert!(log.iter().any(|line| line == expected), "{log:?}");
}
