//! A breaker against a simple model, over seeded interleavings of starts, results, drops and time.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use retro::{Breaker, BreakerState, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::secs;

const OPEN_FOR: u64 = 5;

#[derive(Default)]
struct Model {
    failures: usize,
    of_last: usize,
    now: u64,
    changes: u32,
    results: Vec<bool>,
    opened_at: Option<u64>,
    forced: Option<BreakerState>,
    /// Its number, and when it began.
    probe: Option<(u32, u64)>,
}

impl Model {
    fn state(&self) -> BreakerState {
        self.forced.unwrap_or(match self.opened_at {
            None => BreakerState::Closed,
            Some(at) if self.now < at + OPEN_FOR => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        })
    }

    fn admits(&mut self, number: u32) -> bool {
        let is_free = self.probe.is_none_or(|(_, since)| self.now >= since + OPEN_FOR);
        if self.state() == BreakerState::HalfOpen && is_free {
            self.probe = Some((number, self.now));
            return true;
        }
        self.state() == BreakerState::Closed
    }

    fn record(&mut self, has_failed: bool) {
        self.results.push(has_failed);
        let failures = self.results.iter().rev().take(self.of_last).filter(|&&it| it).count();
        match self.state() {
            BreakerState::HalfOpen => self.change(has_failed.then_some(self.now), None),
            _ if self.forced.is_none() && failures >= self.failures => {
                self.change(Some(self.now), None)
            }
            _ => {}
        }
    }

    fn change(&mut self, opened_at: Option<u64>, forced: Option<BreakerState>) {
        self.changes += 1;
        (self.opened_at, self.forced, self.probe, self.results) =
            (opened_at, forced, None, Vec::new());
    }
}

type Answer = Rc<Cell<Option<Result<(), DbError>>>>;

struct Running<'a> {
    number: u32,
    changes: u32,
    answer: Answer,
    call: Pin<Box<dyn Future<Output = Result<(), DbError>> + 'a>>,
}

impl Running<'_> {
    fn poll(&mut self) -> Poll<Result<(), DbError>> {
        self.call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

#[retro(
    on = BadConn => constant(1s).max_retries(0),
    on = ErrNoRows => constant(1s).max_retries(0).spare_breaker(),
    breaker = breaker,
)]
async fn call(breaker: &Breaker, answer: Answer) -> Result<(), DbError> {
    poll_fn(|_| answer.take().map_or(Poll::Pending, Poll::Ready)).await
}

#[tokio::test(start_paused = true)]
async fn it_does_what_the_model_does() {
    let mut probes = 0;
    for seed in 0..300 {
        let mut rng = Rng::seed_from_u64(seed);
        let of_last = rng.random_range(1..8);
        let failures = rng.random_range(1..=of_last);
        let breaker = Breaker::new(failures as u32, of_last as u32, secs(OPEN_FOR));
        let mut model = Model { failures, of_last, ..Model::default() };
        let mut running: Vec<Running> = Vec::new();
        for number in 0..300 {
            match rng.random_range(0..100) {
                0..40 => {
                    let answer = Answer::default();
                    let call = Box::pin(call(&breaker, Rc::clone(&answer)));
                    let mut started = Running { number, changes: model.changes, answer, call };
                    let is_admitted = model.admits(number);
                    assert_eq!(started.poll().is_pending(), is_admitted, "seed {seed}");
                    probes += u32::from(is_admitted && model.probe.is_some());
                    running.extend(is_admitted.then_some(started));
                }
                40..80 if !running.is_empty() => {
                    let mut ended = running.swap_remove(rng.random_range(0..running.len()));
                    let results = [Ok(()), Err(ErrNoRows), Err(Corrupt)];
                    let result =
                        results.get(rng.random_range(0..7)).cloned().unwrap_or(Err(BadConn));
                    ended.answer.set(Some(result.clone()));
                    assert_eq!(ended.poll(), Poll::Ready(result.clone()));
                    if ended.changes == model.changes {
                        model.record(result == Err(BadConn));
                    }
                }
                80..85 if !running.is_empty() => {
                    let dropped = running.swap_remove(rng.random_range(0..running.len()));
                    model.probe.take_if(|probe| probe.0 == dropped.number);
                }
                85 => {
                    let (force, forced): (fn(&Breaker), _) = match rng.random_range(0..5) {
                        0 => (Breaker::force_open, Some(BreakerState::Open)),
                        1 => (Breaker::force_closed, Some(BreakerState::Closed)),
                        _ => (Breaker::reset, None),
                    };
                    force(&breaker);
                    model.change(None, forced);
                }
                _ => {
                    let seconds = rng.random_range(1..4);
                    model.now += seconds;
                    tokio::time::advance(secs(seconds)).await;
                }
            }
            assert_eq!(breaker.state(), model.state(), "seed {seed}, step {number}");
        }
    }
    assert!(probes > 1_000, "only {probes} probes");
}
