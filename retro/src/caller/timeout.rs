//! An attempt under the timeout or the deadline that a `Caller` may have stored.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::steps::{Attempted, Call, Cutoff, Options};
use crate::cold::cold;
use crate::time::Clock;
use crate::time::timer::Alarm;

/// The timeout of the attempt that is running. It is set in place and dropped out of line, so that
/// a call without one pays for little more than a test.
pub struct SharedTimeout<E>(ManuallyDrop<Option<(Alarm, Cutoff<E>)>>);

impl<E> SharedTimeout<E> {
    #[inline(always)]
    pub fn none() -> Self {
        Self(ManuallyDrop::new(None))
    }

    #[inline(always)]
    pub fn start<L, K, O: ?Sized>(
        &mut self,
        call: &mut Call<L, impl Clock, K>,
        options: Options<'_, E, O>,
    ) {
        if options.terms.shared.is_some_and(|shared| shared.drops_attempts) {
            cold(move || self.set(Some(call.cutoff(options))));
        }
    }

    /// Takes the attempt pinned, so that the driver's future holds it only once.
    #[inline(always)]
    pub fn run<'a, F>(&'a mut self, attempt: Pin<&'a mut F>) -> Limited<'a, F, E> {
        Limited { attempt, timeout: self }
    }

    #[cold]
    #[inline(never)]
    fn set(&mut self, cutoff: Option<Cutoff<E>>) {
        *self.0 = cutoff.and_then(|cutoff| Some((Alarm::after(cutoff.limit?), cutoff)));
    }

    #[inline(never)]
    fn poll<T>(&mut self, context: &mut Context<'_>) -> Poll<Attempted<T, E>> {
        match &mut *self.0 {
            Some((alarm, cutoff)) => alarm.poll(context).map(|()| cutoff.cut_as_shared()),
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
            Poll::Pending => self.timeout.poll(context),
        }
    }
}
