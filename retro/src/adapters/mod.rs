//! `Caller` in other stacks. They send requests, and hold no policy of their own.

#[cfg(feature = "reqwest-middleware")]
pub(crate) mod middleware;
mod resend;
#[cfg(feature = "tower")]
pub mod tower;
