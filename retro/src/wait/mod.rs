//! The only place where a call sleeps.

pub(crate) mod blocking;
#[cfg(feature = "tokio")]
pub(crate) mod timer;
