//! What `#[retro::task]` expands to: one delivery, from its stored payload to its outcome.

mod attempt;
mod breaker;
mod counts;
mod hold;
mod outcome;
mod payload;
mod run;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Once};
use std::time::Duration;

pub use attempt::current_attempt;
pub use breaker::{admit, tell_breaker};
pub(super) use hold::Hold;
pub use outcome::Outcome;
pub use payload::Payload;
pub use run::{Delivery, TaskLimits, Verdict, text};

use super::store::{Limits, Rate};

type Running = Pin<Box<dyn Future<Output = Result<Outcome, Outcome>> + Send>>;

/// A task with its state, for [`Worker::register`](super::Worker::register).
///
/// A task's `handler` function makes one.
#[derive(Clone)]
#[must_use = "a handler does nothing until a worker registers it"]
pub struct Handler {
    pub(super) task: &'static str,
    pub(super) limits: Limits,
    pub(super) warned: Arc<Once>,
    pub(super) run: Arc<dyn Fn(Delivery) -> Running + Send + Sync>,
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.task).finish()
    }
}

/// A task's `concurrency` and `rate_limit`, in which the greatest count is no limit.
type Declared = (u64, (u64, Option<Duration>));

/// The future's `Err` is an outcome too: it lets `?` end a delivery whose payload does not decode.
pub fn handler<S, F>(
    task: &'static str,
    state: S,
    limits: fn(&S) -> Declared,
    run: fn(Arc<S>, Delivery) -> F,
) -> Handler
where
    S: Send + Sync + 'static,
    F: Future<Output = Result<Outcome, Outcome>> + Send + 'static,
{
    let (concurrency, (jobs, span)) = limits(&state);
    let rate = span.filter(|_| jobs < u64::MAX).map(|span| Rate { jobs, span });
    let state = Arc::new(state);
    Handler {
        task,
        limits: Limits { concurrency: Some(concurrency).filter(|most| *most < u64::MAX), rate },
        warned: Arc::new(Once::new()),
        run: Arc::new(move |delivery| Box::pin(run(Arc::clone(&state), delivery))),
    }
}
