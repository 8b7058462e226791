//! `wasm32-unknown-unknown`, under a JavaScript host.

#[cfg(feature = "tokio")]
use std::sync::mpsc::Receiver;
use std::time::Duration;

#[cfg(feature = "http")]
pub(crate) use web_time::SystemTime;
pub(crate) use web_time::{Instant, Instant as AsyncInstant};

/// tokio's timer has no clock here.
pub(crate) fn is_in_tokio() -> bool {
    false
}

pub(crate) fn runtime_timer(_: AsyncInstant) -> Option<std::future::Pending<()>> {
    None
}

/// The one thread cannot sleep, so a blocking wait spins.
pub(crate) fn sleep(wait: Duration) {
    let start = Instant::now();
    while start.elapsed() < wait {
        std::hint::spin_loop();
    }
}

/// Nothing else runs meanwhile, so no signal can come.
#[cfg(feature = "tokio")]
pub(crate) fn sleep_unless_signalled(wait: Duration, _: &Receiver<()>) {
    sleep(wait);
}

/// `RandomState` has the same keys in every instance here, so all clients would jitter alike.
pub(crate) fn seed() -> u64 {
    js_sys::Math::random().to_bits()
}
