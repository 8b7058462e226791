//! The queue's own `tracing` events.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use super::{DeadReason, JobId};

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
