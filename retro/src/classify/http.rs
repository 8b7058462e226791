//! Which HTTP responses are worth retrying, and how long they ask to wait.

use std::time::{Duration, UNIX_EPOCH};

use ::http::header::RETRY_AFTER;
use ::http::{HeaderMap, StatusCode};

use crate::platform::SystemTime;

/// Whether the status is 408, 429, 500, 502, 503 or 504.
#[must_use]
pub fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

/// The wait that a `Retry-After` header asks for, in seconds, whole or not, or as a date.
///
/// A past date is zero, a huge number saturates, and anything else is `None`. Give the result to
/// [`after`](crate::BackoffStrategy::after), which uses the rule's own wait for zero and `None`.
///
/// # Examples
///
/// ```
/// let mut headers = http::HeaderMap::new();
/// headers.insert("retry-after", 30.into());
/// assert_eq!(retro::http::retry_after(&headers), Some(std::time::Duration::from_secs(30)));
/// ```
#[must_use]
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    // RFC 9110 allows no fraction, but servers send one.
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX));
    }
    let date = httpdate::parse_http_date(value).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(date.saturating_sub(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?))
}
