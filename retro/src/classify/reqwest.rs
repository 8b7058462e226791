//! Which reqwest errors are worth retrying.
//!
//! *Feature `reqwest`*, which means reqwest 0.13.
//!
//! # Examples
//!
//! ```
//! use retro::reqwest::is_transient;
//!
//! #[retro::retro(on = e: reqwest::Error if is_transient(e) => standard().max_retries(4))]
//! async fn fetch(client: &reqwest::Client, url: &str) -> reqwest::Result<String> {
//!     client.get(url).send().await?.error_for_status()?.text().await
//! }
//! ```

use std::io;

use ::reqwest::Error;

use crate::chain::{Walk, downcast};

/// Whether the error may pass, and the request was certainly not sent: no connection was made.
///
/// A failed name lookup counts. A refused TLS handshake, such as a bad certificate, does not.
#[must_use]
pub fn is_safe_to_retry(error: &Error) -> bool {
    error.is_connect() && (error.is_dns() || is_broken_connection(error))
}

/// Whether the error may pass. The request may have been applied, so it must be idempotent.
///
/// That is all of [`is_safe_to_retry`], a timeout, a connection that was reset or closed before
/// the end of the reply, and a [transient status](crate::http::is_transient) from
/// `error_for_status`. An error that is not recognised is not transient.
#[must_use]
pub fn is_transient(error: &Error) -> bool {
    match error.status() {
        Some(status) => crate::http::is_transient(status),
        None => is_safe_to_retry(error) || is_broken_connection(error),
    }
}

/// Only the chain tells a body cut short from bad JSON: both are `is_decode`.
fn is_broken_connection(error: &Error) -> bool {
    error.is_timeout()
        || Walk::new(Some(error)).any(|link| {
            downcast::<io::Error>(link).is_some_and(crate::io::is_transient)
                || downcast::<hyper::Error>(link).is_some_and(|error| {
                    error.is_incomplete_message() || error.is_canceled() || error.is_closed()
                })
        })
}
