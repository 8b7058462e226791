//! Partitions: sorting jobs into them, and giving each a turn.
//!
//! In the statements, lanes 0 to 3 are the main, suspect, partition and delayed one.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::limits::Group;
use super::parking::{DELAY, PARK_BEHIND};
use super::turns::{LaneKey, Walk};
use super::{Claiming, Offer, in_turns};
use crate::queue::store::error::StoreResult;
use crate::queue::store::{Claimed, Statement, json, lane};

/// The most jobs that one claim gives a partition, or moves out of the delayed lane.
const SORTED_AT_ONCE: usize = 1_000;
/// How long a lane is left alone once none of its partitions has room.
const REST: Duration = Duration::from_millis(50);

/// `$1`: the task, `$2`: the most jobs.
const UNSORTED: Statement = Statement {
    postgres: "SELECT id, payload FROM retro_jobs
        WHERE task = $1 AND lane BETWEEN 0 AND 1 AND finished_at IS NULL AND state IN ('pending', 'retrying')
            AND length(partition_key) IS NULL
        ORDER BY lane, priority, due_at, id LIMIT $2",
    sqlite: "SELECT id, payload FROM retro_jobs INDEXED BY retro_jobs_lanes
        WHERE task = $1 AND lane BETWEEN 0 AND 1 AND finished_at IS NULL AND state IN ('pending', 'retrying')
            AND partition_key IS NULL
        LIMIT $2 + 0",
};

/// `$1`: pairs of a job and its partition.
const SORT: Statement = Statement {
    postgres: "UPDATE retro_jobs SET partition_key = value ->> 1, priority = (priority > 0)::int,
            lane = CASE WHEN lane = 1 THEN 1 WHEN due_at > (SELECT now FROM retro_clock) THEN 3 ELSE 2 END
        FROM json_array_elements($1::json)
        WHERE id = ANY (ARRAY[(value ->> 0)::bigint]) AND state IN ('pending', 'retrying')",
    sqlite: "UPDATE retro_jobs SET partition_key = pair ->> 1, priority = priority > 0,
            lane = CASE WHEN lane = 1 THEN 1 WHEN due_at > (SELECT now FROM retro_clock) THEN 3 ELSE 2 END
        FROM (SELECT value AS pair, value ->> 0 AS job FROM json_each($1))
        WHERE id = job AND state IN ('pending', 'retrying')",
};

/// `$1`: the task, `$2`: the priority, `$3`: the most jobs. Moves jobs that have become due.
const PROMOTE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET lane = 2 WHERE id = ANY (ARRAY(
            SELECT id FROM retro_jobs WHERE task = $1 AND lane = 3 AND priority = $2
                AND due_at <= (SELECT now FROM retro_clock) AND finished_at IS NULL
            ORDER BY due_at, id LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED))",
    sqlite: "UPDATE retro_jobs SET lane = 2 WHERE id IN (
            SELECT id FROM retro_jobs INDEXED BY retro_jobs_lanes WHERE task = $1 AND lane = 3 AND priority = $2
                AND due_at <= (SELECT now FROM retro_clock) AND finished_at IS NULL
            ORDER BY due_at, id LIMIT $3 + 0)",
};

/// `$1`: the task, `$2`: the priority, `$3`: the partition to go on after, `$4`: the most partitions.
/// It leaps through the index, so the length of a partition costs nothing.
const WALK: Statement = Statement {
    postgres: "WITH RECURSIVE walk (name, place) AS (
            SELECT $3, 0::bigint UNION ALL
            SELECT (SELECT partition_key FROM retro_jobs WHERE task = $1 AND lane = 2 AND priority = $2
                AND partition_key > name AND finished_at IS NULL AND state IN ('pending', 'retrying')
                ORDER BY partition_key, due_at LIMIT 1), place + 1
            FROM walk WHERE name IS NOT NULL AND place < $4
        )
        SELECT name FROM walk WHERE name IS NOT NULL AND place > 0",
    sqlite: "WITH RECURSIVE walk (name, place) AS (
            SELECT $3, 0 UNION ALL
            SELECT (SELECT partition_key FROM retro_jobs INDEXED BY retro_jobs_partitions
                WHERE task = $1 AND lane = 2 AND priority = $2
                    AND partition_key > name AND finished_at IS NULL AND state IN ('pending', 'retrying')
                ORDER BY partition_key LIMIT 1), place + 1
            FROM walk WHERE name IS NOT NULL AND place < $4
        )
        SELECT name FROM walk WHERE name IS NOT NULL AND place > 0",
};

/// `$1`: the task, `$2`: partitions. Gives the unfinished job with the lowest id in each.
pub(in crate::queue::store) const HEADS: Statement = Statement {
    postgres: "SELECT head.* FROM json_array_elements_text($2::json), LATERAL (
            SELECT id, partition_key, lane, due_at - (SELECT now FROM retro_clock) AS due_in FROM retro_jobs
            WHERE task = $1 AND partition_key BETWEEN value AND value AND finished_at IS NULL
            ORDER BY partition_key, id LIMIT 1) AS head",
    sqlite: "SELECT head.id, partition_key, lane, due_at - (SELECT now FROM retro_clock) AS due_in
        FROM json_each($2) AS wanted CROSS JOIN retro_jobs AS head ON head.id = (
            SELECT min(id) FROM retro_jobs INDEXED BY retro_jobs_order
            WHERE task = $1 AND partition_key = wanted.value AND finished_at IS NULL)",
};

/// `$1`: the task, `$2`: partitions, `$3`: the priority, `$4`: the most jobs of each.
const FIRST_IN_PARTITIONS: Statement = Statement {
    postgres: "SELECT job.* FROM json_array_elements_text($2::json), LATERAL (
            SELECT id, partition_key, due_at FROM retro_jobs WHERE task = $1 AND lane = 2 AND priority = $3
                AND partition_key BETWEEN value AND value AND finished_at IS NULL AND state IN ('pending', 'retrying')
            ORDER BY partition_key, due_at, id LIMIT $4) AS job",
    sqlite: "SELECT job.id, partition_key, due_at
        FROM json_each($2) AS wanted CROSS JOIN retro_jobs AS job ON job.id IN (
            SELECT id FROM retro_jobs INDEXED BY retro_jobs_partitions
            WHERE task = $1 AND lane = 2 AND priority = $3
                AND partition_key = wanted.value AND finished_at IS NULL AND state IN ('pending', 'retrying')
            ORDER BY due_at, id LIMIT $4 + 0)",
};

/// A partition that has room.
struct Ready {
    name: String,
    room: usize,
    /// The only job that may run, if the partition is ordered.
    head: Option<i64>,
}

impl Claiming<'_, '_> {
    /// Gives jobs that were stored without a partition theirs. Until all have one, their task has no room.
    pub(super) async fn assign_partitions(
        &mut self,
        rooms: &mut HashMap<usize, usize>,
    ) -> StoreResult<()> {
        let tasks = self.turns.tasks.clone();
        for (&task, room) in rooms.iter_mut().filter(|(_, room)| **room > 0) {
            let Some(partitions) = &tasks[task].partitions else { continue };
            let rows = self
                .transaction
                .rows(UNSORTED, &[tasks[task].name.into(), SORTED_AT_ONCE.into()])
                .await?;
            let mut pairs = Vec::new();
            for row in &rows {
                // One whose partition is unknown gets one of its own, in which its attempt makes it dead.
                let id = row.integer("id")?;
                let mut name =
                    partitions.of(row.text("payload")?).unwrap_or_else(|_| format!("#{id}"));
                self.store.fit_encoding(&mut name);
                pairs.push((id, name));
            }
            if !pairs.is_empty() {
                self.transaction.execute(SORT, &[json(&pairs)?.as_str().into()]).await?;
                self.turns.forget_positions();
            }
            if pairs.len() == SORTED_AT_ONCE {
                *room = 0;
            }
        }
        Ok(())
    }

    /// Turns each lane that only feeds the partitions into the lane that it feeds.
    pub(super) async fn sort_into_partitions(
        &mut self,
        lanes: &mut Vec<LaneKey>,
        rooms: &mut HashMap<usize, usize>,
    ) -> StoreResult<()> {
        self.assign_partitions(rooms).await?;
        for key in std::mem::take(lanes).into_iter().filter(|key| rooms[&key.task] > 0) {
            let task = &self.turns.tasks[key.task];
            let is_drained = match key.lane {
                lane::DELAYED => {
                    let arguments = [task.name.into(), key.priority.into(), SORTED_AT_ONCE.into()];
                    self.transaction.execute(PROMOTE, &arguments).await? < SORTED_AT_ONCE as u64
                }
                lane::MAIN if task.partitions.is_some() => true,
                _ => {
                    lanes.extend((!lanes.contains(&key)).then_some(key));
                    continue;
                }
            };
            self.turns.end_turn(key);
            if is_drained {
                self.turns.lane(key).due = self.turns.when_empty();
            }
            let fed =
                LaneKey { lane: lane::PARTITION, priority: i64::from(key.priority > 0), ..key };
            let lane = self.turns.lane(fed);
            (lane.due, lane.rests_until) = (Some(Instant::now()), None);
            lanes.extend((!lanes.contains(&fed)).then_some(fed));
        }
        Ok(())
    }

    /// Up to `share` jobs of the partitions whose turn it is.
    pub(super) async fn offer_of_partitions(
        &mut self,
        key: LaneKey,
        share: usize,
    ) -> StoreResult<Offer> {
        let (start, mut afterwards) = (Instant::now(), self.turns.lane(key).clone());
        let walk = &mut afterwards.walk;
        // It looks further ahead the more partitions it has passed in vain.
        let most = share.max(walk.passed.min(SORTED_AT_ONCE)) + 16;
        let mut names = self.walk(key, &walk.after, most).await?;
        if names.len() < most && !walk.after.is_empty() {
            let first = self.walk(key, "", most - names.len()).await?;
            let end = first.iter().position(|name| Some(name) == names.first());
            names.extend(first.into_iter().take(end.unwrap_or(usize::MAX)));
            walk.laps = walk.laps.saturating_add(1);
        }
        let mut ready = self.ready(key.task, &names).await?;
        let has_seen_all = names.len() < most && ready.len() <= share;
        ready.truncate(share);
        let each = share.div_ceil(ready.len().max(1));
        let lists = self.first_in_partitions(key, &ready, each).await?;
        let is_any_cut =
            lists.iter().zip(&ready).any(|(ids, it)| ids.len() == each && it.room > each);
        let (jobs, early): (Vec<_>, Vec<_>) = self
            .by_id(&in_turns(lists))
            .await?
            .into_iter()
            .partition(|job| job.due_at <= job.claimed_at);
        let early: Vec<i64> = early.iter().map(|job| job.id.into()).collect();
        self.transaction.execute_for(DELAY, &early).await?;

        let last = if ready.len() == share {
            ready.pop().map(|it| it.name)
        } else {
            names.last().cloned()
        };
        walk.after = last.unwrap_or_default();
        (walk.passed, walk.took) = (walk.passed + names.len(), walk.took + start.elapsed());
        let is_spent = (has_seen_all && !is_any_cut) || (jobs.is_empty() && walk.laps > 1);
        let rest = if jobs.is_empty() { REST.max(10 * walk.took) } else { REST };
        if is_spent || !jobs.is_empty() {
            *walk = Walk { after: std::mem::take(&mut walk.after), ..Walk::default() };
        }
        afterwards.rests_until = (is_spent && !names.is_empty()).then(|| Instant::now() + rest);
        if names.is_empty() {
            afterwards.due = self.turns.when_empty();
        }
        if jobs.is_empty() {
            self.turns.end_turn(key);
        }
        Ok(Offer { key, jobs, afterwards })
    }

    async fn walk(&mut self, key: LaneKey, after: &str, most: usize) -> StoreResult<Vec<String>> {
        let arguments = [
            self.turns.tasks[key.task].name.into(),
            key.priority.into(),
            after.into(),
            most.into(),
        ];
        let rows = self.transaction.rows(WALK, &arguments).await?;
        rows.iter().map(|row| row.text("name").map(str::to_owned)).collect()
    }

    /// Those of these partitions that their limits, their order and their breaker let run.
    async fn ready(&mut self, task: usize, names: &[String]) -> StoreResult<Vec<Ready>> {
        let tasks = self.turns.tasks.clone();
        let (name, limits) = (tasks[task].name, tasks[task].partition_limits());
        let room = |it: &String| Ready {
            name: it.clone(),
            room: self.turns.breaker_room(task, Some(it)),
            head: None,
        };
        let mut ready: Vec<Ready> = names.iter().map(room).filter(|it| it.room > 0).collect();
        if limits.is_some() {
            let groups: Vec<_> =
                ready.iter().map(|it| Group { task: name, partition: &it.name, limits }).collect();
            let rooms = self.usage(&groups).await?;
            ready.iter_mut().zip(rooms).for_each(|(it, room)| it.room = it.room.min(room.jobs()));
            ready.retain(|it| it.room > 0);
        }
        if !tasks[task].is_ordered() || ready.is_empty() {
            return Ok(ready);
        }
        let names = json(&ready.iter().map(|it| &it.name).collect::<Vec<_>>())?;
        let (mut heads, mut stuck) = (HashMap::new(), Vec::new());
        for row in self.transaction.rows(HEADS, &[name.into(), names.as_str().into()]).await? {
            let is_suspect = row.integer("lane")? == lane::SUSPECT;
            let is_for_others = !matches!(self.claim.kind, super::ClaimKind::Suspect);
            if row.integer("due_in")? > 0 || (is_suspect && is_for_others) {
                stuck.push(row.integer("id")?);
            } else {
                heads.insert(row.text("partition_key")?.to_owned(), row.integer("id")?);
            }
        }
        let locked = self.transaction.ids_for(DELAY, &stuck).await?;
        self.transaction.execute_for(PARK_BEHIND, &locked).await?;
        ready.iter_mut().for_each(|it| it.head = heads.remove(&it.name));
        ready.retain(|it| it.head.is_some());
        Ok(ready)
    }

    /// The ids of up to `each` jobs of every partition, in order.
    async fn first_in_partitions(
        &mut self,
        key: LaneKey,
        ready: &[Ready],
        each: usize,
    ) -> StoreResult<Vec<Vec<i64>>> {
        if ready.iter().all(|it| it.head.is_some()) {
            return Ok(ready.iter().map(|it| Vec::from_iter(it.head)).collect());
        }
        let names = json(&ready.iter().map(|it| &it.name).collect::<Vec<_>>())?;
        let most = ready.iter().map(|it| it.room).max().unwrap_or(0).min(each);
        let arguments = [
            self.turns.tasks[key.task].name.into(),
            names.as_str().into(),
            key.priority.into(),
            most.into(),
        ];
        let rows = self.transaction.rows(FIRST_IN_PARTITIONS, &arguments).await?;
        let mut found = HashMap::<&str, Vec<(i64, i64)>>::new();
        for row in &rows {
            let jobs = found.entry(row.text("partition_key")?).or_default();
            jobs.push((row.integer("due_at")?, row.integer("id")?));
        }
        let first = |partition: &Ready| {
            let mut jobs = found.remove(&*partition.name).unwrap_or_default();
            jobs.sort_unstable();
            jobs.into_iter().take(partition.room).map(|(_, id)| id).collect()
        };
        Ok(ready.iter().map(first).collect())
    }

    /// Leaves out the jobs that their partition holds back.
    pub(super) async fn allowed_by_partitions(
        &mut self,
        mut jobs: Vec<Claimed>,
    ) -> StoreResult<Vec<Claimed>> {
        let mut names = BTreeMap::<usize, Vec<String>>::new();
        jobs.iter()
            .for_each(|job| names.entry(job.task_index).or_default().extend(job.partition.clone()));
        let mut open = HashMap::new();
        for (task, mut names) in names {
            names.sort_unstable();
            names.dedup();
            open.extend(
                self.ready(task, &names).await?.into_iter().map(|it| ((task, it.name.clone()), it)),
            );
        }
        jobs.retain(|job| {
            let Some(name) = job.partition.clone() else { return true };
            let Some(partition) = open.get_mut(&(job.task_index, name)) else { return false };
            let is_allowed =
                partition.room > 0 && partition.head.is_none_or(|head| head == i64::from(job.id));
            partition.room -= usize::from(is_allowed);
            is_allowed
        });
        Ok(jobs)
    }
}
