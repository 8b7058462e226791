//! Waits that block the thread.

use std::time::Duration;

use crate::platform;

#[cold]
pub fn block(wait: Duration) {
    #[cfg(feature = "test-util")]
    if crate::test::absorb(wait) {
        return;
    }
    platform::sleep(wait);
}

/// Ends early when `token` is cancelled. It needs no runtime.
#[cfg(feature = "tokio")]
#[cold]
pub fn block_unless_cancelled(wait: Duration, token: &crate::CancellationToken) {
    use std::sync::{Arc, mpsc};
    use std::task::{Context, Wake, Waker};

    // A channel rather than `park`, which would swallow the program's own unparks.
    struct Signal(mpsc::Sender<()>);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }

    #[cfg(feature = "test-util")]
    if crate::test::absorb(wait) {
        return;
    }
    let (signal, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(signal)));
    let mut cancelled = std::pin::pin!(token.cancelled());
    if cancelled.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        platform::sleep_unless_signalled(wait, &woken);
    }
}
