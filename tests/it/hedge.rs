//! The `hedge` option. `drivers` has it beside every other.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use retro::retro;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{millis, secs};
use tokio::time::{Instant, sleep};

type Reply = (u64, Result<&'static str, DbError>);

struct Replicas {
    replies: [Reply; 2],
    /// Each running copy holds a clone.
    running: Arc<()>,
    asked: AtomicU32,
}

impl Replicas {
    fn new(first: Reply, second: Reply) -> Self {
        Self { replies: [first, second], running: Arc::default(), asked: AtomicU32::new(0) }
    }

    async fn ask(&self, is_hedge: bool) -> Result<&'static str, DbError> {
        let _running = Arc::clone(&self.running);
        self.asked.fetch_add(1, Relaxed);
        let (takes, reply) = &self.replies[usize::from(is_hedge)];
        sleep(millis(*takes)).await;
        reply.clone()
    }
}

#[async_trait::async_trait]
trait Read {
    async fn read(&self, key: &str) -> Result<&'static str, DbError>;
}

#[retro(on = BadConn => constant(1s), on = ErrNoRows => constant(1s), max_retries = 0, hedge = 10ms)]
#[async_trait::async_trait]
impl Read for Replicas {
    #[retro(attempt = attempt)]
    async fn read(&self, key: &str) -> Result<&'static str, DbError> {
        assert_eq!((key, attempt.number()), ("key", 1));
        self.ask(attempt.is_hedge()).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_success_wins_and_the_other_copy_is_dropped() {
    let cases: [(Reply, Reply, Reply, u32); 8] = [
        ((9, Ok("first")), (1, Ok("second")), (9, Ok("first")), 1),
        ((99, Ok("first")), (1, Ok("second")), (11, Ok("second")), 2),
        ((15, Ok("first")), (99, Ok("second")), (15, Ok("first")), 2),
        ((99, Ok("first")), (1, Err(Corrupt)), (99, Ok("first")), 2),
        ((15, Err(Corrupt)), (20, Ok("second")), (15, Err(Corrupt)), 2),
        ((15, Err(BadConn)), (20, Ok("second")), (30, Ok("second")), 2),
        ((99, Ok("first")), (1, Err(BadConn)), (99, Ok("first")), 2),
        ((15, Err(BadConn)), (20, Err(ErrNoRows)), (30, Err(ErrNoRows)), 2),
    ];
    for (first, second, (takes, result), asked) in cases {
        let (replicas, start) = (Replicas::new(first, second), Instant::now());
        assert_eq!((replicas.read("key").await, start.elapsed()), (result, millis(takes)));
        assert_eq!((replicas.asked.into_inner(), Arc::strong_count(&replicas.running)), (asked, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn it_needs_no_rule_takes_any_delay_and_can_be_spawned() {
    #[retro(hedge = delay)]
    async fn read(replicas: Arc<Replicas>, delay: Option<Duration>) -> Result<u32, DbError> {
        replicas.ask(false).await?;
        Ok(replicas.asked.load(Relaxed))
    }
    for (delay, copies) in [(Some(Duration::ZERO), 2), (Some(Duration::MAX), 1), (None, 1)] {
        let replicas = Arc::new(Replicas::new((5, Ok("")), (5, Ok(""))));
        assert_eq!(tokio::spawn(read(replicas, delay)).await.unwrap(), Ok(copies));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_copy_is_dropped_while_its_sibling_runs() {
    #[retro(on = Ok(_) if attempt.elapsed() < 5s => constant(1s), hedge = 1s, attempt = attempt)]
    async fn read(connection: &Arc<()>) -> Result<(Arc<()>, usize), DbError> {
        sleep(secs(if attempt.is_hedge() { 1 } else { 9 })).await;
        let others = Arc::strong_count(connection) - 1;
        Ok((Arc::clone(connection), others))
    }
    assert_eq!(read(&Arc::default()).await.unwrap().1, 0);
}

#[tokio::test(start_paused = true)]
async fn if_both_fail_the_firsts_rule_decides_with_the_longer_hint() {
    #[retro(
        on = Busy { wait } => constant(1ms).after(*wait),
        on = BadConn => constant(2ms),
        max_retries = 1,
        hedge = 10ms,
        attempt = attempt,
        on_retry = |retry| seen.set(Some((retry.error().cloned(), retry.delay()))),
    )]
    async fn read(
        replicas: &Replicas,
        seen: &Cell<Option<(Option<DbError>, Duration)>>,
    ) -> Result<&'static str, DbError> {
        replicas.ask(attempt.is_hedge()).await
    }
    let busy = Busy { wait: secs(3) };
    for (first, second, retried) in [
        ((50, BadConn), (1, busy.clone()), Some((Some(BadConn), secs(3)))),
        ((20, busy.clone()), (50, Corrupt), Some((Some(Corrupt), secs(3)))),
        ((20, BadConn), (50, Corrupt), Some((Some(Corrupt), millis(2)))),
        ((50, Corrupt), (1, busy), None),
    ] {
        let (replicas, seen) =
            (Replicas::new((first.0, Err(first.1)), (second.0, Err(second.1))), Cell::new(None));
        read(&replicas, &seen).await.unwrap_err();
        assert_eq!(seen.take(), retried);
    }
}

#[test]
fn a_blocking_method_lifts_its_blocks_hedge() {
    struct Counter(u32);
    #[retro(on = _ => constant(0s).max_retries(1), hedge = 1ms, deadline = 1h)]
    impl Counter {
        #[retro(hedge = None, deadline = None)]
        fn count(&mut self) -> Result<(), u32> {
            self.0 += 1;
            Err(self.0)
        }
    }
    assert_eq!(Counter(0).count(), Err(2));
}
