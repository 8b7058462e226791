//! The one policy, written in each way that retro offers.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use retro::tower::RetryLayer;
use retro::{Breaker, Caller, constant, custom, exponential, linear, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::millis;
use tower::{Layer, ServiceExt};

use super::model::Ending;
use super::plan::NOT_YET;
use super::stage::Stage;

/// Hands the error rules to an attribute, to `caller!` or to `retry!`.
macro_rules! with_rules {
    (#[$name:path[$($options:tt)*]] $item:item) => {
        with_rules!(@then attribute, { $name, $item }, $($options)*);
    };
    (caller!($($options:tt)*)) => { with_rules!(@then caller, {}, $($options)*) };
    (retry!($($options:tt)*)) => { with_rules!(@then block, {}, $($options)*) };
    (@then $way:ident, $target:tt, $($options:tt)*) => {
        with_rules! { @$way $target
            on = Corrupt => stop,
            on = ErrNoRows => constant(3ms).max_retries(2).spare_breaker(),
            on = BadConn => exponential(2, 1ms).cap(5ms).max_retries(8),
            on = Busy { wait } => custom(|| [1ms, 2ms, 4ms]).after(*wait).max_after(9ms),
            on = retro::TimedOut => linear(1ms).max_retries(2),
            $($options)*
        }
    };
    (@attribute { $name:path, $item:item } $($policy:tt)*) => { #[$name($($policy)*)] $item };
    (@block {} $($policy:tt)*) => { retro::retry!($($policy)*) };
    (@caller {} $($policy:tt)*) => { retro::caller!(error = DbError, $($policy)*) };
}

pub fn ending(failure: retro::Error<DbError>) -> Ending {
    Err((failure.reason(), failure.attempts(), failure.into_last()))
}

with_rules! {
    #[retro[
        on = Ok(NOT_YET) => constant(2ms).max_retries(2),
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        timeout = stage.plan.timeout,
        deadline = stage.plan.deadline,
        progress = stage.progress(),
        reset_after = stage.plan.reset_after,
        budget = stage.budget,
        breaker = stage.breaker,
        cancel = stage.token,
        on_retry = async |retry| stage.hook(retry),
        on_give_up = |failure| stage.keep(ending(failure)),
    ]]
    pub async fn inline(stage: &Stage) -> Result<u8, DbError> {
        stage.attempt().await
    }
}

#[cfg(feature = "test-util")]
with_rules! {
    #[retro[
        on = Ok(NOT_YET) => constant(2ms).max_retries(2),
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        progress = stage.progress(),
        reset_after = stage.plan.reset_after,
        budget = stage.budget,
        breaker = stage.breaker,
        cancel = stage.token,
        on_retry = |retry| stage.hook(retry),
        on_give_up = |failure| stage.keep(ending(failure)),
    ]]
    pub fn blocking_inline(stage: &Stage) -> Result<u8, DbError> {
        stage.blocking_attempt()
    }
}

with_rules! {
    #[retro[max_retries = stage.plan.max_retries, max_duration = stage.plan.max_duration]]
    pub async fn rules_and_limits(stage: &Stage) -> Result<u8, DbError> {
        stage.attempt().await
    }
}

with_rules! {
    #[retro::task[max_retries = max_retries]]
    pub async fn task(#[state] stage: &Stage, max_retries: Option<u64>) -> Result<u8, DbError> {
        let _ = max_retries;
        stage.attempt().await
    }
}

with_rules! {
    #[retro[
        on = Ok(NOT_YET) => constant(2ms).max_retries(2),
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        timeout = stage.plan.timeout,
        deadline = stage.plan.deadline,
        hedge = stage.plan.hedge,
        progress = stage.progress(),
        reset_after = stage.plan.reset_after,
        budget = stage.budget,
        breaker = stage.breaker,
        cancel = stage.token,
        attempt = attempt,
        on_retry = async |retry| stage.hook(retry),
        on_give_up = |failure| stage.keep(ending(failure)),
    ]]
    pub async fn hedged(stage: &Stage) -> Result<u8, DbError> {
        stage.copy(attempt.is_hedge()).await
    }
}

#[retro(
    caller = caller,
    hedge = stage.plan.hedge,
    cancel = stage.token,
    attempt = attempt,
    on_give_up = |failure| stage.keep(ending(failure)),
)]
pub async fn hedged_over(caller: &Caller<DbError, u8>, stage: &Stage) -> Result<u8, DbError> {
    stage.copy(attempt.is_hedge()).await
}

pub async fn hedged_block(stage: &Stage) -> Result<u8, DbError> {
    with_rules!(retry!(
        on = Ok(NOT_YET) => constant(2ms).max_retries(2),
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        timeout = stage.plan.timeout,
        deadline = stage.plan.deadline,
        hedge = stage.plan.hedge,
        progress = stage.progress(),
        reset_after = stage.plan.reset_after,
        budget = stage.budget,
        breaker = stage.breaker,
        cancel = stage.token,
        attempt = attempt,
        on_retry = async |retry| stage.hook(retry),
        on_give_up = |failure| stage.keep(ending(failure)),
        async { stage.copy(attempt.is_hedge()).await }
    ))
    .await
}

#[cfg(feature = "test-util")]
pub fn blocking_block(caller: &Caller<DbError, u8>, stage: &Stage) -> Result<u8, DbError> {
    retro::retry!(
        caller = caller,
        progress = stage.progress(),
        cancel = stage.token,
        on_give_up = |failure| stage.keep(ending(failure)),
        || stage.blocking_attempt()
    )
}

/// Each connection gives one item at once, which is the progress so far, and then plays its attempt.
pub async fn streamed(stage: &Arc<Stage>) -> Ending {
    let (plan, hooked) = (&stage.plan, Arc::clone(stage));
    let caller = with_rules!(caller!(
        timeout = plan.timeout,
        max_retries = plan.max_retries,
        max_duration = plan.max_duration,
        reset_after = plan.reset_after,
        deadline = plan.deadline,
        budget = Arc::clone(&stage.budget),
        breaker = Arc::clone(&stage.breaker),
        on_retry = move |retry| hooked.hook(retry),
    ));
    let output = &Cell::new(0);
    let open = async |_| {
        let mut attempt = Box::pin(stage.attempt());
        let early = (&mut attempt).now_or_never();
        let end = async move {
            let result = if let Some(result) = early { result } else { attempt.await };
            result.map(|value| output.set(value)).err().map(Err)
        };
        Ok(stream::iter([Ok(stage.progress())])
            .chain(stream::once(end).filter_map(std::future::ready)))
    };
    let items = caller.stream(0, open, |progress: &usize| *progress);
    items.try_for_each(async |_| Ok(())).await.map(|()| output.get()).or_else(ending)
}

pub struct Block<'a>(pub &'a Stage);

with_rules! {
    #[retro[
        max_retries = 0,
        max_duration = self.0.plan.max_duration,
        timeout = self.0.plan.timeout,
        deadline = self.0.plan.deadline,
        progress = self.0.progress(),
        reset_after = self.0.plan.reset_after,
        budget = self.0.budget,
        breaker = self.0.breaker,
        cancel = self.0.token,
        on_retry = |retry| self.0.hook(retry),
        on_give_up = |failure| self.0.keep(ending(failure)),
    ]]
    impl Block<'_> {
        #[retro(
            on = Ok(NOT_YET) => constant(2ms).max_retries(2),
            max_retries = self.0.plan.max_retries,
        )]
        pub async fn method(&mut self) -> Result<u8, DbError> {
            self.0.attempt().await
        }

        #[cfg(feature = "test-util")]
        #[retro(
            on = Ok(NOT_YET) => constant(2ms).max_retries(2),
            max_retries = self.0.plan.max_retries,
            timeout = None,
            deadline = None,
        )]
        pub fn blocking_method(&mut self) -> Result<u8, DbError> {
            self.0.blocking_attempt()
        }
    }
}

#[retro(caller = caller, cancel = stage.token, on_give_up = |failure| stage.keep(ending(failure)))]
pub async fn stored(caller: &Caller<DbError, u8>, stage: &Stage) -> Result<u8, DbError> {
    stage.attempt().await
}

#[cfg(feature = "test-util")]
#[retro(caller = caller, cancel = stage.token, on_give_up = |failure| stage.keep(ending(failure)))]
pub fn blocking_stored(caller: &Caller<DbError, u8>, stage: &Stage) -> Result<u8, DbError> {
    stage.blocking_attempt()
}

/// Every option of its own, and half of the rules, over [`overruled`].
#[retro(
    caller = caller,
    on = Corrupt => stop,
    on = ErrNoRows => constant(3ms).max_retries(2).spare_breaker(),
    on = Ok(NOT_YET) => constant(2ms).max_retries(2),
    max_retries = stage.plan.max_retries,
    max_duration = stage.plan.max_duration,
    timeout = stage.plan.timeout,
    deadline = stage.plan.deadline,
    progress = stage.progress(),
    reset_after = stage.plan.reset_after,
    budget = stage.budget,
    breaker = stage.breaker,
    cancel = stage.token,
    on_give_up = |failure| stage.keep(ending(failure)),
)]
pub async fn layered(caller: &Caller<DbError>, stage: &Stage) -> Result<u8, DbError> {
    stage.attempt().await
}

pub fn overruled(stage: &Arc<Stage>) -> Caller<DbError> {
    let hooked = Arc::clone(stage);
    let caller = with_rules!(caller!(max_retries = 1, reset_after = 1ms, timeout = 2ms => BadConn));
    let open = Breaker::new(1, 1, millis(1));
    open.force_open();
    (caller
        .deadline(millis(1), || BadConn)
        .breaker(open, |_| BadConn)
        .max_duration(millis(1))
        .budget(retro::Budget::new(0, 0.0)))
    .on_retry(move |retry| hooked.hook(retry))
}

pub fn written(stage: &Arc<Stage>) -> Caller<DbError, u8> {
    let (has_ok_rule, hooked) = (stage.plan.has_ok_rule, Arc::clone(stage));
    with_rules!(caller!(
        output = u8,
        on = Ok(NOT_YET) if has_ok_rule => constant(2ms).max_retries(2),
        timeout = stage.plan.timeout,
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        reset_after = stage.plan.reset_after,
        deadline = stage.plan.deadline,
        budget = Arc::clone(&stage.budget),
        breaker = Arc::clone(&stage.breaker),
        on_retry = move |retry| hooked.hook(retry),
    ))
}

pub fn built(stage: &Arc<Stage>) -> Caller<DbError, u8> {
    let (plan, hooked) = (&stage.plan, Arc::clone(stage));
    let hinted = |error: &DbError| match error {
        Busy { wait } => Some(custom(|| [1, 2, 4].map(millis)).after(*wait).max_after(millis(9))),
        _ => None,
    };
    let not_yet = plan.has_ok_rule.then(|| constant(millis(2)).max_retries(2));
    Caller::new()
        .on_ok(move |value| not_yet.clone().filter(|_| *value == NOT_YET))
        .timeout(plan.timeout.unwrap_or(Duration::MAX), || Slow(retro::TimedOut))
        .deadline(plan.deadline.unwrap_or(Duration::MAX), || Slow(retro::TimedOut))
        .breaker(Arc::clone(&stage.breaker), DbError::from)
        .stop_on(|error| *error == Corrupt)
        .on(|error| *error == ErrNoRows, constant(millis(3)).max_retries(2).spare_breaker())
        .on_error(BadConn, exponential(2, millis(1)).cap(millis(5)).max_retries(8))
        .on_with(hinted)
        .on_error(retro::TimedOut, linear(millis(1)).max_retries(2))
        .max_retries(plan.max_retries.unwrap_or(u64::MAX))
        .max_duration(plan.max_duration.unwrap_or(Duration::MAX))
        .reset_after(plan.reset_after.unwrap_or(Duration::MAX))
        .budget(Arc::clone(&stage.budget))
        .on_retry(move |retry| hooked.hook(retry))
}

/// A loop of the user's own, around `Retries`.
pub async fn stepped(caller: &Caller<DbError, u8>, stage: &Stage) -> Ending {
    let mut retries = caller.start();
    for attempt in 1.. {
        match stage.attempt().await {
            Ok(value) => {
                retries.succeed();
                return Ok(value);
            }
            Err(error) => match retries.next(&error) {
                Ok(Duration::ZERO) => {}
                Ok(wait) => tokio::time::sleep(wait).await,
                Err(reason) => return Err((reason, attempt, Some(error))),
            },
        }
    }
    unreachable!()
}

pub async fn through_tower(stage: &Arc<Stage>, is_guarded: bool) -> Result<u8, DbError> {
    let played = Arc::clone(stage);
    let service = tower::service_fn(move |()| {
        let stage = Arc::clone(&played);
        async move { stage.copy(stage.is_running()).await }
    });
    let layer = RetryLayer::new(if is_guarded { written(stage) } else { unguarded(stage) });
    let layer = stage.plan.hedge.into_iter().fold(layer, RetryLayer::hedge);
    layer.layer(service).oneshot(()).await
}

/// With nothing that could refuse or drop an attempt, a layer makes its first in place.
fn unguarded(stage: &Arc<Stage>) -> Caller<DbError, u8> {
    let hooked = Arc::clone(stage);
    with_rules!(caller!(
        output = u8,
        on = Ok(NOT_YET) => constant(2ms).max_retries(2),
        max_retries = stage.plan.max_retries,
        max_duration = stage.plan.max_duration,
        reset_after = stage.plan.reset_after,
        budget = Arc::clone(&stage.budget),
        on_retry = move |retry| hooked.hook(retry),
    ))
}
