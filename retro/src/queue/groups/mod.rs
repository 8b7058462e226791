//! Dead letters, grouped by their cause.

mod fold;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use self::fold::Template;
use super::record::time;
use super::store::{Death, Store};
use super::{DeadReason, Error, JobId, Queue};

/// The dead letters of one task that have the same reason, and the same last error but for its ids
/// and numbers.
#[derive(Clone, Debug)]
pub struct DeadGroup {
    key: String,
    task: String,
    reason: Option<DeadReason>,
    error: String,
    pub(super) first_at: i64,
    pub(super) last_at: i64,
    ids: Vec<JobId>,
}

impl DeadGroup {
    /// A short name for its cause, which stays the same as jobs join and leave it.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The name of its task.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// Why its jobs are dead.
    pub fn reason(&self) -> Option<DeadReason> {
        self.reason
    }

    /// Their last error, with `#` for each id or number in which they differ.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// When the first of them died.
    pub fn first_at(&self) -> SystemTime {
        time(self.first_at)
    }

    /// When the last of them died.
    pub fn last_at(&self) -> SystemTime {
        time(self.last_at)
    }

    /// Its jobs, in order: for [`Queue::replay_listed`] and [`Queue::purge_listed`].
    pub fn ids(&self) -> &[JobId] {
        &self.ids
    }
}

impl Queue {
    /// Groups the dead letters of one task, or of all, by their cause. The largest group is first.
    ///
    /// A host's name and an HTTP status tell causes apart. It reads every dead letter.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn dead_groups(&self, task: Option<&str>) -> Result<Vec<DeadGroup>, Error> {
        Ok(read(&self.store, task).await?)
    }
}

pub(super) async fn read(store: &Store, task: Option<&str>) -> sqlx::Result<Vec<DeadGroup>> {
    let mut groups = HashMap::<Vec<u8>, (DeadGroup, Template)>::new();
    let add = |death: Death<'_>| {
        let variables = fold::variables(&death.error);
        let cause = cause(&death, fold::shape(&death.error, &variables));
        let (group, template) = groups.entry(cause).or_insert_with_key(|cause| {
            (empty(cause, &death), Template::new(&death.error, &variables))
        });
        template.compare(&death.error, &variables);
        group.first_at = group.first_at.min(death.at);
        group.last_at = group.last_at.max(death.at);
        group.ids.push(death.id);
    };
    store.for_each_death(task, add).await?;
    let finish = |(mut group, template): (DeadGroup, Template)| {
        group.ids.sort_unstable();
        DeadGroup { error: template.into_text(), ..group }
    };
    let mut groups: Vec<_> = groups.into_values().map(finish).collect();
    groups.sort_by_key(|group| Reverse((group.ids.len(), group.last_at, group.ids[0])));
    Ok(groups)
}

/// A task's name has no NUL, so two causes never run together.
fn cause(death: &Death<'_>, shape: Vec<u8>) -> Vec<u8> {
    let reason = death.reason.map_or("", DeadReason::name);
    [death.task.as_bytes(), reason.as_bytes(), &shape].join(&0)
}

fn empty(cause: &[u8], death: &Death<'_>) -> DeadGroup {
    DeadGroup {
        key: format!("{:016x}", fnv(cause)),
        task: death.task.to_owned(),
        reason: death.reason,
        error: String::new(),
        first_at: death.at,
        last_at: death.at,
        ids: Vec::new(),
    }
}

/// FNV-1a. Unlike the standard hasher it is the same in every build, so a link keeps working.
fn fnv(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
