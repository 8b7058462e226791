//! A `Caller`'s stored rules, and how an error meets them.

use std::borrow::Borrow;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Decider, Entries, Ledger, Matched};
use crate::decision::Limits;
use crate::time::Stopwatch;
use crate::{BackoffStrategy, Budget, Reason, Retry};

type Test<E, T> = Arc<dyn Fn(&E) -> T + Send + Sync>;
type Hook<E> = Arc<dyn Fn(Retry<'_, E>) + Send + Sync>;
/// The flag asks for stop rules only.
type WrittenRules<E> = Arc<dyn Fn(&E, bool) -> Matched + Send + Sync>;

pub(crate) enum Rule<E> {
    When {
        label: &'static str,
        matches: Test<E, bool>,
        strategy: BackoffStrategy,
    },
    With(Test<E, Option<BackoffStrategy>>),
    Stop(Test<E, bool>),
    /// All the rules of a `caller!`, which are always a policy's first.
    Written {
        count: usize,
        rules: WrittenRules<E>,
    },
}

impl<E> Rule<E> {
    /// How many counts it needs.
    pub fn width(&self) -> usize {
        match self {
            Self::Written { count, .. } => *count,
            _ => 1,
        }
    }

    fn meet(&self, error: &E, rule: usize, stops_only: bool) -> Matched {
        match self {
            Self::When { label, matches, strategy } if !stops_only && matches(error) => {
                Matched::Backoff { rule, label, strategy: strategy.clone() }
            }
            Self::With(choose) if !stops_only => {
                choose(error).map_or(Matched::Nothing, |strategy| Matched::Backoff {
                    rule,
                    label: "on_with",
                    strategy,
                })
            }
            Self::Stop(matches) if matches(error) => Matched::Stop { label: "stop_on" },
            Self::Written { rules, .. } => rules(error, stops_only),
            _ => Matched::Nothing,
        }
    }
}

pub(crate) struct Policy<E> {
    pub rules: Vec<Rule<E>>,
    pub any: Option<BackoffStrategy>,
    pub limits: Limits,
    pub budget: Option<Arc<dyn Borrow<Budget> + Send + Sync>>,
    pub on_retry: Option<Hook<E>>,
    /// `E` has no bounds, so its text is known only where a builder step has seen more of it.
    pub describe: fn(&E) -> Option<&dyn Display>,
}

impl<E> Policy<E> {
    pub fn new() -> Self {
        Self {
            rules: Vec::new(),
            any: None,
            limits: Limits::NONE,
            budget: None,
            on_retry: None,
            describe: |_| None,
        }
    }

    #[inline]
    pub fn budget(&self) -> Option<&Budget> {
        self.budget.as_deref().map(Borrow::borrow)
    }

    /// Reads the clock only if there is a deadline.
    #[inline]
    pub fn stopwatch(&self, start: fn() -> Stopwatch) -> Stopwatch {
        if self.limits.max_duration.is_some() { start() } else { Stopwatch::IDLE }
    }

    #[inline]
    pub fn succeed(&self) {
        if let Some(budget) = self.budget() {
            budget.deposit();
        }
    }

    pub fn decider<'a>(&'a self, stopwatch: Stopwatch, error: Option<&'a E>) -> Decider<'a> {
        let mut decider = Decider { limits: self.limits, stopwatch, ..Decider::NEW };
        decider.budget = self.budget();
        decider.origin.error = error.and_then(self.describe);
        decider
    }

    /// Decides on a failed attempt, and runs the hook if there is to be a retry.
    #[cold]
    pub fn decide(
        &self,
        decider: &Decider<'_>,
        ledger: &mut Entries,
        error: &E,
    ) -> Result<Duration, Reason> {
        let delay = decider.decide(ledger, self.first_match(error))?;
        let Some(hook) = &self.on_retry else { return Ok(delay) };
        let attempt = ledger.retries();
        hook(Retry { attempt, delay, error: Some(error) });
        decider.confirm(attempt, delay)
    }

    fn first_match(&self, error: &E) -> Matched {
        let mut position = 0;
        for rule in &self.rules {
            match rule.meet(error, position, self.any.is_some()) {
                Matched::Nothing => position += rule.width(),
                matched => return matched,
            }
        }
        self.any.clone().map_or(Matched::Nothing, |strategy| Matched::Backoff {
            rule: position,
            label: "on_any",
            strategy,
        })
    }
}

impl<E> Clone for Policy<E> {
    fn clone(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            any: self.any.clone(),
            budget: self.budget.clone(),
            on_retry: self.on_retry.clone(),
            ..*self
        }
    }
}

impl<E> Clone for Rule<E> {
    fn clone(&self) -> Self {
        match self {
            Self::When { label, matches, strategy } => {
                Self::When { label, matches: Arc::clone(matches), strategy: strategy.clone() }
            }
            Self::With(choose) => Self::With(Arc::clone(choose)),
            Self::Stop(matches) => Self::Stop(Arc::clone(matches)),
            Self::Written { count, rules } => {
                Self::Written { count: *count, rules: Arc::clone(rules) }
            }
        }
    }
}
