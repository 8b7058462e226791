//! The `tracing` events. Their names and fields are public, and listed in the manual.

#![cfg_attr(not(feature = "tracing"), allow(dead_code, unused_variables))]

use std::fmt::Display;
use std::time::Duration;

use crate::Reason;

/// What a call has decided.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Retry { rule: &'static str, attempt: u64, wait: Duration },
    GiveUp { rule: Option<&'static str>, attempt: u64, reason: Reason },
}

/// Where a failure happened.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub module: &'static str,
    pub function: &'a str,
}

impl Event {
    pub fn emit(self, origin: Origin<'_>, error: Option<&dyn Display>) {
        #[cfg(feature = "tracing")]
        self.trace(origin, error);
    }

    #[cfg(feature = "tracing")]
    fn trace(self, Origin { module, function }: Origin<'_>, error: Option<&dyn Display>) {
        // A string rather than a `Display` value, so that subscribers quote and escape it.
        let text = || error.map(ToString::to_string);
        match self {
            Self::Retry { rule, attempt, wait } => tracing::event!(
                name: "retro.retry",
                target: "retro",
                tracing::Level::WARN,
                { module, function, rule, attempt, wait = ?wait, error = text() },
                "retrying"
            ),
            Self::GiveUp { rule, attempt, reason } => {
                // An event's level must be a constant.
                macro_rules! give_up {
                    ($level:ident) => {
                        tracing::event!(
                            name: "retro.give_up",
                            target: "retro",
                            tracing::Level::$level,
                            { module, function, rule, attempt, reason = ?reason, error = text() },
                            "giving up"
                        )
                    };
                }
                match reason {
                    // A function's ordinary errors and shutdowns, not a failing dependency.
                    Reason::NotRetriable | Reason::Cancelled => give_up!(INFO),
                    _ => give_up!(ERROR),
                }
            }
        }
    }
}
