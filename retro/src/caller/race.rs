//! An attempt and its hedge, side by side in one future.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::output::Serves;
use super::steps::{Attempted, Options, Shared};
use crate::time::timer::Alarm;

/// The driver pins the first copy, so that an attempt which needs no hedge allocates nothing.
pub struct Race<F> {
    is_first_running: bool,
    second: Option<Pin<Box<F>>>,
    hedge: Option<Alarm>,
    cutoff: Option<Alarm>,
}

pub enum Turn<R> {
    /// A copy has ended.
    Ended(R),
    HedgeIsDue,
    /// Time is up, and both copies have been dropped.
    Cut,
}

impl<F: Future> Race<F> {
    #[inline]
    pub fn new(hedge: Option<Duration>, cutoff: Option<Duration>) -> Self {
        let (hedge, cutoff) = (hedge.map(Alarm::after), cutoff.map(Alarm::after));
        Self { is_first_running: true, second: None, hedge, cutoff }
    }

    pub fn start_hedge(&mut self, copy: F) {
        self.second = Some(Box::pin(copy));
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_first_running || self.second.is_some()
    }

    #[inline]
    pub fn next_turn(
        &mut self,
        mut first: Pin<&mut Option<F>>,
    ) -> impl Future<Output = Turn<F::Output>> {
        poll_fn(move |context| self.poll(first.as_mut(), context))
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        mut first: Pin<&mut Option<F>>,
        context: &mut Context<'_>,
    ) -> Poll<Turn<F::Output>> {
        if let Some(Poll::Ready(result)) = first.as_mut().as_pin_mut().map(|it| it.poll(context)) {
            first.set(None);
            self.is_first_running = false;
            return Poll::Ready(Turn::Ended(result));
        }
        if let Some(Poll::Ready(result)) = self.second.as_mut().map(|it| it.as_mut().poll(context))
        {
            self.second = None;
            return Poll::Ready(Turn::Ended(result));
        }
        let mut has_rung = |alarm: &mut Option<Alarm>| {
            alarm.take_if(|alarm| alarm.poll(context).is_ready()).is_some()
        };
        if has_rung(&mut self.cutoff) {
            first.set(None);
            (self.is_first_running, self.second) = (false, None);
            Poll::Ready(Turn::Cut)
        } else if has_rung(&mut self.hedge) {
            Poll::Ready(Turn::HedgeIsDue)
        } else {
            Poll::Pending
        }
    }

    /// Gives the copy that has ended back if it ends the attempt. Otherwise it is dropped here.
    #[inline]
    pub fn judge<T, E, R>(
        &mut self,
        attempted: Attempted<T, E, R>,
        options: Options<'_, impl Shared<E, Output: Serves<T>>>,
    ) -> Option<Attempted<T, E, R>> {
        let is_decided = !self.is_running() || !attempted.is_failure(options);
        if is_decided {
            self.second = None;
        }
        is_decided.then_some(attempted)
    }
}
