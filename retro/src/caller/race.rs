//! An attempt and its hedge, side by side in one future.
//!
//! The second copy wins only with a success, since its failure may be the first one's doing. If both
//! fail, the first's rule decides, with the longer hint, and the result is the later one.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::output::Serves;
use super::rules::Matched;
use super::steps::{Attempted, Options, Shared};
use crate::time::timer::Alarm;

/// The driver pins the first copy, so that an attempt which needs no hedge allocates nothing.
pub struct Race<F> {
    is_first_running: bool,
    second: Option<Pin<Box<F>>>,
    failed: Option<FailedCopy>,
    hedge: Option<Alarm>,
    cutoff: Option<Alarm>,
}

/// What is kept of a copy that failed while the other was running.
struct FailedCopy {
    was_first: bool,
    matched: Option<Box<Matched>>,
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
        Self { is_first_running: true, second: None, failed: None, hedge, cutoff }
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

    /// Gives the copy that has ended back if it ends the attempt. Otherwise it is dropped here, as it may
    /// hold what the other copy is waiting for.
    #[inline]
    pub fn judge<T, E, R>(
        &mut self,
        attempted: Attempted<T, E, R>,
        options: Options<'_, impl Shared<E, Output: Serves<T>>>,
    ) -> Option<Attempted<T, E, R>> {
        if !self.is_running() && self.failed.is_none() {
            return Some(attempted);
        }
        let mut attempted = attempted.shared_rules(options);
        let is_retried = attempted.matched.as_deref().is_some_and(Matched::is_backoff);
        let is_first = !self.is_first_running;
        match self.failed.take() {
            _ if attempted.is_success() => {}
            Some(FailedCopy { was_first, matched }) => {
                let later = attempted.matched.take();
                let (first, second) = if was_first { (matched, later) } else { (later, matched) };
                attempted.matched =
                    first.map(|first| Box::new(first.with_hint_of(second.as_deref())));
            }
            None if is_first && !is_retried => {}
            None => {
                self.failed = Some(FailedCopy { was_first: is_first, matched: attempted.matched });
                return None;
            }
        }
        self.second = None;
        Some(attempted)
    }
}
