//! What the manual says a call does, written without retro.

use std::collections::HashMap;
use std::time::Duration;

use retro::Reason;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::millis;

use super::plan::{Cancel, NOT_YET, Plan};

/// All that can be seen of a call.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub attempts: u64,
    /// Those that an attempt followed.
    pub waits: Vec<Duration>,
    pub hooks: Vec<(u64, Duration)>,
    pub events: Vec<String>,
    pub tokens_left: Option<u32>,
    pub ending: Option<Ending>,
}

pub type Ending = Result<u8, (Reason, u64, Option<DbError>)>;

pub fn predict(plan: &Plan) -> Trace {
    let mut model = Model {
        plan,
        trace: Trace { tokens_left: plan.tokens, ..Trace::default() },
        counts: HashMap::new(),
        now: Duration::ZERO,
    };
    model.trace.ending = Some(model.run());
    model.trace
}

struct Model<'a> {
    plan: &'a Plan,
    trace: Trace,
    counts: HashMap<&'static str, u64>,
    /// Since the call last started afresh.
    now: Duration,
}

impl Model<'_> {
    fn run(&mut self) -> Ending {
        let plan = self.plan;
        if plan.cancel == Some(Cancel::AtOnce) {
            return self.give_up(Reason::Cancelled, None);
        }
        for step in &plan.steps {
            self.trace.attempts += 1;
            let attempt = self.trace.attempts;
            let limit = plan.timeout.unwrap_or(Duration::MAX);
            self.now += step.takes.min(limit);
            let result =
                if step.takes > limit { Err(Slow(retro::TimedOut)) } else { step.result.clone() };
            match result {
                Ok(NOT_YET) if plan.has_ok_rule => {}
                Ok(value) => {
                    self.trace.tokens_left = self.trace.tokens_left.map(|left| left + 1);
                    self.trace.tokens_left = self.trace.tokens_left.min(plan.tokens);
                    return Ok(value);
                }
                Err(_) => {}
            }
            let was_healthy =
                step.takes <= limit && plan.reset_after.is_some_and(|time| step.takes >= time);
            if was_healthy || (plan.has_progress && step.advances) {
                (self.counts, self.now) = Default::default();
            }
            match (self.retry(&result), result) {
                (Ok(_), result) if plan.cancel == Some(Cancel::InHook(attempt)) => {
                    return self.give_up(Reason::Cancelled, result.err());
                }
                (Ok(wait), _) => self.trace.waits.push(wait),
                (Err(reason), result) => {
                    let ending = self.give_up(reason, result.clone().err());
                    return if reason == Reason::Cancelled { ending } else { result.or(ending) };
                }
            }
        }
        unreachable!("the last step succeeds")
    }

    fn retry(&mut self, result: &Result<u8, DbError>) -> Result<Duration, Reason> {
        let (plan, attempt) = (self.plan, self.trace.attempts);
        let (rule, waits): (_, &[u64]) = match result {
            Ok(_) => ("not yet", &[2, 2]),
            Err(ErrNoRows) => ("no rows", &[3, 3]),
            Err(BadConn) => ("bad connection", &[1, 2, 4, 5, 5, 5, 5, 5]),
            Err(Busy { .. }) => ("busy", &[1, 2, 4]),
            Err(Slow(_)) => ("slow", &[0, 1]),
            Err(Corrupt | Stopped(_)) => return Err(Reason::NotRetriable),
        };
        let total = self.counts.values().sum();
        let count = self.counts.entry(rule).or_default();
        let wait = waits.get(*count as usize).filter(|_| plan.max_retries != Some(total));
        *count += 1;
        let wait = match (wait.ok_or(Reason::MaxRetries)?, result) {
            (_, Err(Busy { wait })) if *wait > millis(9) => return Err(Reason::MaxAfter),
            (_, Err(Busy { wait })) if !wait.is_zero() => *wait,
            (wait, _) => millis(*wait),
        };
        let fits = |now: Duration| plan.max_duration.is_none_or(|limit| now + wait < limit);
        if !fits(self.now) {
            return Err(Reason::MaxDuration);
        } else if plan.cancel == Some(Cancel::InAttempt(attempt)) {
            return Err(Reason::Cancelled);
        } else if self.trace.tokens_left == Some(0) {
            return Err(Reason::BudgetExhausted);
        }
        self.trace.hooks.push((attempt, wait));
        self.now += plan.hook_takes;
        if !fits(self.now) {
            return Err(Reason::MaxDuration);
        }
        self.trace.tokens_left = self.trace.tokens_left.map(|left| left - 1);
        self.trace.events.push(format!("retrying {attempt} {wait:?}"));
        self.now += wait;
        Ok(wait)
    }

    fn give_up(&mut self, reason: Reason, last: Option<DbError>) -> Ending {
        let attempts = self.trace.attempts;
        self.trace.events.push(format!("giving up {attempts} {reason:?}"));
        Err((reason, attempts, last))
    }
}
