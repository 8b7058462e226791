//! Plays a plan's attempts and hooks, and notes what a driver makes of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::{Breaker, BreakerState, Budget, Caller, CancellationToken, Retry, Scope};
use retro_tests::script::DbError;
use tokio::time::Instant;

use super::model::{Ending, Trace};
use super::plan::{Cancel, Plan, Step, WINDOW};

pub struct Stage {
    pub plan: Plan,
    pub budget: Arc<Budget>,
    pub token: CancellationToken,
    pub breaker: Arc<Breaker>,
    scope: Scope,
    /// Each running copy holds a clone.
    running: Arc<()>,
    trace: Mutex<Trace>,
    /// When the last attempt ended, on tokio's clock.
    idle_since: Mutex<Option<Instant>>,
}

impl Stage {
    pub fn new(plan: Plan) -> Arc<Self> {
        let token = CancellationToken::new();
        if plan.cancel == Some(Cancel::AtOnce) {
            token.cancel();
        }
        let budget = Arc::new(Budget::new(plan.tokens.unwrap_or(99), 1.0));
        let (failures, open_for) =
            plan.breaker.map(|it| (it.failures, it.open_for)).unwrap_or_default();
        let breaker = Arc::new(Breaker::new(failures, WINDOW, open_for));
        match plan.breaker {
            None => breaker.force_closed(),
            Some(guard) if guard.is_forced_open => breaker.force_open(),
            Some(_) => {}
        }
        Arc::new(Self {
            breaker,
            scope: Scope::new().max_retries(plan.scope_retries.unwrap_or(99)),
            plan,
            budget,
            token,
            running: Arc::default(),
            trace: Mutex::default(),
            idle_since: Mutex::default(),
        })
    }

    fn begin(&self) -> &Step {
        let mut trace = self.trace.lock().unwrap();
        trace.attempts += 1;
        trace.waits.extend(self.idle_since.lock().unwrap().map(|since| since.elapsed()));
        if self.plan.cancel == Some(Cancel::InAttempt(trace.attempts)) {
            self.token.cancel();
        }
        &self.plan.steps[trace.attempts as usize - 1]
    }

    pub async fn in_scopes<F: Future>(&self, call: F) -> F::Output {
        let timed = Scope::new().max_duration(self.plan.scope_time.unwrap_or(Duration::MAX));
        self.scope.run(timed.run(call)).await
    }

    pub async fn attempt(&self) -> Result<u8, DbError> {
        self.copy(false).await
    }

    pub fn is_running(&self) -> bool {
        Arc::strong_count(&self.running) > 1
    }

    pub async fn copy(&self, is_hedge: bool) -> Result<u8, DbError> {
        struct Running<'a>(&'a Stage);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                *self.0.idle_since.lock().unwrap() = Some(Instant::now());
            }
        }
        let (takes, result) = if is_hedge {
            let mut trace = self.trace.lock().unwrap();
            trace.hedges += 1;
            let step = &self.plan.steps[trace.attempts as usize - 1];
            (step.hedge_takes, &step.hedge_result)
        } else {
            let step = self.begin();
            (step.takes, &step.result)
        };
        let _running = (Running(self), Arc::clone(&self.running));
        if !takes.is_zero() {
            tokio::time::sleep(takes).await;
        }
        result.clone()
    }

    #[cfg(feature = "test-util")]
    pub fn blocking_attempt(&self) -> Result<u8, DbError> {
        let step = self.begin();
        virtual_time::pass(step.takes);
        step.result.clone()
    }

    pub fn progress(&self) -> usize {
        let begun = &self.plan.steps[..self.trace.lock().unwrap().attempts as usize];
        begun.iter().filter(|step| step.advances).count()
    }

    pub fn hook(&self, retry: Retry<'_, DbError>) {
        self.trace.lock().unwrap().hooks.push((retry.attempt(), retry.delay()));
        #[cfg(feature = "test-util")]
        virtual_time::pass(self.plan.hook_takes);
        if self.plan.cancel == Some(Cancel::InHook(retry.attempt())) {
            self.token.cancel();
        }
    }

    /// For `on_give_up`, which would otherwise hide the reason.
    pub fn keep(&self, ending: Ending) -> Result<u8, DbError> {
        self.trace.lock().unwrap().ending = Some(ending);
        Err(DbError::Corrupt)
    }

    pub fn finish(&self, ending: Ending) -> Trace {
        let drain = |caller: Caller<()>| {
            let mut retries = caller.on_any(retro::constant(Duration::ZERO)).start();
            (0..).take_while(|_| retries.next(&()).is_ok()).count()
        };
        let tokens = |_| drain(Caller::new().budget(Arc::clone(&self.budget))) as u32;
        let scope_retries = |_| self.scope.run_blocking(|| drain(Caller::new())) as u64;
        let trace = std::mem::take(&mut *self.trace.lock().unwrap());
        Trace {
            ending: trace.ending.or(Some(ending)),
            tokens_left: self.plan.tokens.map(tokens),
            scope_retries_left: self.plan.scope_retries.map(scope_retries),
            is_breaker_open: self.breaker.state() != BreakerState::Closed,
            ..trace
        }
    }
}

/// A stored hook must be `Send`, so it finds its thread's clock here.
#[cfg(feature = "test-util")]
pub mod virtual_time {
    use std::cell::RefCell;
    use std::time::Duration;

    use retro::test::VirtualClock;

    thread_local! {
        static CLOCK: RefCell<Option<VirtualClock>> = const { RefCell::new(None) };
    }

    pub fn start() {
        CLOCK.set(Some(VirtualClock::start()));
    }

    pub fn pass(time: Duration) {
        CLOCK.with_borrow(|clock| clock.iter().for_each(|clock| clock.advance(time)));
    }

    /// Gives the waits since the start.
    pub fn stop() -> Vec<Duration> {
        CLOCK.take().unwrap().waits()
    }
}
