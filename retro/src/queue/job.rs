//! A job before it is stored, and its id afterwards.

use std::fmt;
use std::marker::PhantomData;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::store::{NewJob, delay_millis};
use crate::backoff::Count;

/// PostgreSQL's index entries end near 2,700 bytes, and escaping can make a key six times longer.
const MAX_NAME_BYTES: usize = 200;
const MAX_KEY_BYTES: usize = 256;

/// A job's id. A queue never gives the same one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(pub(super) i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl From<i64> for JobId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

impl From<JobId> for i64 {
    fn from(id: JobId) -> Self {
        id.0
    }
}

/// Which of the due jobs a worker claims first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// In the order in which they became due.
    #[default]
    Normal,
    /// Before every normal job that the worker could take, of any task.
    High,
}

/// Work to [enqueue](super::Queue::enqueue), whose output is a `T`.
///
/// A task's `job` function makes one, and so does [`Job::named`].
#[must_use = "a job does nothing until it is enqueued"]
pub struct Job<T> {
    task: String,
    /// A payload that does not encode is reported when the job is enqueued.
    payload: Result<String, String>,
    delay: Duration,
    max_retries: Option<u64>,
    unique_key: Option<String>,
    priority: Priority,
    output: PhantomData<fn() -> T>,
}

impl Job<serde_json::Value> {
    /// A job for the task of this name, which this program need not have.
    ///
    /// `payload` must encode as a JSON object, keyed by the task's parameter names.
    pub fn named(task: impl Into<String>, payload: impl Serialize) -> Self {
        let payload = match super::faithful::members_to_json(&payload) {
            Ok(json) if json.starts_with('{') => Ok(json),
            Ok(_) => Err("its payload must be a JSON object, keyed by parameter name".to_owned()),
            Err(error) => Err(format!("its payload does not encode: {error}")),
        };
        Self::new(task.into(), payload)
    }
}

impl<T> Job<T> {
    pub(super) fn new(task: String, payload: Result<String, String>) -> Self {
        Self {
            task,
            payload,
            delay: Duration::ZERO,
            max_retries: None,
            unique_key: None,
            priority: Priority::Normal,
            output: PhantomData,
        }
    }

    /// Runs it no sooner than `delay` after it is enqueued.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Replaces the task's overall `max_retries` for this job. A rule's own limit still holds.
    pub fn max_retries(mut self, retries: impl Count) -> Self {
        self.max_retries = Some(retries.count());
        self
    }

    /// While an unfinished job of the same task has this key, enqueueing gives that job's handle
    /// and stores nothing. A key is at most 256 bytes.
    pub fn unique(mut self, key: impl Into<String>) -> Self {
        self.unique_key = Some(key.into());
        self
    }

    /// Sets its priority, which a retry and a replay keep.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    pub(super) fn without_output(self) -> Job<()> {
        let Self { task, payload, delay, max_retries, unique_key, priority, .. } = self;
        Job { task, payload, delay, max_retries, unique_key, priority, output: PhantomData }
    }

    pub(super) fn check(self, max_payload: usize) -> Result<NewJob, Error> {
        let Self { task, .. } = self;
        check_name(&task).map_err(|rule| Error::BadJob(format!("a task's {rule}")))?;
        if let Some(length) =
            self.unique_key.as_ref().map(String::len).filter(|&n| n > MAX_KEY_BYTES)
        {
            return Err(Error::BadJob(format!(
                "its unique key is {length} bytes, over the limit of {MAX_KEY_BYTES}"
            )));
        }
        let payload = self.payload.map_err(Error::BadJob)?;
        if payload.len() > max_payload {
            return Err(Error::PayloadTooLarge { size: payload.len(), limit: max_payload });
        }
        Ok(NewJob {
            task,
            payload,
            delay: delay_millis(self.delay),
            max_retries: self.max_retries.map(|limit| limit.try_into().unwrap_or(i64::MAX)),
            priority: (self.priority == Priority::High).then_some(1),
            // As JSON, because PostgreSQL's text cannot hold a NUL.
            unique_key: self.unique_key.map(|key| serde_json::Value::String(key).to_string()),
        })
    }
}

/// The error is the rule that it breaks.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("name is 1 to {MAX_NAME_BYTES} bytes, with no control characters"));
    }
    Ok(())
}

impl<T> Clone for Job<T> {
    fn clone(&self) -> Self {
        Self {
            task: self.task.clone(),
            payload: self.payload.clone(),
            unique_key: self.unique_key.clone(),
            ..*self
        }
    }
}

/// It leaves out the payload and the key, which may be secret.
impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("task", &self.task)
            .field("delay", &self.delay)
            .field("max_retries", &self.max_retries)
            .field("is_unique", &self.unique_key.is_some())
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
