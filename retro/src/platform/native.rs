//! A target with a whole standard library.

use std::hash::{BuildHasher, RandomState};
#[cfg(feature = "tokio")]
use std::sync::mpsc::Receiver;
pub(crate) use std::thread::sleep;
#[cfg(feature = "tokio")]
use std::time::Duration;
pub(crate) use std::time::Instant;
#[cfg(not(feature = "tokio"))]
pub(crate) use std::time::Instant as AsyncInstant;
#[cfg(feature = "http")]
pub(crate) use std::time::SystemTime;

/// It follows paused time, and outside a runtime it is the system's.
#[cfg(feature = "tokio")]
pub(crate) use tokio::time::Instant as AsyncInstant;

#[cfg(feature = "tokio")]
pub(crate) fn is_in_tokio() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

/// tokio's timer, inside a tokio runtime.
#[cfg(feature = "tokio")]
pub(crate) fn runtime_timer(at: AsyncInstant) -> Option<tokio::time::Sleep> {
    is_in_tokio().then(|| tokio::time::sleep_until(at))
}

#[cfg(not(feature = "tokio"))]
pub(crate) fn is_in_tokio() -> bool {
    false
}

#[cfg(not(feature = "tokio"))]
pub(crate) fn runtime_timer(_: AsyncInstant) -> Option<std::future::Pending<()>> {
    None
}

#[cfg(feature = "tokio")]
pub(crate) fn sleep_unless_signalled(wait: Duration, signal: &Receiver<()>) {
    let _ = signal.recv_timeout(wait);
}

/// Each `RandomState` has new keys, and the process id separates forked children. Unlike rand's
/// thread generator, this works in a thread's destructors and needs no cipher crate.
pub(crate) fn seed() -> u64 {
    // WASI has no processes, and asking for an id panics.
    let process = if cfg!(target_os = "wasi") { 0 } else { std::process::id() };
    RandomState::new().hash_one(process)
}
