//! The pauses of a service whose database fails, which show as retries of its module.

use std::time::Duration;

use crate::caller::rules::Matched;
use crate::caller::steps::{Call, Counts, Terms};
use crate::events::ErrorText;
use crate::{Caller, exponential};

pub struct Backoff {
    call: Call<Counts<1>, (), ()>,
    module: &'static str,
    longest: Duration,
}

impl Backoff {
    pub fn new(module: &'static str, longest: Duration) -> Self {
        Self { call: Caller::__begin(Counts::NEW, (), ()), module, longest }
    }

    pub fn after(&mut self, function: &str, error: &sqlx::Error) -> Duration {
        let strategy = exponential(2, Duration::from_millis(20)).cap(self.longest).equal_jitter();
        let terms = Terms::NONE.origin(self.module, function);
        let matched = Matched::own(0, "_", strategy);
        self.call
            .after_plain_failure::<sqlx::Error>(
                (matched, Some(|error| ErrorText::of(error))),
                error,
                terms,
            )
            .unwrap_or(self.longest)
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.module, self.longest);
    }
}
