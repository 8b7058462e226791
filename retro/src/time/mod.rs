//! The only place where a call reads a clock or sleeps.

#[doc(hidden)]
pub(crate) mod blocking;
mod cancel;
#[doc(hidden)]
mod stopwatch;
#[cfg(feature = "test-util")]
pub mod test;
#[doc(hidden)]
pub(crate) mod timer;

use std::time::Duration;

pub(crate) use cancel::{Cancel, Token};
pub use stopwatch::{Clock, Stopwatch, Timeline};

/// A policy of zero waits that only `max_duration` ends would spin for ever on a test's clock, which
/// stands still. After this many zero waits in a row, each one takes [`SPIN_COST`].
const FREE_SPINS: u32 = 1_000;
const SPIN_COST: Duration = Duration::from_millis(1);

/// The earlier of two limits, either of which may be absent.
#[inline]
pub(crate) fn earlier(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
