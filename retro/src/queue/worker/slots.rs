//! The attempts that a worker is running.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{self, JoinError, JoinSet};

use crate::events::HAS_READER;
use crate::queue::task::{Delivery, Hold, Outcome};
use crate::queue::{DeadReason, Handler, events};
use crate::scope::in_force::outside;

pub struct Slots {
    handlers: HashMap<&'static str, Handler>,
    max_output: usize,
    tasks: JoinSet<Outcome>,
    running: HashMap<task::Id, Arc<Hold>>,
}

pub type Ended = (Arc<Hold>, Outcome);

impl Slots {
    pub fn new(handlers: HashMap<&'static str, Handler>, max_output: usize) -> Self {
        Self { handlers, max_output, tasks: JoinSet::new(), running: HashMap::new() }
    }

    pub fn start(&mut self, hold: Arc<Hold>) {
        // Only a table with an unusual collation could give a name that was not asked for.
        let attempt = self.handlers.get(&*hold.job.task).map(|handler| {
            let (hold, warned) = (Arc::clone(&hold), Arc::clone(&handler.warned));
            (handler.run)(Delivery { hold, max_output: self.max_output, warned })
        });
        let attempt = attempt.map(|attempt| events::in_span(&hold.job, attempt));
        // However the attempt ends, work that it left on other threads should stop.
        let (held, stop_on_exit) = (Arc::clone(&hold), hold.abandon.clone().drop_guard());
        let task = self.tasks.spawn(async move {
            let _stop_on_exit = stop_on_exit;
            let Some(attempt) = attempt else { return Outcome::Released };
            if HAS_READER {
                held.mark_start();
            }
            let ended = held.abandon.run_until_cancelled(outside(attempt)).await;
            ended.map_or(Outcome::Released, |(Ok(outcome) | Err(outcome))| outcome)
        });
        self.running.insert(task.id(), hold);
    }

    /// Waits until an attempt ends, or for ever if none is running.
    pub async fn next_ended(&mut self) -> Option<Ended> {
        match self.tasks.join_next_with_id().await {
            Some(joined) => self.identify(joined),
            None => std::future::pending().await,
        }
    }

    pub fn try_next_ended(&mut self) -> Option<Ended> {
        let joined = self.tasks.try_join_next_with_id()?;
        self.identify(joined)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    fn identify(&mut self, joined: Result<(task::Id, Outcome), JoinError>) -> Option<Ended> {
        let (id, outcome) = joined.unwrap_or_else(|error| {
            (error.id(), error.try_into_panic().map_or(Outcome::Released, panicked))
        });
        Some((self.running.remove(&id)?, outcome))
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Outcome {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref().copied());
    let text = format!("the task panicked: {}", message.unwrap_or("(no message)"));
    crate::panics::discard(panic);
    Outcome::dead(DeadReason::Panicked, text)
}
