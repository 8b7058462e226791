//! A call that succeeds at once, in several shapes.

use crate::measure::Group;

/// A case in which `$call`, with `$id` in scope, stands at each of the listed call sites.
macro_rules! case {
    ($name:expr, [$($site:literal),*], $size:expr, |$id:ident| $call:expr) => {
        crate::measure::Case {
            name: $name,
            repeats: 1_200_000,
            future_size: $size,
            run: |times| {
                const SITES: u64 = [$($site),*].len() as u64;
                for round in 0..times / SITES {
                    $(
                        let $id = std::hint::black_box(round) + $site;
                        std::hint::black_box($call.ok());
                    )*
                }
            },
        }
    };
}
pub(crate) use case;

/// Every contender on one shape. `$rule` tells which rule an error meets, for those that cannot
/// match by themselves. The peers have a single backoff for all rules.
macro_rules! shape {
    (
        $module:ident, $title:literal, $error:ty, sites = $sites:tt, rules = $rules:literal,
        deadline = $deadline:expr, $rule:expr, { $($policy:tt)* }
    ) => {
        mod $module {
            use std::sync::LazyLock;
            use std::time::{Duration, Instant};

            use backon::{BlockingRetryable, Retryable};

            use crate::measure::Group;
            use crate::work::*;

            type Outcome = crate::work::Outcome<$error>;
            const DEADLINE: Option<Duration> = $deadline;
            const RULE: fn(&$error) -> Option<usize> = $rule;
            static CALLER: LazyLock<retro::Caller<$error>> =
                LazyLock::new(|| retro::caller!(error = $error, $($policy)*));

            /// Empty without a deadline, so that it takes no room in a future.
            type Start = [Instant; DEADLINE.is_some() as usize];

            fn start() -> Start {
                std::array::from_fn(|_| Instant::now())
            }

            fn fits(start: Start, wait: Duration) -> bool {
                start.first().zip(DEADLINE)
                    .is_none_or(|(start, limit)| start.elapsed() + wait < limit)
            }

            fn is_retried() -> impl Fn(&$error) -> bool {
                let start = start();
                move |error| RULE(error).is_some() && fits(start, Duration::ZERO)
            }

            async fn bare(id: u64) -> Outcome {
                Ok(fetch::<$error>(id).await? + 1)
            }

            async fn by_hand(id: u64) -> Outcome {
                let start = start();
                let mut retries = [0; $rules];
                loop {
                    let error = match bare(id).await {
                        Ok(value) => return Ok(value),
                        Err(error) => error,
                    };
                    match RULE(&error).and_then(|rule| next_wait(&mut retries[rule])) {
                        Some(wait) if fits(start, wait) => tokio::time::sleep(wait).await,
                        _ => return Err(error),
                    }
                }
            }

            #[retro::retro($($policy)*)]
            async fn attribute(id: u64) -> Outcome {
                Ok(fetch::<$error>(id).await? + 1)
            }

            fn block(id: u64) -> impl Future<Output = Outcome> {
                retro::retry!(error = $error, $($policy)*, async move { Ok(fetch::<$error>(id).await? + 1) })
            }

            fn blocking_block(id: u64) -> Outcome {
                retro::retry!(error = $error, $($policy)*, || Ok(query::<$error>(id)? + 1))
            }

            async fn caller(id: u64) -> Result<u64, retro::Error<$error>> {
                CALLER.call_async(|| bare(id)).await
            }

            #[retro::retro(caller = &CALLER)]
            async fn shared(id: u64) -> Outcome {
                Ok(fetch::<$error>(id).await? + 1)
            }

            async fn backon(id: u64) -> Outcome {
                (|| bare(id)).retry(backon_policy()).when(is_retried()).await
            }

            async fn tokio_retry(id: u64) -> Outcome {
                tokio_retry::RetryIf::start(tokio_retry_policy(), || bare(id), is_retried()).await
            }

            fn blocking_bare(id: u64) -> Outcome {
                Ok(query::<$error>(id)? + 1)
            }

            fn blocking_by_hand(id: u64) -> Outcome {
                let (start, mut retries) = (start(), [0; $rules]);
                loop {
                    let error = match blocking_bare(id) {
                        Ok(value) => return Ok(value),
                        Err(error) => error,
                    };
                    match RULE(&error).and_then(|rule| next_wait(&mut retries[rule])) {
                        Some(wait) if fits(start, wait) => std::thread::sleep(wait),
                        _ => return Err(error),
                    }
                }
            }

            #[retro::retro($($policy)*)]
            fn blocking_attribute(id: u64) -> Outcome {
                Ok(query::<$error>(id)? + 1)
            }

            fn blocking_caller(id: u64) -> Result<u64, retro::Error<$error>> {
                CALLER.call(|| blocking_bare(id))
            }

            #[retro::retro(caller = &CALLER)]
            fn blocking_shared(id: u64) -> Outcome {
                Ok(query::<$error>(id)? + 1)
            }

            fn blocking_backon(id: u64) -> Outcome {
                (|| blocking_bare(id)).retry(backon_policy()).when(is_retried()).call()
            }

            fn blocking_retry(id: u64) -> Outcome {
                let is_retried = is_retried();
                retry::retry(retry_policy(), || sort(blocking_bare(id), &is_retried))
                    .map_err(|failure| failure.error)
            }

            pub fn groups() -> [Group; 2] {
                macro_rules! awaited {
                    ($name:literal, $function:ident) => {
                        super::case!($name, $sites, Some(size_of_val(&$function(0))), |id| {
                            complete($function(id))
                        })
                    };
                }
                let awaited = vec![
                    awaited!("bare", bare),
                    awaited!("hand loop", by_hand),
                    awaited!("#[retro]", attribute),
                    awaited!("retry!", block),
                    awaited!("caller =", shared),
                    awaited!("Caller", caller),
                    awaited!("backon", backon),
                    awaited!("tokio-retry", tokio_retry),
                ];
                let blocking = vec![
                    super::case!("bare", $sites, None, |id| blocking_bare(id)),
                    super::case!("hand loop", $sites, None, |id| blocking_by_hand(id)),
                    super::case!("#[retro]", $sites, None, |id| blocking_attribute(id)),
                    super::case!("retry!", $sites, None, |id| blocking_block(id)),
                    super::case!("caller =", $sites, None, |id| blocking_shared(id)),
                    super::case!("Caller", $sites, None, |id| blocking_caller(id)),
                    super::case!("backon", $sites, None, |id| blocking_backon(id)),
                    super::case!("retry", $sites, None, |id| blocking_retry(id)),
                ];
                super::pair($title, awaited, blocking)
            }
        }
    };
}

pub fn pair(
    title: &str,
    awaited: Vec<crate::measure::Case>,
    blocking: Vec<crate::measure::Case>,
) -> [Group; 2] {
    [
        Group { name: format!("async, {title}"), cases: awaited },
        Group { name: format!("blocking, {title}"), cases: blocking },
    ]
}

shape!(one_rule, "one rule", Fault, sites = [0], rules = 1, deadline = None,
    |error| matches!(error, Fault::Busy).then_some(0),
    { on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3) });

shape!(three_rules, "three rules", Fault, sites = [0], rules = 3, deadline = None,
|error| match error { Fault::Busy => Some(0), Fault::Reset => Some(1),
    Fault::Missing => Some(2), Fault::Fatal => None },
{
    on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3),
    on = Fault::Reset => exponential(2, 10ms).cap(1s).max_retries(3),
    on = Fault::Missing => exponential(2, 10ms).cap(1s).max_retries(3)
});

shape!(string_error, "String in the error", Wordy, sites = [0], rules = 1, deadline = None,
    |error| matches!(error, Wordy::Busy(_)).then_some(0),
    { on = Wordy::Busy => exponential(2, 10ms).cap(1s).max_retries(3) });

shape!(anyhow_error, "anyhow", anyhow::Error, sites = [0], rules = 1, deadline = None,
    |error| matches!(error.downcast_ref(), Some(Fault::Busy)).then_some(0),
    { on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3) });

shape!(four_sites, "four call sites", Fault, sites = [0, 1, 2, 3], rules = 1, deadline = None,
    |error| matches!(error, Fault::Busy).then_some(0),
    { on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3) });

shape!(deadline, "max_duration", Fault, sites = [0], rules = 1,
    deadline = Some(Duration::from_secs(5)),
    |error| matches!(error, Fault::Busy).then_some(0),
    { on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3), max_duration = 5s });

pub fn groups() -> Vec<Group> {
    let shapes = [
        one_rule::groups(),
        three_rules::groups(),
        string_error::groups(),
        anyhow_error::groups(),
        crate::method::groups(),
        four_sites::groups(),
        deadline::groups(),
    ];
    shapes.into_iter().flatten().collect()
}
