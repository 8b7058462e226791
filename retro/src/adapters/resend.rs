//! The driver for a request that is used up by sending it, and may not be copied.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::time::Duration;

use crate::Caller;
use crate::caller::output::Serves;
use crate::caller::race::{Race, Turn};
use crate::caller::steps::{Attempted, BoxedCounts, Call, Options, Step, no_error};
use crate::expansion::last_error;
use crate::time::{Stopwatch, Timeline, timer};

pub(super) type Progress = Call<BoxedCounts, Stopwatch, ()>;

#[inline(always)]
pub(super) fn start_clock() -> Stopwatch {
    Stopwatch::start(Timeline::Async)
}

#[inline(always)]
pub(super) fn begin(stopwatch: Stopwatch) -> Progress {
    Call::new(BoxedCounts::NEW, stopwatch, ())
}

/// After a first attempt that an adapter has made itself, as it can where no option guards one.
#[inline]
pub(super) fn after_first<T, E, O: Serves<T> + ?Sized>(
    caller: &Caller<E, O>,
    stopwatch: Stopwatch,
    result: Result<T, E>,
    has_spare: bool,
) -> ControlFlow<Result<T, E>, (Progress, Duration)> {
    let mut call = begin(stopwatch);
    match call.after_unhooked_attempt(Attempted::returned(result), options(caller, has_spare)) {
        Step::Return(value) => Break(Ok(value)),
        Step::Fail(error) => Break(Err(last_error(error))),
        Step::Continue(wait) => Continue((call, wait)),
    }
}

/// With no spare copy of the request, its result is the call's.
#[inline(always)]
pub(super) fn options<E, O: ?Sized>(
    caller: &Caller<E, O>,
    has_spare: bool,
) -> Options<'_, &Caller<E, O>> {
    let options = Options::over(caller);
    if has_spare { options } else { options.with_max_retries(0) }
}

/// `copy` gives `None` for a request that can be sent only once.
pub(super) async fn resend<R, T, E, O, F>(
    caller: &Caller<E, O>,
    hedge: Option<Duration>,
    mut call: Progress,
    mut request: R,
    copy: impl Fn(&R) -> Option<R>,
    mut send: impl FnMut(R) -> F,
) -> Result<T, E>
where
    O: Serves<T> + ?Sized,
    F: Future<Output = Result<T, E>>,
{
    loop {
        let permit = match call.before_attempt(options(caller, true), no_error) {
            Ok(permit) => permit,
            Err(refusal) => return Err(last_error(refusal)),
        };
        let spare = copy(&request);
        let attempted = {
            let cutoff = call.cutoff(options(caller, true));
            let (first, second) = (pin!(Some(send(request))), pin!(None));
            let mut race = Race::new(first, second, hedge, cutoff.limit);
            loop {
                let attempted = match race.next_turn().await {
                    Turn::Ended(result) => Attempted::returned(result),
                    Turn::Cut => cutoff.cut_as_shared(),
                    Turn::HedgeIsDue => {
                        let second = spare.as_ref().and_then(&copy);
                        if let Some(second) =
                            second.filter(|_| call.before_hedge(options(caller, true)))
                        {
                            race.start_hedge(send(second));
                        }
                        continue;
                    }
                };
                if !race.is_running() || !attempted.is_failure(options(caller, true)) {
                    break attempted.under(&permit);
                }
            }
        };
        let wait = match call.after_unhooked_attempt(attempted, options(caller, spare.is_some())) {
            Step::Return(value) => return Ok(value),
            Step::Fail(error) => return Err(last_error(error)),
            Step::Continue(wait) => wait,
        };
        request = granted(spare);
        timer::sleep(wait).await;
    }
}

pub(super) fn granted<R>(spare: Option<R>) -> R {
    spare.expect("no retry is granted without a spare")
}
