//! A job's counts, keyed by matcher so that they survive a deploy which reorders the rules.

use std::collections::BTreeMap;

use crate::backoff::Sequence;
use crate::caller::rules::RuleId;
use crate::caller::steps::{BoxedCounts, Counts};
use crate::queue::store::Claimed;

pub(super) struct StoredCounts<'a> {
    attempt: u64,
    counts: BTreeMap<String, u64>,
    sequences: &'a mut BoxedCounts,
}

impl<'a> StoredCounts<'a> {
    pub fn read(job: &Claimed, sequences: &'a mut BoxedCounts) -> Self {
        let counts = job.counts.as_deref().and_then(|json| serde_json::from_str(json).ok());
        Self { attempt: job.attempt, counts: counts.unwrap_or_default(), sequences }
    }

    pub fn write(self) -> String {
        serde_json::Value::from_iter(self.counts).to_string()
    }
}

impl Counts for StoredCounts<'_> {
    fn attempt(&self) -> u64 {
        self.attempt
    }

    fn retries(&self) -> u64 {
        self.counts.values().sum()
    }

    fn entry(&mut self, rule: RuleId) -> (u64, Option<&mut Sequence>) {
        (self.counts.get(rule.label).copied().unwrap_or(0), self.sequences.entry(rule).1)
    }

    fn end_attempt(&mut self, retried_by: Option<RuleId>) {
        if let Some(rule) = retried_by {
            *self.counts.entry(rule.label.to_owned()).or_default() += 1;
        }
    }
}
