//! The state of one call, which `Caller` and the attribute both drive.
//!
//! After a failed attempt the rules give a [`Matched`]. A [`Decider`] puts it to the decision
//! core, and records the retry in the call's [`Ledger`].

mod decider;
mod ledger;

pub use decider::Decider;
pub use ledger::{Counts, Entries, Ledger};

use crate::BackoffStrategy;

/// The first rule that a failure met. `rule` is its position, and `label` its matcher as written.
pub enum Matched {
    Nothing,
    Stop { label: &'static str },
    Backoff { rule: usize, label: &'static str, strategy: BackoffStrategy },
}
