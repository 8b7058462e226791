//! One attempt of a job, and the decision on its failure.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::attempt::ATTEMPT;
use super::outcome::{Chain, Outcome};
use super::payload::Fields;
use crate::attempt::JobRun;
use crate::backoff::Sequence;
use crate::call::{Decider, Entries, Ledger, Matched};
use crate::chain::{Links, Text};
use crate::decision::Limits;
use crate::events::Origin;
use crate::queue::DeadReason;
use crate::queue::store::Claimed;
use crate::time::Stopwatch;
use crate::time::timer;
use crate::{Attempt, CancellationToken, TimedOut};

/// Nobody waits on a job, so it can honour a much longer hint than a call.
const DEFAULT_MAX_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// After this many requeues in a row each one waits, so that a job cannot spin.
const FREE_REQUEUES: u64 = 10;
const REQUEUE_WAIT: Duration = Duration::from_secs(1);

pub struct Delivery {
    pub(crate) job: Arc<Claimed>,
    pub(crate) abandon: CancellationToken,
    pub(crate) max_output: usize,
}

pub struct TaskLimits {
    pub max_retries: u64,
    pub max_duration: Option<Duration>,
    pub timeout: Option<Duration>,
    pub soft_timeout: Option<Duration>,
}

pub enum Verdict {
    Rule(Matched),
    Reject,
    Requeue,
}

/// Exists to state the one bound on a task's error.
pub fn text<E: Display>(error: Option<&E>) -> &dyn Display {
    error.map_or(&TimedOut, |error| error)
}

impl Delivery {
    pub fn fields(&self) -> Result<Fields<'_>, Outcome> {
        Fields::parse(&self.job.payload)
    }

    pub fn start(&self, limits: TaskLimits) -> Run<'_> {
        let earlier = self.job.claimed_at.saturating_sub(self.job.started_at);
        let earlier = Duration::from_millis(earlier.try_into().unwrap_or(0));
        Run { delivery: self, limits, earlier, stopwatch: Stopwatch::asynchronous() }
    }
}

pub struct Run<'a> {
    delivery: &'a Delivery,
    limits: TaskLimits,
    /// From the start of the job's first attempt to the start of this one.
    earlier: Duration,
    stopwatch: Stopwatch,
}

impl Run<'_> {
    pub fn attempt(&self) -> Attempt {
        let Delivery { job, abandon, .. } = self.delivery;
        Attempt {
            cancel: Some(abandon.clone()),
            job: Some(JobRun {
                id: job.id.into(),
                earlier: self.earlier,
                soft_timeout: self.limits.soft_timeout,
            }),
            ..Attempt::new(job.attempt, self.stopwatch, self.limits.max_duration)
        }
    }

    pub async fn finish<F: Future>(
        &self,
        reads_attempt: bool,
        body: F,
    ) -> Result<F::Output, TimedOut> {
        let attempt = Cell::new(reads_attempt.then(|| self.attempt()));
        timer::timeout(self.limits.timeout, std::pin::pin!(ATTEMPT.scope(attempt, body))).await
    }

    pub fn succeed<T: Serialize>(&self, output: &T) -> Outcome {
        let limit = self.delivery.max_output;
        let cause = match serde_json::to_string(output) {
            Ok(output) if output.len() <= limit => return Outcome::Succeeded { output },
            Ok(output) => format!("is {} bytes, over the limit of {limit}", output.len()),
            Err(error) => format!("does not encode: {error}"),
        };
        Outcome::dead(DeadReason::BadOutput, format!("the task succeeded, but its output {cause}"))
    }

    pub fn fail(
        &self,
        verdict: Verdict,
        sequences: &mut Entries,
        text: &dyn Display,
        causes: Links<'_, Text>,
    ) -> Outcome {
        let job = &*self.delivery.job;
        let error = Chain::new(
            std::iter::once(text.to_string()).chain(causes.map(|cause| cause.0.clone())),
        );
        let decider = Decider {
            limits: Limits {
                max_retries: job.max_retries.unwrap_or(self.limits.max_retries),
                max_duration: self
                    .limits
                    .max_duration
                    .map(|limit| limit.saturating_sub(self.earlier)),
                max_after: DEFAULT_MAX_AFTER,
            },
            stopwatch: self.stopwatch,
            origin: Origin { module: "retro::queue", function: &job.task, error: Some(text) },
            ..Decider::NEW
        };
        let dead = |reason, error| Outcome::Dead { reason: DeadReason::of(reason), error };
        match verdict {
            Verdict::Reject => Outcome::Rejected { error },
            Verdict::Requeue => {
                let wait = if job.requeues < FREE_REQUEUES { Duration::ZERO } else { REQUEUE_WAIT };
                match decider.confirm(job.attempt, wait) {
                    Ok(wait) => Outcome::Requeue { wait, error },
                    Err(reason) => dead(reason, error),
                }
            }
            Verdict::Rule(matched) => {
                let mut ledger = StoredCounts::read(job, &matched, sequences);
                match decider.decide(&mut ledger, matched) {
                    Ok(wait) => Outcome::Retry { wait, counts: ledger.write(), error },
                    Err(reason) => dead(reason, error),
                }
            }
        }
    }
}

/// A job's counts, keyed by matcher so that they survive a deploy which reorders the rules.
struct StoredCounts<'a> {
    counts: BTreeMap<String, u64>,
    label: &'static str,
    sequences: &'a mut Entries,
}

impl<'a> StoredCounts<'a> {
    fn read(job: &Claimed, matched: &Matched, sequences: &'a mut Entries) -> Self {
        let counts = job.counts.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let label = if let Matched::Backoff { label, .. } = matched { label } else { "" };
        Self { counts: counts.unwrap_or_default(), label, sequences }
    }

    fn write(self) -> String {
        serde_json::Value::from_iter(self.counts).to_string()
    }
}

impl Ledger for StoredCounts<'_> {
    fn retries(&self) -> u64 {
        self.counts.values().sum()
    }

    fn entry(&mut self, rule: usize) -> (&mut u64, Option<&mut Sequence>) {
        (self.counts.entry(self.label.to_owned()).or_default(), self.sequences.entry(rule).1)
    }
}
