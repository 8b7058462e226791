//! A success through a healthy breaker, alone and beside another thread, and under the options for
//! a slow dependency.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use layered::{Execute, Service, Stack};
use retro::{Breaker, Caller, Scope, retro};
use seatbelt::{RecoveryInfo, ResilienceContext};

use crate::measure::{Case, Group};
use crate::success::{case, pair};
use crate::work::*;

type Failsafe = failsafe::StateMachine<
    failsafe::failure_policy::ConsecutiveFailures<failsafe::backoff::Constant>,
    (),
>;

const OPEN_FOR: Duration = Duration::from_secs(30);

static BREAKER: Breaker = Breaker::new(5, 10, OPEN_FOR);
static CALLER: LazyLock<Caller<Fault>> = LazyLock::new(
    || retro::caller!(error = Fault, on = Fault::Busy => constant(1s), breaker = &BREAKER => Fault::Fatal),
);
/// With the cheaper of its two policies.
static FAILSAFE: LazyLock<Failsafe> = LazyLock::new(|| {
    let policy =
        failsafe::failure_policy::consecutive_failures(5, failsafe::backoff::constant(OPEN_FOR));
    failsafe::Config::new().failure_policy(policy).build()
});
static RECLOSER: LazyLock<recloser::Recloser> = LazyLock::new(recloser::Recloser::default);
static ASYNC_RECLOSER: LazyLock<recloser::AsyncRecloser> =
    LazyLock::new(|| recloser::Recloser::default().into());

/// Its type cannot be named, so it stands behind a closure that makes a whole run of calls.
static SEATBELT: LazyLock<Box<dyn Fn(u64) + Send + Sync>> = LazyLock::new(|| {
    let clock = runtime().block_on(async { tick::Clock::new_tokio() });
    let layer = seatbelt::breaker::Breaker::layer("breaker", &ResilienceContext::new(&clock))
        .recovery_with(|result: &Outcome, _| match result {
            Ok(_) => RecoveryInfo::never(),
            Err(_) => RecoveryInfo::retry(),
        })
        .rejected_input_error(|_, _| Fault::Fatal);
    let service = (layer, Execute::new(bare)).into_service();
    Box::new(move |times| {
        for id in 0..times {
            black_box(complete(service.execute(black_box(id))).ok());
        }
    })
});

async fn bare(id: u64) -> Outcome {
    Ok(fetch::<Fault>(id).await? + 1)
}

fn blocking_bare(id: u64) -> Outcome {
    Ok(query::<Fault>(id)? + 1)
}

macro_rules! with_options {
    ($($name:ident $(, $blocking:ident)?: { $($option:tt)* })*) => {$(
        with_options!(@one $name $(, $blocking)?: {
            on = Fault::Busy => exponential(2, 10ms).cap(1s).max_retries(3), $($option)*
        });
    )*};
    (@one $name:ident: { $($policy:tt)* }) => {
        #[retro($($policy)*)]
        async fn $name(id: u64) -> Outcome {
            Ok(fetch::<Fault>(id).await? + 1)
        }
    };
    (@one $name:ident, $blocking:ident: { $($policy:tt)* }) => {
        with_options!(@one $name: { $($policy)* });

        #[retro($($policy)*)]
        fn $blocking(id: u64) -> Outcome {
            Ok(query::<Fault>(id)? + 1)
        }
    };
}

with_options! {
    unguarded, blocking_unguarded: {}
    guarded, blocking_guarded: { breaker = &BREAKER => Fault::Fatal }
    in_any_scope: {}
    hedged: { hedge = 10ms }
    limited: { deadline = 5s => Fault::Fatal }
}

#[inline(never)]
fn unscoped() -> Case {
    case!("no scope", [0], None, |id| complete(in_any_scope(id)))
}

pub fn groups() -> Vec<Group> {
    use failsafe::{CircuitBreaker as Blocking, futures::CircuitBreaker as Awaited};
    let awaited = vec![
        case!("#[retro], with none", [0], Some(size_of_val(&unguarded(0))), |id| complete(
            unguarded(id)
        )),
        case!("#[retro]", [0], Some(size_of_val(&guarded(0))), |id| complete(guarded(id))),
        case!("Caller", [0], None, |id| complete(CALLER.call_async(|| bare(id)))),
        case!("failsafe", [0], None, |id| complete(Awaited::call(&*FAILSAFE, bare(id)))),
        case!("recloser", [0], None, |id| complete(ASYNC_RECLOSER.call(bare(id)))),
        Case { name: "seatbelt", run: |times| SEATBELT(times), ..unscoped() },
    ];
    let blocking = vec![
        case!("#[retro], with none", [0], None, |id| blocking_unguarded(id)),
        case!("#[retro]", [0], None, |id| blocking_guarded(id)),
        case!("Caller", [0], None, |id| CALLER.call(|| blocking_bare(id))),
        case!("failsafe", [0], None, |id| Blocking::call(&*FAILSAFE, || blocking_bare(id))),
        case!("recloser", [0], None, |id| RECLOSER.call(|| blocking_bare(id))),
    ];
    let slow = vec![
        case!("hedge", [0], Some(size_of_val(&hedged(0))), |id| complete(hedged(id))),
        case!("deadline", [0], Some(size_of_val(&limited(0))), |id| complete(limited(id))),
        unscoped(),
        Case {
            name: "in a scope",
            run: |times| Scope::new().max_retries(3).run_blocking(|| (unscoped().run)(times)),
            ..unscoped()
        },
    ];
    let slow = Group { name: "async, for a slow dependency".into(), cases: slow };
    pair("a breaker", awaited, blocking).into_iter().chain([slow]).collect()
}

/// Each thread makes the same number of calls. Times are the best of nine.
pub fn report_sharing(groups: &[Group]) {
    println!("\n{:<34} ns on one thread  on each of two", groups[0].name);
    for case in &groups[0].cases {
        let nanoseconds = |threads| {
            let start = Instant::now();
            std::thread::scope(|scope| {
                (0..threads).for_each(|_| drop(scope.spawn(|| (case.run)(case.repeats))));
            });
            start.elapsed().as_secs_f64() * 1e9 / case.repeats as f64
        };
        let best = |threads| (0..9).map(|_| nanoseconds(threads)).fold(f64::MAX, f64::min);
        println!("  {:<32} {:>16.1} {:>15.1}", case.name, best(1), best(2));
    }
}
