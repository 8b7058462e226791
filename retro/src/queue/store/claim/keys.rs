//! `coalesce` keys: at most one job of a key runs, and it stands for all that were waiting.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Claiming;
use super::parking::{LOCK_HOLDERS, PARK};
use crate::queue::store::error::StoreResult;
use crate::queue::store::{Claimed, Row, Statement, json};

/// `$1`: pairs of a task and a key. Gives their unfinished jobs, and cancelled ones that still run.
const MEMBERS: Statement = Statement {
    postgres: "SELECT member.* FROM json_array_elements($1::json), LATERAL (
            SELECT id, task, coalesce_key, partition_key, has_place, attempts,
                due_at - (SELECT now FROM retro_clock) AS due_in
            FROM retro_jobs WHERE task = value ->> 0 AND coalesce_key = value ->> 1
                AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1) AND state <> 'dead'
            OFFSET 0) AS member",
    sqlite: "SELECT retro_jobs.id, task, coalesce_key, partition_key, has_place, attempts,
            due_at - (SELECT now FROM retro_clock) AS due_in
        FROM json_each($1) CROSS JOIN retro_jobs INDEXED BY retro_jobs_coalesce
        WHERE task = value ->> 0 AND coalesce_key = value ->> 1
            AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1) AND state <> 'dead'",
};

/// `$1`: pairs of a job and the one whose counts it goes on with.
const INHERIT: Statement = Statement {
    postgres: "UPDATE retro_jobs SET (attempts, requeues, lapses, counts, errors, started_at) = (
            SELECT attempts, requeues, lapses, counts, errors, started_at FROM retro_jobs
            WHERE id = (pair.value ->> 1)::bigint)
        FROM json_array_elements($1::json) AS pair WHERE id = ANY (ARRAY[(pair.value ->> 0)::bigint])",
    sqlite: "UPDATE retro_jobs SET (attempts, requeues, lapses, counts, errors, started_at) = (
            SELECT attempts, requeues, lapses, counts, errors, started_at FROM retro_jobs AS earlier
            WHERE earlier.id = pair ->> 1)
        FROM (SELECT value AS pair, value ->> 0 AS job FROM json_each($1)) WHERE id = job",
};

/// `$1`: pairs of a job and the one that runs in its place.
const MERGE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET state = 'merged', merged_into = (pair.value ->> 1)::bigint,
            finished_at = (SELECT now FROM retro_clock)
        FROM json_array_elements($1::json) AS pair
        WHERE id = ANY (ARRAY(SELECT id FROM retro_jobs WHERE id = (pair.value ->> 0)::bigint
            AND state IN ('pending', 'retrying') FOR NO KEY UPDATE SKIP LOCKED))",
    sqlite: "UPDATE retro_jobs SET state = 'merged', merged_into = pair ->> 1,
            finished_at = (SELECT now FROM retro_clock)
        FROM (SELECT value AS pair, value ->> 0 AS job FROM json_each($1))
        WHERE id = job AND state IN ('pending', 'retrying')",
};

struct Member {
    id: i64,
    partition: Option<String>,
    attempts: u64,
    is_running: bool,
    is_backing_off: bool,
}

impl Member {
    fn read(row: &Row) -> StoreResult<Self> {
        let attempts = row.count("attempts")?;
        Ok(Self {
            id: row.integer("id")?,
            partition: row.optional_string("partition_key")?,
            attempts,
            is_running: row.integer("has_place")? == 1,
            is_backing_off: attempts > 0 && row.integer("due_in")? > 0,
        })
    }
}

type Key = (&'static str, String);

fn key_of(job: &Claimed) -> Option<Key> {
    Some((job.task, job.coalesce_key.clone()?))
}

impl Claiming<'_, '_> {
    /// Leaves one candidate of each key that may run, and makes that the key's newest job.
    pub(super) async fn coalesce(&mut self, jobs: Vec<Claimed>) -> StoreResult<Vec<Claimed>> {
        let keyed = || jobs.iter().filter(|job| job.coalesce_key.is_some());
        let tasks: BTreeSet<usize> = keyed().map(|job| job.task_index).collect();
        if tasks.is_empty() {
            return Ok(jobs);
        }
        let is_ours = self.lock_tasks(&tasks, |_, _| true).await?;
        let keys = keyed().filter(|job| is_ours[&job.task_index]).filter_map(key_of).collect();
        let members = self.members(keys).await?;

        let (mut running, mut waiting, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut groups = Vec::new();
        for job in &jobs {
            let Some(key) = key_of(job) else {
                running.push(i64::from(job.id));
                continue;
            };
            let Some(members) = members.get(&key) else { continue };
            // Merging would change the order, so there each job runs, and its key only keeps it alone.
            let is_ordered = self.turns.tasks[job.task_index].is_ordered();
            match members.iter().find(|it| it.is_running || (it.is_backing_off && !is_ordered)) {
                Some(holder) => {
                    waiting.extend((!is_ordered).then_some((holder.id, i64::from(job.id))))
                }
                None if !seen.insert(key) => {}
                None if is_ordered => running.push(job.id.into()),
                None => {
                    let alike: Vec<_> =
                        members.iter().filter(|it| it.partition == job.partition).collect();
                    running.extend(alike.iter().map(|member| member.id).max());
                    groups.push(alike);
                }
            }
        }
        self.park_behind_holders(&waiting).await?;
        self.merge(groups, &running).await?;
        // Some may have been passed over, and lie behind their lane's position now.
        self.turns.forget_positions();
        self.by_id(&running).await
    }

    async fn members(&mut self, keys: BTreeSet<Key>) -> StoreResult<HashMap<Key, Vec<Member>>> {
        let mut members = HashMap::<Key, Vec<Member>>::new();
        for row in self.transaction.rows(MEMBERS, &[json(&keys)?.as_str().into()]).await? {
            let task =
                self.turns.tasks.index_of(row.text("task")?).ok_or(sqlx::Error::RowNotFound)?;
            let key = (self.turns.tasks[task].name, row.text("coalesce_key")?.to_owned());
            members.entry(key).or_default().push(Member::read(&row)?);
        }
        Ok(members)
    }

    /// `waiting` has pairs of a key's holder and a candidate.
    async fn park_behind_holders(&mut self, waiting: &[(i64, i64)]) -> StoreResult<()> {
        let holders: Vec<i64> = waiting.iter().map(|(holder, _)| *holder).collect();
        let locked: HashSet<i64> =
            self.transaction.ids_for(LOCK_HOLDERS, &holders).await?.into_iter().collect();
        let parked = waiting.iter().filter(|(holder, _)| locked.contains(holder));
        self.transaction.execute_for(PARK, &parked.map(|(_, job)| *job).collect::<Vec<_>>()).await
    }

    /// The newest of each group takes over from the one that has come furthest, if it can be locked.
    async fn merge(&mut self, mut groups: Vec<Vec<&Member>>, newest: &[i64]) -> StoreResult<()> {
        groups.retain(|group| group.len() > 1);
        if groups.is_empty() {
            return Ok(());
        }
        let locked: HashSet<i64> =
            self.by_id(newest).await?.iter().map(|job| job.id.into()).collect();
        let (mut heirs, mut merged) = (Vec::new(), Vec::new());
        for group in groups {
            let ids = || group.iter().map(|member| member.id);
            let Some(newest) = ids().max().filter(|id| locked.contains(id)) else { continue };
            let furthest = group.iter().max_by_key(|member| (member.attempts, member.id));
            heirs.extend(furthest.filter(|it| it.id != newest).map(|it| (newest, it.id)));
            merged.extend(ids().filter(|id| *id != newest).map(|id| (id, newest)));
        }
        for (statement, pairs) in [(INHERIT, heirs), (MERGE, merged)] {
            self.transaction.execute(statement, &[json(&pairs)?.as_str().into()]).await?;
        }
        Ok(())
    }
}
