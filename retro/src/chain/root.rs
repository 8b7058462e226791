//! Where a walk starts. anyhow, eyre and `Box<dyn Error>` hold an error without being one.

use std::error::Error;
use std::fmt::Display;

use super::Link;

/// An error, or a holder of one. `Kind` is inferred, and only keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "retro cannot look inside `{Self}`",
    note = "it must implement `std::error::Error`, or be anyhow's, eyre's or a `Box<dyn Error>`"
)]
pub trait Root<Kind>: Display {
    #[doc(hidden)]
    fn root(&self) -> Link<'_>;
}

pub enum IsError {}
pub enum HoldsError {}

impl<E: Error + 'static> Root<IsError> for E {
    fn root(&self) -> Link<'_> {
        self
    }
}

impl<E: AsRef<dyn Error> + Display> Root<HoldsError> for E {
    fn root(&self) -> Link<'_> {
        self.as_ref()
    }
}

pub enum BoxesError {}

impl<D: DynError + Send + ?Sized> Root<BoxesError> for Box<D> {
    fn root(&self) -> Link<'_> {
        (**self).link()
    }
}

/// `dyn Error`, with or without `Send` and `Sync`.
pub trait DynError: Display {
    fn link(&self) -> Link<'_>;
}

macro_rules! dyn_errors {
    ($($object:ty),*) => {$(
        impl DynError for $object {
            fn link(&self) -> Link<'_> {
                self
            }
        }
    )*};
}

dyn_errors!(dyn Error, dyn Error + Send, dyn Error + Send + Sync);
