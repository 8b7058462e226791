//! Counting jobs.

use std::collections::{BTreeMap, HashMap};

use super::{Error, JobState, Queue};

/// How many jobs one task has in each state.
#[derive(Clone, Debug)]
pub struct TaskStats {
    task: String,
    counts: HashMap<JobState, u64>,
}

impl TaskStats {
    /// The task's name.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// The number of its jobs in `state`.
    pub fn count(&self, state: JobState) -> u64 {
        self.counts.get(&state).copied().unwrap_or(0)
    }
}

impl Queue {
    /// Counts the jobs of every task, also those that no worker knows, in order of name.
    ///
    /// It reads the whole table.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn stats(&self) -> Result<Vec<TaskStats>, Error> {
        let mut tasks = BTreeMap::<String, HashMap<JobState, u64>>::new();
        for (task, state, count) in self.store.counts().await? {
            tasks.entry(task).or_default().insert(state, count);
        }
        Ok(tasks.into_iter().map(|(task, counts)| TaskStats { task, counts }).collect())
    }
}
