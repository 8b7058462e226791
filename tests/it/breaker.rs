//! `Breaker` and `Breakers`, and the faults that users of other breakers have reported.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use retro::BreakerState::{Closed, HalfOpen, Open};
use retro::{Breaker, BreakerOpen, Breakers, Caller, Reason, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};
use tokio::time::sleep;

/// One attempt, which takes `takes`.
#[retro(on = BadConn => constant(1s).max_retries(0), breaker = breaker)]
async fn call(
    breaker: &Breaker,
    takes: Duration,
    result: Result<(), DbError>,
) -> Result<(), DbError> {
    if !takes.is_zero() {
        sleep(takes).await;
    }
    result.clone()
}

async fn at_once(breaker: &Breaker, result: Result<(), DbError>) -> Result<(), DbError> {
    call(breaker, Duration::ZERO, result).await
}

async fn half_open() -> Arc<Breaker> {
    let breaker = Arc::new(Breaker::new(1, 1, secs(30)));
    assert_eq!(at_once(&breaker, Err(BadConn)).await, Err(BadConn));
    sleep(secs(30)).await;
    assert_eq!(breaker.state(), HalfOpen);
    breaker
}

async fn spawned(
    breaker: &Arc<Breaker>,
    takes: Duration,
    result: Result<(), DbError>,
) -> tokio::task::JoinHandle<Result<(), DbError>> {
    let breaker = Arc::clone(breaker);
    let task = tokio::spawn(async move { call(&breaker, takes, result).await });
    tokio::task::yield_now().await;
    task
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_cancelled_or_panics_frees_its_place_at_once() {
    #[retro(on = BadConn => constant(1s), breaker = breaker)]
    async fn panics(breaker: Arc<Breaker>) -> Result<(), DbError> {
        panic!("in a probe")
    }
    let breaker = half_open().await;
    let probe = spawned(&breaker, secs(5), Ok(())).await;
    assert_eq!(at_once(&breaker, Ok(())).await, Err(Down));
    probe.abort();
    assert!(probe.await.unwrap_err().is_cancelled());
    assert!(tokio::spawn(panics(Arc::clone(&breaker))).await.unwrap_err().is_panic());
    assert_eq!((at_once(&breaker, Ok(())).await, breaker.state()), (Ok(()), Closed));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_is_replaced_after_open_for() {
    let breaker = half_open().await;
    let _hung = spawned(&breaker, secs(3_600), Ok(())).await;
    sleep(secs(29)).await;
    assert_eq!(at_once(&breaker, Ok(())).await, Err(Down));
    sleep(secs(1)).await;
    assert_eq!((at_once(&breaker, Ok(())).await, breaker.state()), (Ok(()), Closed));
}

#[tokio::test(start_paused = true)]
async fn a_late_result_neither_closes_it_nor_opens_it() {
    let breaker = Arc::new(Breaker::new(1, 1, secs(30)));
    let success = spawned(&breaker, secs(40), Ok(())).await;
    let failure = spawned(&breaker, secs(50), Err(BadConn)).await;
    at_once(&breaker, Err(BadConn)).await.unwrap_err();
    assert_eq!((success.await.unwrap(), breaker.state()), (Ok(()), HalfOpen));
    at_once(&breaker, Ok(())).await.unwrap();
    assert_eq!((failure.await.unwrap(), breaker.state()), (Err(BadConn), Closed));
}

#[tokio::test(start_paused = true)]
async fn eight_threads_never_get_two_probes() {
    let runtime = tokio::runtime::Handle::current();
    for _ in 0..50 {
        let (breaker, probes, line) = (half_open().await, AtomicU32::new(0), Barrier::new(8));
        let caller = Caller::new().breaker(breaker, |_| Down);
        let try_to_probe = || {
            let _paused_time = runtime.enter();
            line.wait();
            // A probe stays in its attempt until every thread has been answered.
            let probed = caller.call(|| Ok((probes.fetch_add(1, SeqCst), line.wait())));
            probed.inspect_err(|_| _ = line.wait()).is_ok()
        };
        std::thread::scope(|threads| (0..8).for_each(|_| drop(threads.spawn(try_to_probe))));
        assert_eq!(probes.into_inner(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_calls_to_a_hung_dependency_wait_out_five_timeouts() {
    struct Client {
        breaker: Breaker,
        sent: u32,
    }
    impl Client {
        #[retro(timeout = 2s, breaker = &self.breaker)]
        async fn get(&mut self) -> io::Result<()> {
            self.sent += 1;
            pending().await
        }
    }
    let mut client = Client { breaker: Breaker::new(5, 10, secs(30)).named("pricing"), sent: 0 };
    for _ in 0..99 {
        client.get().await.unwrap_err();
    }
    sleep(secs(10)).await;
    let open: BreakerOpen = client.get().await.unwrap_err().downcast().unwrap();
    assert_eq!((client.sent, open.retry_in()), (5, secs(20)));
    assert_eq!(open.to_string(), r#"the breaker "pricing" is open"#);
}

#[tokio::test(start_paused = true)]
async fn refused_after_a_wait_it_gives_the_breakers_error() {
    let breaker = Arc::new(Breaker::new(9, 9, secs(30)));
    let caller = Caller::new().on_any(constant(secs(2))).breaker(Arc::clone(&breaker), |_| Down);
    let opening = async {
        sleep(secs(1)).await;
        breaker.force_open();
    };
    let (failure, ()) = tokio::join!(caller.call_async(async || Err::<(), _>(BadConn)), opening);
    let failure = failure.unwrap_err();
    assert_eq!((failure.reason(), failure.attempts()), (Reason::BreakerOpen, 1));
    assert_eq!(failure.last(), Some(&Down));
    assert_eq!(caller.start().next(&BadConn), Ok(secs(2)), "`Retries` ignores it");
}

#[test]
fn on_give_up_falls_back_with_no_conversion() {
    struct Bare;
    #[retro(
        on = _ => constant(1s),
        breaker = breaker,
        cancel = token => Bare,
        on_give_up = |failure| Ok((failure.reason(), failure.last().is_some())),
    )]
    fn cached(breaker: &Breaker, token: retro::CancellationToken) -> Result<(Reason, bool), Bare> {
        Err(Bare)
    }
    let breaker = Breaker::new(1, 1, secs(30));
    assert_eq!(cached(&breaker, Default::default()).ok(), Some((Reason::BreakerOpen, true)));
    assert_eq!(cached(&breaker, Default::default()).ok(), Some((Reason::BreakerOpen, false)));
}

#[cfg(feature = "test-util")]
#[test]
fn it_follows_the_virtual_clock() {
    #[retro(on = BadConn => constant(1h), breaker = breaker)]
    fn patient(breaker: &Breaker, script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let clock = retro::test::VirtualClock::start();
    let breaker = Breaker::new(1, 1, secs(3_600));
    assert_eq!(patient(&breaker, &Script::failing([BadConn, BadConn])), Ok(3));
    assert_eq!((clock.waits().len(), breaker.state()), (2, Closed));
}

#[tokio::test(start_paused = true)]
async fn senseless_numbers_are_clamped() {
    for (failures, of_last, opens_at) in
        [(0, 0, 1), (9, 3, 3), (1, u32::MAX, 1), (u32::MAX, u32::MAX, 128)]
    {
        for (open_for, state) in [(Duration::ZERO, HalfOpen), (Duration::MAX, Open)] {
            let breaker = Breaker::new(failures, of_last, open_for);
            for _ in 0..opens_at {
                assert_eq!(breaker.state(), Closed);
                at_once(&breaker, Err(BadConn)).await.unwrap_err();
            }
            assert_eq!(breaker.state(), state);
            assert_eq!(at_once(&breaker, Ok(())).await.is_ok(), state == HalfOpen);
        }
    }
}

#[test]
fn a_million_keys_leave_it_at_its_size_and_an_open_or_busy_one_is_kept() {
    let breakers = Breakers::new(Breaker::new(1, 1, secs(30)), 100);
    breakers.get(&-1).force_open();
    let busy = breakers.get(&-2);
    for key in 0..1_000_000 {
        breakers.get(&key);
        if key % 50 == 0 {
            assert!(Arc::ptr_eq(&busy, &breakers.get(&-2)));
        }
    }
    assert_eq!((breakers.len(), breakers.get(&-1).state()), (100, Open));
}

#[test]
fn it_keeps_its_size_when_all_are_open() {
    for (most_keys, kept) in [(0, 1), (3, 3), (usize::MAX, 500)] {
        let breakers = Breakers::<String>::new(Breaker::new(1, 1, secs(30)), most_keys);
        (0..500).for_each(|key| breakers.get(&key.to_string()).force_open());
        assert_eq!((breakers.len(), breakers.get("499").state()), (kept, Open));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_rule_every_error_counts() {
    #[retro(breaker = breaker, timeout = 2s)]
    async fn connect(breaker: &Breaker, script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let new = || Arc::new(Breaker::new(5, 10, secs(30)));
    let (breakers, script) = ([new(), new(), new()], Script::cycling([Corrupt]));
    let ruleless = Caller::new().breaker(Arc::clone(&breakers[1]), DbError::from);
    let with_ok_rule =
        ruleless.clone().breaker(Arc::clone(&breakers[2]), DbError::from).on_ok(|_: &usize| None);
    for _ in 0..100 {
        connect(&breakers[0], &script).await.unwrap_err();
        ruleless.call(|| script.attempt()).unwrap_err();
        with_ok_rule.call(|| script.attempt()).unwrap_err();
    }
    assert_eq!((breakers.map(|it| it.state()), script.attempts()), ([Open, Open, Closed], 110));
}

#[tokio::test(start_paused = true)]
async fn keys_that_opened_long_ago_make_room_for_those_in_use() {
    #[retro(breaker = hosts.get(&host))]
    async fn send(hosts: &Breakers<u32>, host: u32, script: &Script) -> Result<usize, DbError> {
        script.attempt()
    }
    let hosts = Breakers::new(Breaker::new(5, 5, secs(30)), 1_000);
    let [gone, down, healthy] = [vec![BadConn], vec![BadConn], vec![]].map(Script::cycling);
    for host in (0..1_000).flat_map(|host| [host; 5]) {
        send(&hosts, host, &gone).await.unwrap_err();
    }
    // While all are open, the one that has gone unused for longest is forgotten.
    hosts.get(&0);
    hosts.get(&1_000);
    assert_eq!([0, 1].map(|host| hosts.get(&host).state()), [Open, Closed]);
    tokio::time::sleep(secs(3_600)).await;
    for _ in 0..1_000 {
        send(&hosts, 2_000, &down).await.unwrap_err();
        send(&hosts, 2_001, &healthy).await.unwrap();
    }
    assert_eq!(down.attempts(), 5);
}
