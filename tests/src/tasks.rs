//! A task that does as its payload says, and notes each attempt.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use retro::queue::{Job, JobState, Queue, Worker};
use retro::{Attempt, CancellationToken};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Step {
    #[error("rate limited")]
    Limited { wait: Duration },
    #[error("gone")]
    Gone,
    #[error("busy")]
    Busy,
    #[error("{0}")]
    Fatal(String),
    #[error("flaky")]
    Flaky,
    #[error("unknown")]
    Unmatched,
    /// Waits until the log's gate opens.
    #[error("not an error")]
    Block,
    #[error("not an error")]
    Panic,
}

#[derive(Default)]
pub struct Log {
    pub attempts: Mutex<Vec<(Attempt, Instant)>>,
    pub gate: CancellationToken,
}

impl Log {
    pub fn len(&self) -> usize {
        self.attempts.lock().unwrap().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn attempt(&self, index: usize) -> Attempt {
        self.attempts.lock().unwrap()[index].0.clone()
    }

    /// The id of each attempt's job, in the order that they began.
    pub fn jobs(&self) -> Vec<i64> {
        self.attempts
            .lock()
            .unwrap()
            .iter()
            .map(|(attempt, _)| attempt.job_id().unwrap().into())
            .collect()
    }

    /// The time from each attempt's start to the next one's.
    pub fn gaps(&self) -> Vec<Duration> {
        self.attempts.lock().unwrap().windows(2).map(|pair| pair[1].1 - pair[0].1).collect()
    }
}

/// Attempt `n` takes step `n`. It succeeds, with its number, when the steps run out.
#[retro::task(
    name = "scripted",
    on = Step::Limited { wait } => constant(1h).after(*wait),
    on = Step::Gone => reject,
    on = Step::Busy => requeue,
    on = Step::Fatal => stop,
    on = Step::Flaky => exponential(2, 20ms).max_retries(3),
    max_retries = 4,
    attempt = attempt,
)]
pub async fn scripted(#[state] log: &Log, steps: Vec<Step>) -> Result<u64, Step> {
    log.attempts.lock().unwrap().push((attempt.clone(), Instant::now()));
    match steps.get(attempt.number() as usize - 1) {
        Some(Step::Block) => log.gate.cancelled().await,
        Some(Step::Panic) => panic!("as scripted"),
        Some(error) => return Err(error.clone()),
        None => {}
    }
    Ok(attempt.number())
}

pub fn job(steps: impl IntoIterator<Item = Step>) -> Job<u64> {
    scripted::job(steps.into_iter().collect())
}

pub fn worker(queue: &Queue) -> (Worker, Arc<Log>) {
    let log = Arc::new(Log::default());
    (Worker::new(queue).register(scripted::handler(Arc::clone(&log))), log)
}

/// Dies of this error.
#[retro::task(on = _ => stop)]
pub async fn fail(error: String) -> Result<u64, String> {
    Err(error)
}

/// Enqueues jobs of these two tasks, and runs a worker until they have finished.
pub async fn run_all(queue: &Queue, jobs: impl IntoIterator<Item = Job<u64>>) {
    let jobs = queue.enqueue_all(jobs).await.unwrap();
    let running = crate::store::start(worker(queue).0.register(fail::handler()));
    for job in jobs.iter().rev() {
        if !matches!(job.state().await.unwrap(), JobState::Dead | JobState::Succeeded) {
            let _ = job.wait().await;
        }
    }
    running.stop().await.unwrap();
}
