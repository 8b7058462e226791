//! The only place where a call reads a clock or sleeps.

#[doc(hidden)]
pub(crate) mod blocking;
mod interrupt;
#[doc(hidden)]
mod stopwatch;
#[cfg(feature = "test-util")]
pub mod test;
#[cfg(feature = "tokio")]
#[doc(hidden)]
pub(crate) mod timer;

pub(crate) use interrupt::{Interrupt, Token};
pub use stopwatch::{Clock, Stopwatch, Timeline};
