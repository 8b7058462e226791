//! Cancellation by token, and by dropping the future.

use std::future::Future;
use std::io;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use retro::{Caller, CancellationToken, Cancelled, Reason, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};
use tokio::time::sleep;

pub fn cancelled_after(time: Duration) -> CancellationToken {
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        sleep(time).await;
        trigger.cancel();
    });
    token
}

#[retro(on = BadConn => constant(10s), cancel = token, on_retry = |_| *hooks += 1)]
async fn slow(
    script: &Script,
    token: CancellationToken,
    hooks: &mut u32,
) -> Result<usize, DbError> {
    sleep(secs(2)).await;
    script.attempt()
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_token_prevents_the_first_attempt() {
    let (script, token) = (Script::failing([]), CancellationToken::new());
    token.cancel();
    assert_eq!(slow(&script, token, &mut 0).await, Err(Stopped(Cancelled)));
    assert_eq!(script.attempts(), 0);
}

#[tokio::test(start_paused = true)]
async fn cancelling_ends_a_wait_at_once() {
    let script = Script::cycling([BadConn]);
    assert_eq!(slow(&script, cancelled_after(secs(5)), &mut 0).await, Err(Stopped(Cancelled)));
    assert_eq!((script.attempts(), script.elapsed()), (1, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_running_attempt_finishes_and_no_hook_follows_it() {
    let cases =
        [(None, Ok(1)), (Some(Corrupt), Err(Corrupt)), (Some(BadConn), Err(Stopped(Cancelled)))];
    for (error, expected) in cases {
        let (script, mut hooks) = (Script::failing(error), 0);
        assert_eq!(slow(&script, cancelled_after(secs(1)), &mut hooks).await, expected);
        assert_eq!((script.elapsed(), hooks), (secs(2), 0));
    }
}

#[test]
fn cancelling_ends_a_blocking_wait_with_no_runtime() {
    #[retro(
        on = _ => constant(Duration::MAX),
        cancel = token,
        on_retry = |_| waiting.send(()).unwrap(),
    )]
    fn attribute(token: &CancellationToken, waiting: &mpsc::Sender<()>) -> io::Result<()> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
    let token = CancellationToken::new();
    let (waiting, both_wait) = mpsc::channel();
    let hook = waiting.clone();
    let caller =
        Caller::new().on_any(constant(Duration::MAX)).on_retry(move |_| hook.send(()).unwrap());
    std::thread::scope(|scope| {
        let first = scope.spawn(|| attribute(&token, &waiting).unwrap_err());
        let second =
            scope.spawn(|| caller.cancel_on(&token).call(|| Err::<(), _>(BadConn)).unwrap_err());
        assert_eq!(both_wait.iter().take(2).count(), 2);
        // Most likely both threads are asleep after this, and the outcome is the same if not.
        std::thread::sleep(Duration::from_millis(20));
        token.cancel();
        assert!(first.join().unwrap().get_ref().unwrap().is::<Cancelled>());
        let failure = second.join().unwrap();
        assert_eq!(
            (failure.reason(), failure.attempts(), failure.last()),
            (Reason::Cancelled, 1, Some(&BadConn))
        );
    });
}

#[test]
fn an_uncancelled_blocking_wait_runs_out() {
    #[retro(on = _ => constant(1ms), cancel = &token => Corrupt)]
    fn run(script: &Script, token: CancellationToken) -> Result<usize, DbError> {
        script.attempt()
    }
    assert_eq!(run(&Script::failing([BadConn]), CancellationToken::new()), Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_keeps_the_last_error() {
    let (script, token) = (Script::failing([ErrNoRows, BadConn]), cancelled_after(secs(15)));
    let caller = Caller::new().on_any(constant(secs(10)));
    let failure =
        caller.cancel_on(&token).call_async(|| async { script.attempt() }).await.unwrap_err();
    assert_eq!(
        (failure.reason(), failure.attempts(), failure.last()),
        (Reason::Cancelled, 2, Some(&BadConn))
    );
    assert_eq!(script.elapsed(), secs(15));
}

#[tokio::test(start_paused = true)]
async fn the_error_can_be_named_and_the_attempt_sees_the_token() {
    struct Poller(CancellationToken, u32);
    impl Poller {
        #[retro(on = Ok(None) => constant(1s), cancel = self.0 => "stopped", attempt = attempt)]
        async fn poll(&mut self) -> Result<Option<u8>, &'static str> {
            while !attempt.should_stop() {
                self.1 += 1;
                sleep(secs(2)).await;
            }
            Ok(None)
        }
    }
    let mut poller = Poller(cancelled_after(secs(5)), 0);
    assert_eq!(poller.poll().await, Err("stopped"));
    assert_eq!(poller.1, 3);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_at_any_await_leaks_nothing_and_starts_nothing() {
    #[retro(
        on = _ => custom(|| {
            let held = Arc::clone(alive);
            (0..3).map(move |n| { let _ = &held; secs(n) })
        }),
        timeout = 1m => Arc::clone(alive),
        cancel = token,
        attempt = _attempt,
        on_retry = async |_| sleep(1s).await,
        on_give_up = async |failure| { sleep(1s).await; Err(failure.into_last().unwrap()) },
    )]
    async fn run(
        script: &Script,
        alive: &Arc<()>,
        token: &CancellationToken,
    ) -> Result<(), Arc<()>> {
        let held = Arc::clone(alive);
        let _ = script.attempt();
        sleep(secs(1)).await;
        Err(held)
    }

    for allowed_polls in 1.. {
        let (script, alive, token) = (Script::failing([]), Arc::new(()), CancellationToken::new());
        let mut call = Box::pin(run(&script, &alive, &token));
        let mut polls = 0;
        let is_finished = std::future::poll_fn(|context| {
            polls += 1;
            match call.as_mut().poll(context) {
                Poll::Pending if polls < allowed_polls => Poll::Pending,
                poll => Poll::Ready(poll.is_ready()),
            }
        })
        .await;
        drop(call);
        let attempts = script.attempts();
        sleep(secs(3600)).await;
        assert_eq!((Arc::strong_count(&alive), script.attempts()), (1, attempts));
        if is_finished {
            // Four attempts, three hooks, three waits and `on_give_up` each await once.
            assert_eq!((attempts, allowed_polls), (4, 12));
            break;
        }
    }
}
