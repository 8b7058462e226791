//! An attempt under the timeout that a `Caller` may have stored.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::policy::Timeout;
use super::steps::{Attempted, Options};
use crate::time::timer::Alarm;

/// The timeout of the attempt that is running. It is set in place and dropped out of line, so that
/// a call without one pays for little more than a test.
pub struct SharedTimeout<E>(ManuallyDrop<Option<(Alarm, Timeout<E>)>>);

impl<E> SharedTimeout<E> {
    #[inline(always)]
    pub fn none() -> Self {
        Self(ManuallyDrop::new(None))
    }

    /// Clones the timeout, because the `Caller` cannot stay borrowed during the attempt.
    #[inline(always)]
    pub fn start<O: ?Sized>(&mut self, options: Options<'_, E, O>) {
        if let Some(timeout) = options.timeout() {
            self.set(Some(timeout));
        }
    }

    /// Takes the attempt pinned, so that the driver's future holds it only once.
    #[inline(always)]
    pub fn run<'a, F>(&'a mut self, attempt: Pin<&'a mut F>) -> Limited<'a, F, E> {
        Limited { attempt, timeout: self }
    }

    #[cold]
    #[inline(never)]
    fn set(&mut self, timeout: Option<&Timeout<E>>) {
        *self.0 = timeout.map(|timeout| (Alarm::after(timeout.limit), timeout.clone()));
    }

    #[inline(never)]
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<E> {
        match &mut *self.0 {
            Some((alarm, timeout)) => alarm.poll(context).map(|()| (timeout.error)()),
            None => Poll::Pending,
        }
    }
}

impl<E> Drop for SharedTimeout<E> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.set(None);
        }
    }
}

#[must_use]
pub struct Limited<'a, F, E> {
    attempt: Pin<&'a mut F>,
    timeout: &'a mut SharedTimeout<E>,
}

impl<T, E, F: Future<Output = Result<T, E>>> Future for Limited<'_, F, E> {
    type Output = Attempted<T, E>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.attempt.as_mut().poll(context) {
            Poll::Ready(result) => Poll::Ready(Attempted::returned(result)),
            Poll::Pending => self.timeout.poll(context).map(Attempted::timed_out),
        }
    }
}
