//! The pauses of a service whose database fails, which show as retries of its module.

use std::time::Duration;

use crate::caller::rules::Matched;
use crate::caller::steps::{Call, FixedCounts, Options};
use crate::events::ErrorText;
use crate::exponential;
use crate::queue::store::error::StoreError;

pub struct Backoff {
    call: Call<FixedCounts<1>, (), ()>,
    module: &'static str,
    longest: Duration,
}

impl Backoff {
    pub fn new(module: &'static str, longest: Duration) -> Self {
        Self { call: Call::new(FixedCounts::NEW, (), ()), module, longest }
    }

    pub fn after(&mut self, function: &str, error: &StoreError) -> Duration {
        let strategy = exponential(2, Duration::from_millis(20)).cap(self.longest).equal_jitter();
        let options = Options::NONE.with_location(self.module, function);
        let matched = Some(Matched::own(0, "_", strategy));
        let wait = self.call.after_borrowed_error(
            matched,
            (error, Some(|error| ErrorText::of(error))),
            options,
        );
        wait.unwrap_or(self.longest)
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.module, self.longest);
    }
}
