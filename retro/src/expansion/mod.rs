//! What the macros' expansions call, exported as `__private`. None of it is public API.

mod describe;
mod fallible;
mod options;
pub mod stored;

pub use std::ops::ControlFlow::{Break, Continue};
pub use std::option::Option::{None, Some};
pub use std::result::Result::{Err, Ok};
pub use std::time::Duration;

pub use crate::chain::{BorrowedProbe, Probe};
#[cfg(feature = "__queue")]
pub use crate::chain::{Links, Text};
pub use describe::Describe;
pub use fallible::*;
pub use options::*;

pub use crate::call::{Counts, Decider, Entries, Ledger, Matched};
pub use crate::time::Stopwatch;
pub use crate::time::blocking::*;
#[cfg(feature = "tokio")]
pub use crate::time::timer::{sleep, sleep_unless_cancelled, timeout};
