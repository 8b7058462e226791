//! What outlasts an attempt or a call: `carry`, and a budget or a breaker that is written in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use retro::queue::{Queue, Worker};
use retro::{Breaker, Budget, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::Script;
use retro_tests::store::start;

#[test]
fn a_carried_parameter_keeps_its_changes_and_a_shadowed_one_does_not() {
    #[retro(on = _ => constant(0s).max_retries(2), carry = (cents, tries))]
    fn charge(
        mut cents: u64,
        (mut tries, fee): (u8, u64),
        fresh: u64,
    ) -> Result<(), (u64, u8, u64)> {
        let mut fresh = fresh;
        (cents, tries, fresh) = (cents + fee, tries + 1, fresh + fee);
        Err((cents, tries, fresh))
    }
    assert_eq!(charge(1_000, (0, 30), 1_000), Err((1_090, 3, 1_030)));
}

#[test]
fn what_progress_reads_and_what_is_never_retried_needs_no_carry() {
    #[retro(on = _ => constant(0s).max_retries(1), progress = sent[0])]
    fn send(mut sent: [u8; 1]) -> Result<u8, ()> {
        sent[0] += 1;
        if sent[0] < 5 { Err(()) } else { Ok(sent[0]) }
    }
    #[retro(breaker = Breaker::new(1, 1, 1s) => 0)]
    fn once(mut count: u8) -> Result<(), u8> {
        count += 1;
        Err(count)
    }
    assert_eq!((send([0]), once(0)), (Ok(5), Err(1)));
}

#[tokio::test]
async fn async_trait_carries_what_it_has_rebound() {
    #[async_trait::async_trait]
    trait Count {
        async fn lent(&mut self, step: u8) -> Result<(), u8>;
        async fn owned(self, step: u8, pair: (u8, u8)) -> Result<(), u8>;
    }
    #[async_trait::async_trait]
    #[retro(on = _ => constant(0s).max_retries(1))]
    impl Count for u8 {
        #[retro]
        async fn lent(&mut self, step: u8) -> Result<(), u8> {
            *self += step;
            Err(*self)
        }

        #[retro(carry = (self, step, extra))]
        async fn owned(mut self, mut step: u8, (mut extra, _): (u8, u8)) -> Result<(), u8> {
            (step, extra) = (step + 1, extra + 10);
            self += step + extra;
            Err(self)
        }
    }
    assert_eq!((0.lent(1).await, 0.owned(0, (0, 0)).await), (Err(2), Err(33)));
}

#[test]
fn a_budget_or_a_breaker_that_is_written_in_place_serves_every_call() {
    #[retro(on = _ => constant(0s).max_retries(3), budget = &Budget::new(2, 0.1))]
    fn budgeted<T>(script: &Script, _: T) -> Result<usize, DbError> {
        script.attempt()
    }
    #[retro(on = _ => constant(0s).max_retries(3), breaker = retro::Breaker::new(2, 4, 1h).named("db"))]
    fn guarded(script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let scripts = [(); 2].map(|()| Script::cycling([BadConn]));
    for _ in 0..50 {
        let results = [budgeted(&scripts[0], ()), budgeted(&scripts[0], 0), guarded(&scripts[1])];
        assert!(results.iter().all(Result::is_err));
    }
    assert_eq!(scripts.map(|script| script.attempts()), [102, 2]);
}

#[tokio::test]
async fn a_tasks_breaker_may_be_written_in_place_and_stand_alone() {
    #[retro::task(breaker = Breaker::new(2, 2, 1h))]
    async fn refused(#[state] attempts: &AtomicU32) -> Result<(), DbError> {
        attempts.fetch_add(1, Relaxed);
        Err(BadConn)
    }
    let (queue, attempts) =
        (Queue::open("sqlite::memory:").await.unwrap(), Arc::new(AtomicU32::new(0)));
    let jobs = queue.enqueue_all([(); 3].map(|()| refused::job())).await.unwrap();
    let _running =
        start(Worker::new(&queue).concurrency(1).register(refused::handler(Arc::clone(&attempts))));
    let why = async || queue.why_job_is_waiting(jobs[2].id()).await.unwrap();
    retro_tests::eventually("it is open", async || {
        why().await == Some(retro::queue::Waiting::BreakerOpen)
    })
    .await;
    assert_eq!(attempts.load(Relaxed), 2);
}
