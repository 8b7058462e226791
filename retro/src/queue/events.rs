//! The queue's own `tracing` events.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use super::{DeadReason, JobId};
use crate::events::{Event, Origin};

/// What the steps decided, with the error's text.
pub(super) type Decided = Option<Box<(Event, String)>>;

/// The events of one result. They wait until it is stored, as a cancelled job's never is.
pub(crate) struct Notice {
    pub task: String,
    pub job: JobId,
    pub decided: Decided,
    pub dead: Option<(DeadReason, Option<String>)>,
}

impl Notice {
    pub fn emit(self) {
        if let Some((event, error)) = self.decided.as_deref() {
            event.emit(Origin { module: "retro::queue", function: &self.task }, Some(error));
        }
        if let Some((reason, error)) = self.dead {
            dead_letter(&self.task, self.job, reason, error.as_deref());
        }
    }
}

pub(super) fn dead_letter(task: &str, job: JobId, reason: DeadReason, error: Option<&str>) {
    #[cfg(feature = "tracing")]
    tracing::event!(
        name: "retro.dead_letter",
        target: "retro",
        tracing::Level::ERROR,
        { task, job = i64::from(job), reason = ?reason, error },
        "dead letter"
    );
}

pub(super) fn unlimited(task: &str, rule: &str) {
    #[cfg(feature = "tracing")]
    tracing::event!(
        name: "retro.unlimited",
        target: "retro",
        tracing::Level::WARN,
        { task, rule },
        "no limit ends this backoff, so its jobs never reach the dead letters"
    );
}
