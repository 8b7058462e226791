//! A `Budget` shared by many calls.

use std::sync::Arc;

#[cfg(feature = "test-util")]
use retro::test::VirtualClock;
use retro::{Budget, Caller, Reason, constant, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};

#[retro(on = BadConn => constant(0s).max_retries(3), budget = budget)]
fn call(script: &Script, budget: &Budget) -> Result<usize, DbError> {
    script.attempt()
}

/// Empties the budget, and gives the number of retries that it paid for.
fn drain(budget: &Budget) -> usize {
    #[retro(on = _ => constant(0s).max_retries(1000), budget = &budget)]
    fn run(script: &Script, budget: &Budget) -> Result<usize, DbError> {
        script.attempt()
    }
    let script = Script::cycling([BadConn]);
    run(&script, budget).unwrap_err();
    script.attempts() - 1
}

fn succeed(times: usize, budget: &Budget) {
    (0..times).for_each(|_| assert_eq!(call(&Script::failing([]), budget), Ok(1)));
}

#[test]
fn a_total_outage_adds_only_the_budgets_retries() {
    for threads in [1, 8] {
        let (script, budget) = (Script::cycling([BadConn]), Budget::new(10, 0.1));
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    (0..1000 / threads)
                        .for_each(|_| assert_eq!(call(&script, &budget), Err(BadConn)))
                });
            }
        });
        assert_eq!(script.attempts(), 1010);
    }
}

#[test]
fn successes_refill_it_exactly_and_up_to_its_capacity() {
    for (share, successes, tokens) in [(0.1, 9, 0), (0.1, 10, 1), (1.0 / 3.0, 3, 1), (0.1, 500, 2)]
    {
        let budget = Budget::new(2, share);
        assert_eq!(drain(&budget), 2);
        succeed(successes, &budget);
        assert_eq!(drain(&budget), tokens, "{successes} × {share}");
    }
}

#[test]
fn odd_budgets_never_panic() {
    let cases = [
        (0, 1.0, 0),
        (2, -1.0, 0),
        (2, f64::NAN, 0),
        (2, f64::NEG_INFINITY, 0),
        (2, f64::INFINITY, 2),
    ];
    for (capacity, share, refilled) in cases {
        let budget = Budget::new(capacity, share);
        assert_eq!(drain(&budget), capacity as usize);
        succeed(5, &budget);
        assert_eq!(drain(&budget), refilled);
    }
    assert_eq!(drain(&Budget::new(u32::MAX, f64::MAX)), 1000);
}

#[test]
fn a_retry_that_another_limit_refuses_takes_no_token() {
    let budget = Budget::new(10, 0.0);
    call(&Script::cycling([BadConn]), &budget).unwrap_err();
    call(&Script::cycling([Corrupt]), &budget).unwrap_err();
    assert_eq!(drain(&budget), 7);
}

#[test]
fn running_out_under_an_ok_rule_returns_that_ok_and_refills_nothing() {
    #[retro(
        on = Ok(..10) => constant(0s).max_retries(50),
        budget = budget,
        on_give_up = |_| Err(Corrupt),
    )]
    fn poll(script: &Script, budget: &Arc<Budget>) -> Result<usize, DbError> {
        script.attempt()
    }
    let (script, budget) = (Script::failing([]), Arc::new(Budget::new(8, 1.0)));
    assert_eq!(poll(&script, &budget), Ok(9));
    assert_eq!(drain(&budget), 0);
    assert_eq!(poll(&script, &budget), Ok(10));
    assert_eq!(drain(&budget), 1);
}

#[cfg(feature = "test-util")]
#[test]
fn a_callers_budget_serves_calls_own_loops_and_the_attribute() {
    static BUDGET: Budget = Budget::new(3, 1.0);
    #[retro(caller = caller)]
    fn annotated(caller: &Caller<DbError>) -> Result<(), DbError> {
        Ok(())
    }
    let _clock = VirtualClock::start();
    let caller = Caller::new().on_any(constant(secs(1))).budget(&BUDGET);
    let failure = caller.call(|| Err::<(), _>(BadConn)).unwrap_err();
    assert_eq!((failure.reason(), failure.attempts()), (Reason::BudgetExhausted, 4));

    caller.call(|| Ok(())).unwrap();
    caller.start().succeed();
    annotated(&caller).unwrap();
    let written = retro::caller!(error = DbError, on = _ => constant(1s), budget = &BUDGET);
    assert_eq!(written.call(|| Err::<(), _>(BadConn)).unwrap_err().attempts(), 4);
}

#[test]
fn the_balance_shows_the_tokens_left() {
    let budget = std::sync::Arc::new(Budget::new(2, 0.25));
    let caller = retro::Caller::new().on_any(retro::constant(std::time::Duration::ZERO));
    let mut retries = caller.budget(std::sync::Arc::clone(&budget)).start();
    retries.next(&()).unwrap();
    retries.succeed();
    assert_eq!(budget.balance(), 1.25);
}
