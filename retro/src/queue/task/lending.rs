//! A job that waits for another lends its slot, so that parents cannot starve their children.

use std::collections::{BTreeMap, HashMap};

use tokio::sync::watch;

use crate::queue::JobId;
use crate::queue::store::Lease;

/// For each attempt that is waiting: the jobs that it waits for, each with its number of waits.
pub type Awaited = HashMap<Lease, BTreeMap<i64, usize>>;

tokio::task_local! {
    /// A task that an attempt spawns does not have it, and so lends nothing.
    pub(super) static LENDER: (watch::Sender<Awaited>, Lease);
}

/// The loan of a slot, which ends when it is dropped.
pub struct Loan {
    awaited: watch::Sender<Awaited>,
    lender: Lease,
    job: i64,
}

impl Loan {
    /// `None` outside a job's attempt.
    pub fn for_job(job: JobId) -> Option<Self> {
        let ((awaited, lender), job) = (LENDER.try_with(Clone::clone).ok()?, job.into());
        awaited.send_modify(|all| *all.entry(lender).or_default().entry(job).or_default() += 1);
        Some(Self { awaited, lender, job })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.awaited.send_modify(|all| {
            let jobs = all.entry(self.lender).or_default();
            if let Some(waits @ 2..) = jobs.remove(&self.job) {
                jobs.insert(self.job, waits - 1);
            }
            if jobs.is_empty() {
                all.remove(&self.lender);
            }
        });
    }
}
