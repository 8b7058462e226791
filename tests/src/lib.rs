//! What the tests share: scripted errors, and real servers on loopback.

pub mod postgres;
pub mod script;

use std::time::Duration;

/// A loopback port on which nothing listens.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Waits for something that is bound to happen. The limit only turns a hang into a failure.
pub async fn eventually(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened().await {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
