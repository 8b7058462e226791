//! Which errors of each client can pass. The crate's root re-exports each module.

#[cfg(feature = "http")]
pub mod http;
pub mod io;
#[cfg(feature = "reqwest")]
pub mod reqwest;
pub mod sqlstate;
#[cfg(feature = "sqlx")]
pub mod sqlx;
