//! retro on `wasm32-unknown-unknown`, where clocks and process ids fail only at run time.

#![cfg(target_family = "wasm")]

use std::io::{self, ErrorKind};
use std::time::Duration;

use wasm_bindgen::prelude::wasm_bindgen;

#[derive(Debug, thiserror::Error, retro::Transparent)]
#[error(transparent)]
struct App(io::Error);

#[retro::retro(on = ErrorKind::TimedOut => constant(5ms).max_retries(2), attempt = attempt)]
fn blocks() -> Result<Duration, App> {
    if attempt.number() < 3 { Err(App(ErrorKind::TimedOut.into())) } else { Ok(attempt.elapsed()) }
}

/// Gives a jittered wait, which must differ between two runs.
#[wasm_bindgen]
pub async fn check() -> String {
    let jittered = retro::random(Duration::from_secs(3_600)).delays().next();
    retro_executors::check_all().await;
    assert!(blocks().unwrap() >= Duration::from_millis(10));
    let date = http::HeaderValue::from_static("Fri, 01 Jan 2100 00:00:00 GMT");
    let hint = retro::http::retry_after(&[(http::header::RETRY_AFTER, date)].into_iter().collect());
    assert!(hint > Some(Duration::from_secs(3_600)));
    format!("{jittered:?}")
}
