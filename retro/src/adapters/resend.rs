//! The driver for a request that is used up by sending it, and may not be copied.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::time::Duration;

use crate::Caller;
use crate::caller::output::Serves;
use crate::caller::race::{Race, Turn};
use crate::caller::steps::{Attempted, Call, Entries, Options, Terms};
use crate::expansion::last_result;
use crate::time::{Stopwatch, Timeline, timer};

pub(super) type Progress = Call<Entries, Stopwatch, ()>;

#[inline(always)]
pub(super) fn start_clock<E, O: ?Sized>(caller: &Caller<E, O>) -> Stopwatch {
    Terms::NONE.over(caller).terms.stopwatch(Timeline::Async)
}

#[inline(always)]
pub(super) fn begin(stopwatch: Stopwatch) -> Progress {
    Caller::__begin(Entries::NEW, stopwatch, ())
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
    match Attempted::returned(result).after_unhooked_attempt(&mut call, options(caller, has_spare))
    {
        Break(ending) => Break(last_result(ending)),
        Continue(wait) => Continue((call, wait)),
    }
}

/// With no spare copy of the request, its result is the call's.
#[inline(always)]
pub(super) fn options<E, O: ?Sized>(caller: &Caller<E, O>, has_spare: bool) -> Options<'_, E, O> {
    let terms = if has_spare { Terms::NONE } else { Terms::NONE.max_retries(0) };
    terms.over(caller)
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
        let pass = match call.before_attempt(options(caller, true)) {
            Ok(pass) => pass,
            Err(refusal) => return last_result(Err(refusal)),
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
                            second.filter(|_| call.before_hedge(options(caller, true).terms))
                        {
                            race.start_hedge(send(second));
                        }
                        continue;
                    }
                };
                if !race.is_running() || !attempted.is_failure(options(caller, true)) {
                    break attempted.admitted(&pass);
                }
            }
        };
        let wait =
            match attempted.after_unhooked_attempt(&mut call, options(caller, spare.is_some())) {
                Break(ending) => return last_result(ending),
                Continue(wait) => wait,
            };
        request = granted(spare);
        timer::sleep(wait).await;
    }
}

pub(super) fn granted<R>(spare: Option<R>) -> R {
    spare.expect("no retry is granted without a spare")
}
