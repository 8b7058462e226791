//! Plays a plan's attempts and hooks, and notes what a driver makes of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::{Budget, Caller, CancellationToken, Retry};
use retro_tests::script::DbError;
use tokio::time::Instant;

use super::model::{Ending, Trace};
use super::plan::{Cancel, Plan, Step};

pub struct Stage {
    pub plan: Plan,
    pub budget: Arc<Budget>,
    pub token: CancellationToken,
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
        Arc::new(Self {
            plan,
            budget,
            token,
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

    pub async fn attempt(&self) -> Result<u8, DbError> {
        let step = self.begin();
        let takes = step.takes.min(self.plan.timeout.unwrap_or(Duration::MAX));
        *self.idle_since.lock().unwrap() = Some(Instant::now() + takes);
        if !step.takes.is_zero() {
            tokio::time::sleep(step.takes).await;
        }
        step.result.clone()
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

    pub fn finish(&self, ending: Ending) -> Trace {
        let drain = Caller::new().on_any(retro::constant(Duration::ZERO));
        let mut drain = drain.budget(Arc::clone(&self.budget)).start();
        let left = (0..).take_while(|_| drain.next(&()).is_ok()).count() as u32;
        let trace = std::mem::take(&mut *self.trace.lock().unwrap());
        Trace { ending: Some(ending), tokens_left: self.plan.tokens.map(|_| left), ..trace }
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
