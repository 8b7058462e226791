//! What the macros' expansions call, exported as `__private`. None of it is public API.

mod describe;
mod fallible;
mod links;
mod options;
mod probe;
pub mod stored;

pub use std::ops::ControlFlow::{Break, Continue};
pub use std::option::Option::{None, Some};
pub use std::result::Result::{Err, Ok};
pub use std::time::Duration;

pub use describe::Describe;
pub use fallible::*;
#[cfg(feature = "__queue")]
pub use links::{Links, Text};
pub use options::*;
pub use probe::{BorrowedProbe, Probe};

pub use crate::call::{Counts, Decider, Entries, Ledger, Matched};
pub use crate::stopwatch::Stopwatch;
pub use crate::wait::blocking::*;
#[cfg(feature = "tokio")]
pub use crate::wait::timer::{sleep, sleep_unless_cancelled, timeout};

#[cfg(feature = "__queue")]
pub mod task {
    pub use crate::queue::task::{Payload, TaskLimits, Verdict, handler, text};
}
