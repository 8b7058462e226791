//! The few numbers of a queue that an alert needs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Error, Queue};

/// What waits and what has failed, for one task.
#[derive(Clone, Debug, Default)]
pub struct TaskGauges {
    pub(super) task: String,
    pub(super) due: u64,
    pub(super) oldest_due: Option<Duration>,
    pub(super) dead: u64,
}

impl TaskGauges {
    /// The task's name.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// How many of its jobs are due and not running, counted up to 100,000.
    pub fn due(&self) -> u64 {
        self.due
    }

    /// How long the oldest of those has been due.
    pub fn oldest_due(&self) -> Option<Duration> {
        self.oldest_due
    }

    /// How many dead letters it has.
    pub fn dead(&self) -> u64 {
        self.dead
    }
}

impl Queue {
    /// The gauges of each task that has a waiting job or a dead letter, in order of name.
    ///
    /// Unlike [`stats`](Self::stats) it reads no finished job but the dead letters, and only the
    /// front of a long line.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn gauges(&self) -> Result<Vec<TaskGauges>, Error> {
        let mut tasks = BTreeMap::<String, TaskGauges>::new();
        for (task, due, oldest_due) in self.store.due_by_task().await? {
            tasks.insert(task.clone(), TaskGauges { task, due, oldest_due, dead: 0 });
        }
        for (task, dead) in self.store.dead_by_task().await? {
            let only_dead = TaskGauges { task: task.clone(), ..TaskGauges::default() };
            tasks.entry(task).or_insert(only_dead).dead = dead;
        }
        Ok(tasks.into_values().collect())
    }
}
