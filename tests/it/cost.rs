//! What a success costs, as far as that is not a timing.

use std::hint::black_box;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use retro::{Breaker, Budget, Caller, CancellationToken, constant, retro};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{self:?}")]
enum Fault {
    Busy,
    Code(u8),
}

type Outcome = Result<u64, Fault>;

static BUDGET: Budget = Budget::new(10, 0.1);

async fn fetch(id: u64) -> Outcome {
    if black_box(false) { Err(Fault::Busy) } else { Ok(id) }
}

#[retro(on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3))]
async fn one_rule(id: u64) -> Outcome {
    Ok(fetch(id).await? + 1)
}

#[retro(
    on = Fault::Busy => custom(|| vec![Duration::from_secs(1)]),
    on = Fault::Code(1) => { constant(Duration::from_secs(1)) },
    on = io::ErrorKind::TimedOut => standard(),
    on = Ok(0) => constant(1s),
    max_duration = 1m,
    budget = &BUDGET,
    cancel = token => Fault::Code(0),
    attempt = attempt,
    on_retry = |_| {},
    on_give_up = |_| Ok(0),
)]
fn every_option(id: u64, token: &CancellationToken) -> Outcome {
    black_box(Ok(id + attempt.number()))
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("a first success waited"),
    }
}

fn allocations(call: impl FnOnce()) -> u64 {
    allocation_counter::measure(call).count_total
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations(|| drop(black_box(Box::new(1)))), 1);
}

#[test]
fn a_success_under_the_attribute_allocates_nothing() {
    let token = CancellationToken::new();
    assert_eq!(allocations(|| assert_eq!(ready(one_rule(1)), Ok(2))), 0);
    assert_eq!(allocations(|| assert_eq!(every_option(1, &token), Ok(2))), 0);
}

#[test]
fn an_attempt_that_is_ready_allocates_nothing_and_starts_no_timer() {
    static BREAKER: Breaker = Breaker::new(5, 10, Duration::from_secs(30));
    #[retro(hedge = 10ms, deadline = 1s => Fault::Busy, breaker = &BREAKER => Fault::Busy)]
    async fn hedged(id: u64) -> Outcome {
        fetch(id).await
    }
    #[retro(deadline = 1s => Fault::Busy)]
    async fn limited(id: u64) -> Outcome {
        fetch(id).await
    }
    // tokio's timer would panic here, where there is none.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    let calls = || assert_eq!((ready(hedged(1)), ready(limited(2))), (Ok(1), Ok(2)));
    assert_eq!(retro::Scope::new().max_retries(1).run_blocking(|| allocations(calls)), 0);
}

#[test]
fn a_success_under_a_caller_with_eight_rules_allocates_nothing() {
    let second = Duration::from_secs(1);
    let add_rule =
        |caller: Caller<Fault>, code| caller.on_error(Fault::Code(code), constant(second));
    let caller = (0..8).fold(Caller::new().max_duration(second), add_rule);
    assert_eq!(allocations(|| assert_eq!(caller.call(|| Ok(1)).unwrap(), 1)), 0);
    assert_eq!(allocations(|| assert_eq!(ready(caller.call_async(|| fetch(1))).unwrap(), 1)), 0);
}

#[test]
fn the_future_is_a_few_words_larger_than_its_body() {
    let body = async |id| Ok::<_, Fault>(fetch(id).await? + 1);
    let (retried, bare) = (size_of_val(&one_rule(1)), size_of_val(&body(1)));
    assert!(retried <= bare + 32, "{retried} bytes, around a body of {bare}");
    // tokio-retry's future for this function, the smallest of the peers'.
    assert!(retried < 152, "{retried} bytes");
}
