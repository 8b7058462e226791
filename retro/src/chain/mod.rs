//! Finding the errors inside an error.

mod joined;
mod root;
mod walk;

pub use joined::Joined;
pub use root::{DynError, Root};
pub(crate) use walk::{Link, Walk, downcast};
