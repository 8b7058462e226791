//! Finding the errors inside an error.

mod joined;
#[doc(hidden)]
mod links;
#[doc(hidden)]
mod probe;
mod root;
mod walk;

pub use joined::Joined;
#[cfg(feature = "__queue")]
pub use links::{Links, Text};
pub use probe::{BorrowedProbe, Probe};
pub use root::{DynError, Root};
pub(crate) use walk::{Link, Walk, downcast};
