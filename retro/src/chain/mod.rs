//! Finding the errors inside an error.

#[doc(hidden)]
mod context;
mod joined;
#[doc(hidden)]
mod links;
#[doc(hidden)]
mod probe;
mod root;
#[doc(hidden)]
mod transparent;
mod walk;

pub use context::{ContextValue, HasContexts};
pub use joined::Joined;
#[cfg(feature = "__queue")]
pub use links::{Links, Text};
pub use probe::{BorrowedProbe, Probe};
pub use root::{DynError, Root};
pub use transparent::{AsLink, Field, HidesNothing, Registration, Transparent};
pub use walk::{Link, find};
pub(crate) use walk::{Walk, downcast};
