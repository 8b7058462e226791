//! `Caller::stream`. `drivers` compares it with every other driver.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::stream::{self, BoxStream, FusedStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use retro::{Breaker, BreakerState, Caller, Reason, caller};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};
use tokio::time::{Instant, sleep, timeout};

fn after(number: &u64) -> u64 {
    number + 1
}

/// Counts from `next`, with a second before each number.
fn ticking(next: u64) -> impl Stream<Item = Result<u64, DbError>> {
    stream::iter(next..).then(|number| async move {
        sleep(secs(1)).await;
        Ok(number)
    })
}

#[tokio::test(start_paused = true)]
async fn wherever_it_is_cut_each_item_comes_once_and_in_order() {
    let caller = caller!(error = DbError, on = _ => constant(1s).max_retries(40), timeout = 5s);
    for seed in 0..50 {
        let mut rng = Rng::seed_from_u64(seed);
        let open = move |next: u64| {
            let (fault, until) = (rng.random_range(0..4), (next + rng.random_range(0..6)).min(100));
            async move {
                let end: BoxStream<'_, _> = match fault {
                    0 => return Err(BadConn),
                    1 => return std::future::pending().await,
                    _ if until == 100 => stream::empty().boxed(),
                    2 => stream::pending().boxed(),
                    // What follows an error must never be read.
                    _ => stream::iter([Err(BadConn), Ok(999)]).boxed(),
                };
                Ok(stream::iter(next..until).map(Ok).chain(end))
            }
        };
        let numbers = tokio::spawn(caller.stream(0, open, after).try_collect::<Vec<_>>());
        assert_eq!(numbers.await.unwrap(), Ok((0..100).collect()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_gets_nowhere_keeps_to_its_backoff_and_gives_up_once() {
    let caller = caller!(error = DbError, on = _ => exponential(2, 1s).max_retries(3));
    let script = Script::cycling([BadConn]);
    // A heartbeat leaves the cursor as it was.
    let open = async |()| Ok(stream::iter([Ok(0), script.attempt()]));
    let mut items = caller.stream((), open, |_: &usize| ());
    let seen: Vec<_> =
        items.by_ref().map_err(|failure| (failure.reason(), failure.attempts())).collect().await;
    assert_eq!(seen, [Ok(0), Ok(0), Ok(0), Ok(0), Err((Reason::MaxRetries, 4))]);
    assert_eq!(script.times(), [0, 1_000, 3_000, 7_000]);
    assert!(items.is_terminated() && items.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_connection_is_gone_during_a_wait_and_once_the_stream_is_dropped() {
    let caller = caller!(error = DbError, on = _ => constant(10s));
    for (millis_in, is_connected) in [(500, true), (1_500, true), (5_000, false)] {
        let connection = Arc::new(());
        let open = |next| {
            let held = Arc::clone(&connection);
            async move {
                sleep(secs(1)).await;
                let items = ticking(next).take(2).chain(stream::iter([Err(BadConn)]));
                Ok(items.inspect(move |_| _ = Arc::strong_count(&held)))
            }
        };
        let mut numbers = caller.stream(0, open, after);
        timeout(millis(millis_in), numbers.by_ref().count()).await.unwrap_err();
        assert_eq!(Arc::strong_count(&connection) > 1, is_connected);
        drop(numbers);
        assert_eq!(Arc::strong_count(&connection), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_leaves_out_the_consumers_time_and_a_deadline_does_not() {
    let (caller, start) = (caller!(error = DbError, timeout = 2s, deadline = 25s), Instant::now());
    let mut numbers = caller.stream(0, async |next| Ok(ticking(next)), after);
    for number in 0..3 {
        assert_eq!(numbers.next().await, Some(Ok(number)));
        sleep(secs(10)).await;
    }
    assert_eq!(numbers.next().await.unwrap().unwrap_err().reason(), Reason::MaxDuration);
    assert_eq!(start.elapsed(), secs(33));

    let always_ready = caller.stream(0, async |_| Ok(stream::repeat(Ok(0))), after);
    assert_eq!(always_ready.then(|_| sleep(secs(10))).count().await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_probe_closes_its_breaker_with_its_first_item() {
    let breaker = Arc::new(Breaker::new(1, 1, secs(30)));
    let caller = Caller::new().breaker(Arc::clone(&breaker), DbError::from);
    caller.call(|| Err::<(), _>(BadConn)).unwrap_err();
    let subscribe = || caller.stream(0, async |next| Ok(ticking(next)), after);
    assert_eq!(subscribe().next().await.unwrap().unwrap_err().reason(), Reason::BreakerOpen);
    sleep(secs(30)).await;
    let mut numbers = subscribe();
    assert_eq!((numbers.next().await, breaker.state()), (Some(Ok(0)), BreakerState::Closed));
}

#[tokio::test]
async fn an_item_allocates_nothing_also_if_it_is_waited_for_under_a_timeout() {
    let mut polls = 0;
    let every_other_poll = stream::poll_fn(move |_| {
        polls += 1;
        if polls % 2 == 0 { Poll::Ready(Some(Ok(polls))) } else { Poll::Pending }
    });
    let (caller, mut source) = (caller!(error = DbError, timeout = 1h), Some(every_other_poll));
    let mut numbers = caller.stream(0, |_| std::future::ready(source.take().ok_or(BadConn)), after);
    let mut read = |polls| {
        let poll = |_: &u32| {
            Pin::new(&mut numbers).poll_next(&mut Context::from_waker(Waker::noop())).is_ready()
        };
        assert_eq!((0..polls).filter(poll).count(), polls as usize / 2);
    };
    read(2);
    assert_eq!(allocation_counter::measure(|| read(1_000)).count_total, 0);
}
