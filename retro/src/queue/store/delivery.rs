//! What passes between a worker and its queue: a claimed job, and how its delivery ended.

use std::cmp::Reverse;

use serde::Serialize;

use super::Row;
use super::statements::{LAPSES_TO_DIE, LAPSES_TO_ISOLATE};
use crate::queue::{JobId, JobState};

/// One delivery of a job, as an element of a statement's JSON argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Lease {
    pub job: i64,
    /// The job's token while this delivery lasts.
    #[serde(rename = "fence")]
    pub token: i64,
}

impl Lease {
    pub(super) fn read(row: &Row) -> sqlx::Result<Self> {
        Ok(Self { job: row.integer(0)?, token: row.integer(1)? })
    }
}

/// A job as one delivery got it.
pub struct Claimed {
    pub id: JobId,
    pub token: i64,
    pub task: String,
    pub payload: String,
    pub attempt: u64,
    pub requeues: u64,
    pub max_retries: Option<u64>,
    pub counts: Option<String>,
    pub errors: Option<String>,
    pub started_at: i64,
    pub claimed_at: i64,
    pub was_due_at: i64,
    pub lapses: u64,
    /// Of its payload and errors.
    pub bytes: usize,
    /// Those two were too large to come with the claim, and have not been fetched yet.
    pub lacks_body: bool,
    pub priority: i64,
    /// Where its task stands among the worker's limited ones.
    pub limited: Option<usize>,
}

impl Claimed {
    /// The first `free` jobs, and as many more as fit in `bytes_ahead`.
    pub fn count_within(jobs: &[Self], free: usize, bytes_ahead: usize) -> usize {
        let mut bytes = 0;
        let fits = |job: &&Self| {
            bytes += job.bytes;
            bytes <= bytes_ahead
        };
        jobs.len().min(free) + jobs.iter().skip(free).take_while(fits).count()
    }

    pub(super) fn read_in_line(rows: &[Row]) -> sqlx::Result<Vec<Self>> {
        let mut jobs = rows.iter().map(Self::read).collect::<sqlx::Result<Vec<_>>>()?;
        jobs.sort_unstable_by_key(Self::place_in_line);
        Ok(jobs)
    }

    pub(super) fn place_in_line(&self) -> (Reverse<i64>, i64, i64, JobId) {
        (Reverse(self.priority), self.was_due_at, self.token, self.id)
    }

    fn read(row: &Row) -> sqlx::Result<Self> {
        let payload = row.optional_text(3)?;
        Ok(Self {
            id: row.id()?,
            token: row.integer(1)?,
            task: row.text(2)?.to_owned(),
            payload: payload.unwrap_or_default().to_owned(),
            attempt: row.count(4)?,
            requeues: row.count(5)?,
            max_retries: row.optional_integer(6)?.map(i64::unsigned_abs),
            counts: row.optional_text(7)?.map(str::to_owned),
            errors: row.optional_text(8)?.map(str::to_owned),
            started_at: row.integer(9)?,
            claimed_at: row.integer(10)?,
            was_due_at: row.integer(11)?,
            lapses: row.count(12)?,
            bytes: row.count(13)?.try_into().unwrap_or(usize::MAX),
            lacks_body: payload.is_none(),
            priority: row.integer(14)?,
            limited: None,
        })
    }

    pub fn lease(&self) -> Lease {
        Lease { job: self.id.into(), token: self.token }
    }

    pub fn is_suspect(&self) -> bool {
        self.lapses >= LAPSES_TO_ISOLATE
    }

    pub fn is_on_last_chance(&self) -> bool {
        self.lapses + 1 >= LAPSES_TO_DIE
    }

    /// Undoes the claim. The time is one less, as the risen token would put it behind its equals.
    pub fn hand_back(&self) -> Settlement {
        self.put_back(self.was_due_at - 1)
    }

    /// Undoes the claim, but for the due time.
    pub fn put_back(&self, due_at: i64) -> Settlement {
        let was_retrying = self.counts.is_some() && self.requeues == 0;
        let state = if was_retrying { JobState::Retrying } else { JobState::Pending };
        Settlement { back_to: Some(due_at), ..Settlement::new(self, state) }
    }
}

/// How a delivery ended: an element of the `settle` statement's JSON argument.
#[derive(Serialize)]
pub struct Settlement {
    #[serde(flatten)]
    pub lease: Lease,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<i64>,
    /// The due time of a job that never started, and so has spent nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_to: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeues: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(skip)]
    pub limited: Option<LimitedClaim>,
}

/// When a job was claimed, and where its task stands among the worker's limited ones.
#[derive(Clone, Copy)]
pub struct LimitedClaim {
    pub task: usize,
    pub at: i64,
}

impl Settlement {
    pub fn new(job: &Claimed, state: JobState) -> Self {
        Self {
            lease: job.lease(),
            limited: job.limited.map(|task| LimitedClaim { task, at: job.claimed_at }),
            state: state.name(),
            delay: None,
            back_to: None,
            requeues: None,
            counts: None,
            errors: None,
            output: None,
            reason: None,
        }
    }

    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        [&mut self.counts, &mut self.errors, &mut self.output].into_iter().flatten()
    }

    pub fn bytes(&self) -> usize {
        [&self.output, &self.errors].into_iter().flatten().map(String::len).sum()
    }
}
