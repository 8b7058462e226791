//! The `tracing` events. Their names and fields are public, and listed in the manual.

#![cfg_attr(not(feature = "tracing"), allow(dead_code, unused_variables))]

use std::fmt::Display;
use std::time::Duration;

use crate::Reason;

/// Where a failure happened, and its text if it has any.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub module: &'static str,
    pub function: &'a str,
    pub error: Option<&'a dyn Display>,
}

impl Origin<'_> {
    pub const CALLER: Self = Self { module: "retro", function: "Caller", error: None };

    pub fn retrying(&self, rule: Option<&str>, attempt: u64, wait: Duration) {
        #[cfg(feature = "tracing")]
        tracing::event!(
            name: "retro.retry",
            target: "retro",
            tracing::Level::WARN,
            {
                module = self.module,
                function = self.function,
                rule,
                attempt,
                wait = ?wait,
                error = self.error_text(),
            },
            "retrying"
        );
    }

    pub fn giving_up(&self, rule: Option<&str>, attempt: u64, reason: Reason) {
        #[cfg(feature = "tracing")]
        {
            // An event's level must be a constant.
            macro_rules! give_up {
                ($level:ident) => {
                    tracing::event!(
                        name: "retro.give_up",
                        target: "retro",
                        tracing::Level::$level,
                        {
                            module = self.module,
                            function = self.function,
                            rule,
                            attempt,
                            reason = ?reason,
                            error = self.error_text(),
                        },
                        "giving up"
                    )
                };
            }
            match reason {
                // These are a function's ordinary errors and shutdowns, not a failing dependency.
                Reason::NotRetriable | Reason::Cancelled => give_up!(INFO),
                _ => give_up!(ERROR),
            }
        }
    }

    /// A string rather than a `Display` value, so that subscribers quote and escape it.
    fn error_text(&self) -> Option<String> {
        self.error.map(ToString::to_string)
    }
}
