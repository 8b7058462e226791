//! The driver for a request that is used up by sending it, and may not be copied.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::breaker::Permit;
use crate::caller::output::Serves;
use crate::caller::race::{Race, Turn};
use crate::caller::steps::{Attempted, BoxedCounts, Call, Cutoff, Options, Step};
use crate::cold::cold;
use crate::expansion::last_error;
use crate::time::timer::{self, Sleep};
use crate::time::{Stopwatch, Timeline};
use crate::{BreakerOpen, Caller};

/// What an adapter knows: its policy, and how to copy and send its requests.
pub(super) trait Sender<R> {
    type Response;
    type Error;
    type Rules: Serves<Self::Response> + ?Sized;
    type Future: Future<Output = Result<Self::Response, Self::Error>>;

    fn options(&self) -> Options<'_, &Caller<Self::Error, Self::Rules>>;

    fn hedge(&self) -> Option<Duration>;

    /// Gives `None` for a request that can be sent only once.
    fn copy(&self, request: &R) -> Option<R>;

    fn send(&mut self, request: R) -> Self::Future;

    /// The error for a refusal by a breaker that `options` adds to the `Caller`.
    fn when_open(_: BreakerOpen) -> Option<Self::Error> {
        None
    }
}

pin_project_lite::pin_project! {
    /// It is no `async fn`, because tower needs the first request sent before the first poll, and a
    /// type that can be named without a box.
    pub(super) struct Resend<S, R, F, E> {
        #[pin]
        first: Option<F>,
        stage: Stage<F, E>,
        spare: Option<R>,
        call: Call<BoxedCounts, Stopwatch, ()>,
        sender: S,
    }
}

enum Stage<F, E> {
    /// There is a race only under a hedge or a time limit. It is boxed to keep other calls small.
    Attempt(Permit, Option<Box<(Race<F>, Cutoff<E>)>>),
    Wait(Sleep),
    /// With the error, until that has been returned.
    Refused(Option<E>),
}

impl<S: Sender<R, Future = F, Error = E>, R, F: Future<Output = Result<S::Response, E>>, E>
    Resend<S, R, F, E>
{
    /// Makes the first attempt at once, through `send_first`, unless a breaker refuses it.
    #[inline]
    pub fn start(mut sender: S, request: R, send_first: impl FnOnce(&mut S, R) -> F) -> Self {
        let mut call = Call::new(BoxedCounts::NEW, Stopwatch::idle(Timeline::Async), ());
        let (stage, spare) = (Self::before_attempt(&mut call, &sender), sender.copy(&request));
        let first = matches!(stage, Stage::Attempt(..)).then(|| send_first(&mut sender, request));
        Self { first, stage, spare, call, sender }
    }

    #[cfg(feature = "tower")]
    pub fn is_refused(&self) -> bool {
        self.first.is_none()
    }

    #[inline(always)]
    fn before_attempt(call: &mut Call<BoxedCounts, Stopwatch, ()>, sender: &S) -> Stage<F, E> {
        match call.before_attempt(sender.options(), S::when_open) {
            Ok(permit) => {
                let has_race = sender.hedge().is_some() || sender.options().may_drop_attempts();
                let race = || {
                    let cutoff = call.cutoff(sender.options());
                    Box::new((Race::new(sender.hedge(), cutoff.limit), cutoff))
                };
                Stage::Attempt(permit, has_race.then(|| cold(race)))
            }
            Err(refusal) => Stage::Refused(Some(last_error(refusal))),
        }
    }

    #[inline(never)]
    fn poll_race(
        (race, cutoff): &mut (Race<F>, Cutoff<E>),
        mut first: Pin<&mut Option<F>>,
        spare: Option<&R>,
        call: &mut Call<BoxedCounts, Stopwatch, ()>,
        sender: &mut S,
        context: &mut Context<'_>,
    ) -> Poll<Attempted<S::Response, E>> {
        loop {
            let attempted = match ready!(race.poll(first.as_mut(), context)) {
                Turn::Ended(result) => Attempted::returned(result),
                Turn::Cut => cutoff.cut_as_shared(),
                Turn::HedgeIsDue => {
                    let second = spare.and_then(|spare| sender.copy(spare));
                    if let Some(second) = second.filter(|_| call.before_hedge(sender.options())) {
                        race.start_hedge(sender.send(second));
                    }
                    continue;
                }
            };
            if let Some(attempted) = race.judge(attempted, sender.options()) {
                return Poll::Ready(attempted);
            }
        }
    }
}

impl<S: Sender<R, Future = F, Error = E>, R, F: Future<Output = Result<S::Response, E>>, E> Future
    for Resend<S, R, F, E>
{
    type Output = Result<S::Response, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (call, sender, spare) = (this.call, this.sender, this.spare);
        loop {
            let attempted = match this.stage {
                Stage::Attempt(permit, None) => {
                    let Some(first) = this.first.as_mut().as_pin_mut() else {
                        return Poll::Pending;
                    };
                    Attempted::returned(ready!(first.poll(context))).under(permit)
                }
                Stage::Attempt(permit, Some(race)) => ready!(Self::poll_race(
                    race,
                    this.first.as_mut(),
                    spare.as_ref(),
                    call,
                    sender,
                    context
                ))
                .under(permit),
                Stage::Refused(error) => {
                    return error.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
                }
                Stage::Wait(sleep) => {
                    ready!(Pin::new(sleep).poll(context));
                    *this.stage = Self::before_attempt(call, sender);
                    if let Some(request) =
                        spare.take().filter(|_| matches!(this.stage, Stage::Attempt(..)))
                    {
                        *spare = sender.copy(&request);
                        this.first.set(Some(sender.send(request)));
                    }
                    continue;
                }
            };
            // The attempt may hold what the next one needs, such as a place in a concurrency limit.
            this.first.set(None);
            let mut options = sender.options();
            options.can_repeat = spare.is_some();
            match call.after_unhooked_attempt(attempted, options) {
                Step::Return(response) => return Poll::Ready(Ok(response)),
                Step::Fail(failure) => return Poll::Ready(Err(last_error(failure))),
                Step::Continue(wait) => *this.stage = Stage::Wait(timer::sleep(wait)),
            }
        }
    }
}
