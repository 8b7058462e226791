//! Waits on tokio's timer.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::{CancellationToken, TimedOut};

/// tokio panics on some instants near the end of time. Thirty years is its own idea of never.
const LONGEST_TIMER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

pub(crate) fn clamp(wait: Duration) -> Duration {
    wait.min(LONGEST_TIMER)
}

/// A wait between attempts.
///
/// The timer is boxed and dropped out of line, so that a future which never waits carries neither
/// its 112 bytes nor the code that drops it.
#[must_use]
pub struct Sleep(ManuallyDrop<State>);

enum State {
    /// tokio rounds a zero sleep up to its next millisecond, so a zero wait only yields.
    Yield,
    Timer(Pin<Box<dyn Future<Output = ()> + Send + Sync>>),
    Over,
}

#[cold]
pub fn sleep(wait: Duration) -> Sleep {
    Sleep::new(wait, |timer| timer)
}

/// Ends early when `token` is cancelled.
#[cold]
pub fn sleep_unless_cancelled(wait: Duration, token: &CancellationToken) -> Sleep {
    Sleep::new(wait, |timer| {
        let token = token.clone();
        async move {
            token.run_until_cancelled(timer).await;
        }
    })
}

impl Sleep {
    fn new<F>(wait: Duration, wrap: impl FnOnce(tokio::time::Sleep) -> F) -> Self
    where
        F: Future<Output = ()> + Send + Sync + 'static,
    {
        #[cfg(feature = "test-util")]
        crate::test::record(wait);
        Self(ManuallyDrop::new(match wait {
            Duration::ZERO => State::Yield,
            _ => State::Timer(Box::pin(wrap(tokio::time::sleep(clamp(wait))))),
        }))
    }
}

impl Future for Sleep {
    type Output = ();

    #[cold]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match &mut *self.0 {
            State::Yield => {
                *self.0 = State::Over;
                context.waker().wake_by_ref();
                Poll::Pending
            }
            State::Timer(timer) => timer.as_mut().poll(context),
            State::Over => Poll::Ready(()),
        }
    }
}

impl Drop for Sleep {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        *self.0 = State::Over;
    }
}

/// Takes the attempt pinned, so that the caller's future holds it only once.
pub async fn timeout<F: Future>(
    limit: Option<Duration>,
    attempt: Pin<&mut F>,
) -> Result<F::Output, TimedOut> {
    match limit {
        Some(limit) => tokio::time::timeout(clamp(limit), attempt).await.or(Err(TimedOut)),
        None => Ok(attempt.await),
    }
}

/// A time limit that starts a timer only once the work under it has to wait.
pub(crate) struct Alarm {
    at: tokio::time::Instant,
    timer: Option<Pin<Box<tokio::time::Sleep>>>,
}

impl Alarm {
    pub fn after(limit: Duration) -> Self {
        Self { at: tokio::time::Instant::now() + clamp(limit), timer: None }
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        // Work that uses up tokio's cooperative budget on every poll would starve the timer.
        if tokio::time::Instant::now() >= self.at {
            return Poll::Ready(());
        }
        let at = self.at;
        self.timer
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)))
            .as_mut()
            .poll(context)
    }
}
