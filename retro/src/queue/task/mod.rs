//! What `#[retro::task]` expands to: one delivery, from its stored payload to its outcome.

mod attempt;
mod counts;
mod hold;
mod outcome;
mod payload;
mod run;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Once};

pub use attempt::current_attempt;
pub(super) use hold::Hold;
pub use outcome::Outcome;
pub use payload::Payload;
pub use run::{Delivery, TaskLimits, Verdict, text};

type Running = Pin<Box<dyn Future<Output = Result<Outcome, Outcome>> + Send>>;

/// A task with its state, for [`Worker::register`](super::Worker::register).
///
/// A task's `handler` function makes one.
#[derive(Clone)]
#[must_use = "a handler does nothing until a worker registers it"]
pub struct Handler {
    pub(super) task: &'static str,
    pub(super) warned: Arc<Once>,
    pub(super) run: Arc<dyn Fn(Delivery) -> Running + Send + Sync>,
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.task).finish()
    }
}

/// The future's `Err` is an outcome too: it lets `?` end a delivery whose payload does not decode.
pub fn handler<S, F>(task: &'static str, state: S, run: fn(Arc<S>, Delivery) -> F) -> Handler
where
    S: Send + Sync + 'static,
    F: Future<Output = Result<Outcome, Outcome>> + Send + 'static,
{
    let state = Arc::new(state);
    Handler {
        task,
        warned: Arc::new(Once::new()),
        run: Arc::new(move |delivery| Box::pin(run(Arc::clone(&state), delivery))),
    }
}
