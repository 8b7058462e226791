//! Each macro under another crate name, which no expansion may assume.

#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, clippy::pedantic, clippy::nursery)]
#![allow(clippy::missing_errors_doc)]

use std::io::{self, ErrorKind};

/// A stored policy.
pub fn stored() -> again::Caller<io::Error> {
    again::caller!(crate = again, error = io::Error, on = ErrorKind::TimedOut => standard())
}

/// The attribute, with every option.
#[again::retro(
    crate = ::again,
    on = ErrorKind::TimedOut => custom(|| [1s]),
    on = Ok(0) => { again::standard() },
    max_duration = 1m,
    max_retries = limit,
    timeout = 1s,
    cancel = token,
    budget = budget,
    attempt = attempt,
    on_retry = |_| {},
    on_give_up = |_| Ok(0),
)]
pub async fn fetch(
    limit: u8,
    token: &again::CancellationToken,
    budget: &again::Budget,
) -> io::Result<u64> {
    Ok(attempt.number())
}

/// A task, with every option.
#[again::task(
    crate = again,
    name = "files.read",
    on = ErrorKind::NotFound if path.is_empty() => reject,
    on = ErrorKind::WouldBlock => requeue,
    on = again::TimedOut => custom(|| [1s]),
    on = _ if attempt.number() < *limit => standard(),
    max_retries = retries,
    max_duration = 1d,
    timeout = 30s,
    soft_timeout = 25s,
    attempt = attempt,
)]
pub async fn read(#[state] limit: &u64, #[state] retries: u8, path: String) -> io::Result<String> {
    std::future::ready(Ok(format!("{path} {limit} {retries} {}", attempt.number()))).await
}

/// The derive.
#[derive(Debug, thiserror::Error, again::Transparent)]
#[transparent(crate = again)]
#[error(transparent)]
pub struct Failure(io::Error);
