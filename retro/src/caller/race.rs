//! An attempt and its hedge, side by side in one future.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::time::timer::Alarm;

/// The copies are pinned by the driver, so that nothing is allocated or spawned.
pub struct Race<'a, F> {
    first: Pin<&'a mut Option<F>>,
    second: Pin<&'a mut Option<F>>,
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

impl<'a, F: Future> Race<'a, F> {
    #[inline]
    pub fn new(
        first: Pin<&'a mut Option<F>>,
        second: Pin<&'a mut Option<F>>,
        hedge: Option<Duration>,
        cutoff: Option<Duration>,
    ) -> Self {
        Self { first, second, hedge: hedge.map(Alarm::after), cutoff: cutoff.map(Alarm::after) }
    }

    pub fn start_hedge(&mut self, copy: F) {
        self.second.set(Some(copy));
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.first.is_some() || self.second.is_some()
    }

    #[inline]
    pub fn next_turn(&mut self) -> impl Future<Output = Turn<F::Output>> {
        poll_fn(|context| self.poll(context))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Turn<F::Output>> {
        for copy in [&mut self.first, &mut self.second] {
            if let Some(Poll::Ready(result)) = copy.as_mut().as_pin_mut().map(|it| it.poll(context))
            {
                copy.set(None);
                return Poll::Ready(Turn::Ended(result));
            }
        }
        let mut has_rung = |alarm: &mut Option<Alarm>| {
            alarm.take_if(|alarm| alarm.poll(context).is_ready()).is_some()
        };
        if has_rung(&mut self.cutoff) {
            self.first.set(None);
            self.second.set(None);
            Poll::Ready(Turn::Cut)
        } else if has_rung(&mut self.hedge) {
            Poll::Ready(Turn::HedgeIsDue)
        } else {
            Poll::Pending
        }
    }
}
