//! All of a queue's jobs, counted by task and state, and by when they finished.

use std::collections::{BTreeMap, HashMap};

use crate::queue::JobState;
use crate::queue::store::Store;
use crate::queue::store::browsing::Tally;
use crate::queue::store::error::StoreResult;

pub const MINUTE: i64 = 60_000;
pub const MINUTES: usize = 60;

pub struct Census {
    pub tasks: BTreeMap<String, HashMap<JobState, u64>>,
    /// When the first of `minutes` began. The last is still going on.
    pub since: i64,
    pub minutes: [Finished; MINUTES],
}

#[derive(Clone, Copy, Default)]
pub struct Finished {
    pub succeeded: u64,
    /// Dead or rejected.
    pub failed: u64,
}

pub async fn read(store: &Store) -> StoreResult<Census> {
    let since = (store.probe().await? / MINUTE + 1 - MINUTES as i64) * MINUTE;
    let minutes = [Finished::default(); MINUTES];
    let mut census = Census { tasks: BTreeMap::new(), since, minutes };
    store.census(since, |tally| census.add(&tally)).await?;
    Ok(census)
}

impl Census {
    fn add(&mut self, tally: &Tally<'_>) {
        let task = self.tasks.entry(tally.task.to_owned()).or_default();
        *task.entry(tally.state).or_default() += tally.jobs;
        let Some(minute) = tally.minute else { return };
        // A new minute may have begun since the census did.
        let minute = &mut self.minutes[(minute as usize).min(MINUTES - 1)];
        match tally.state {
            JobState::Succeeded => minute.succeeded += tally.jobs,
            JobState::Dead | JobState::Rejected => minute.failed += tally.jobs,
            _ => {}
        }
    }

    pub fn count(&self, task: &str, state: JobState) -> u64 {
        self.tasks.get(task).and_then(|counts| counts.get(&state)).copied().unwrap_or(0)
    }

    pub fn total(&self, state: JobState) -> u64 {
        self.tasks.values().filter_map(|counts| counts.get(&state)).sum()
    }
}
