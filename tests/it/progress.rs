//! Starting afresh: `progress` and `reset_after`.

use std::time::Duration;

use retro::{Caller, Reason, retro};
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, secs};
use tokio::time::sleep;

/// Each attempt gets this many bytes and then fails. It is done at 10.
#[retro(
    on = BadConn => custom(|| { *sequences += 1; [1s, 2s, 4s] }).max_retries(2),
    progress = *offset,
    max_duration = 5s,
    attempt = attempt,
)]
async fn download(
    gains: &[u64],
    offset: &mut u64,
    sequences: &mut u32,
    seen: &mut Vec<(u64, u64)>,
) -> Result<(), DbError> {
    seen.push((attempt.elapsed().as_secs(), attempt.remaining().unwrap().as_secs()));
    *offset += gains.get(attempt.number() as usize - 1).unwrap_or(&0);
    if *offset < 10 { Err(BadConn) } else { Ok(()) }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_advances_outlives_every_limit() {
    let (mut sequences, mut seen) = (0, Vec::new());
    assert_eq!(download(&[1; 10], &mut 0, &mut sequences, &mut seen).await, Ok(()));
    assert_eq!(seen[..3], [(0, 5), (1, 4), (2, 4)]);
    assert_eq!((seen.len(), seen[9], sequences), (10, (9, 4), 9));
}

#[tokio::test(start_paused = true)]
async fn one_that_stalls_ends() {
    let (mut sequences, mut seen) = (0, Vec::new());
    assert_eq!(download(&[0, 0, 3], &mut 0, &mut sequences, &mut seen).await, Err(BadConn));
    assert_eq!((seen, sequences), (vec![(0, 5), (1, 4), (3, 2), (4, 4), (6, 2)], 2));
}

#[test]
fn an_ok_rule_sees_progress_and_nan_is_none() {
    #[retro(on = Ok(false) => constant(0s), max_retries = 1, progress = *done)]
    fn poll(done: &mut f64, polls: &mut u32) -> Result<bool, DbError> {
        (*done, *polls) = (*done + 0.125, *polls + 1);
        Ok(*done >= 1.0)
    }
    let mut polls = 0;
    assert_eq!((poll(&mut 0.0, &mut polls), polls), (Ok(true), 8));
    assert_eq!((poll(&mut { f64::NAN }, &mut polls), polls), (Ok(false), 10));
}

#[tokio::test(start_paused = true)]
async fn a_shared_reset_after_restarts_the_functions_own_sequence() {
    #[retro(caller = caller, on = BadConn => custom(|| [1s, 20s]))]
    async fn listen(caller: &Caller<DbError>, script: &Script) -> Result<usize, DbError> {
        let result = script.attempt();
        sleep(secs(if script.attempts() == 3 { 10 } else { 0 })).await;
        result
    }
    let script = Script::cycling([BadConn]);
    assert_eq!(listen(&Caller::new().reset_after(secs(10)), &script).await, Err(BadConn));
    assert_eq!(script.times(), [0, 1000, 21_000, 32_000, 52_000]);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_time_as_long_as_can_be_never_resets() {
    let caller = Caller::new().on_any(retro::constant(secs(1))).max_retries(1);
    let mut retries = caller.reset_after(Duration::MAX).max_duration(Duration::MAX).start();
    assert_eq!([(); 2].map(|()| retries.next(&())), [Ok(secs(1)), Err(Reason::MaxRetries)]);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_breaks_daily_drains_no_budget_and_opens_no_breaker() {
    #[retro(on = _ => constant(1s), reset_after = 1m, budget = budget, breaker = breaker)]
    async fn listen(
        script: &Script,
        budget: &retro::Budget,
        breaker: &retro::Breaker,
    ) -> Result<usize, DbError> {
        tokio::time::sleep(secs(86_400)).await;
        script.attempt()
    }
    let (budget, breaker) = (retro::Budget::new(10, 0.0), retro::Breaker::new(2, 2, secs(30)));
    assert_eq!(listen(&Script::failing(vec![BadConn; 100]), &budget, &breaker).await, Ok(101));
    assert_eq!(budget.balance(), 10.0);
}
