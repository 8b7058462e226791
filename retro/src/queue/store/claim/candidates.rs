//! Locking the jobs that a claim may take, and taking them.

use std::collections::HashMap;

use serde::Serialize;

use super::Claiming;
use crate::queue::store::error::StoreResult;
use crate::queue::store::{Claimed, Row, Statement, json};

/// `$1`: the lanes, `$2`: the most bytes of a body that comes along, `$3`: the most jobs of any lane.
///
/// A cancelled job keeps its unique key from running again until its attempt has stopped.
const FIRST_IN_LANES: Statement = Statement {
    postgres: "SELECT job.*, wanted.place, (SELECT now FROM retro_clock) AS now
        FROM json_to_recordset($1::json) AS wanted (place bigint, task text, lane bigint, priority bigint,
            due_at bigint, id bigint, jobs bigint),
        LATERAL (
            SELECT id, task, attempts, requeues, max_retries, counts, started_at, due_at, lapses,
                partition_key, coalesce_key, bytes,
                CASE WHEN bytes <= $2 THEN payload END AS payload,
                CASE WHEN bytes <= $2 THEN errors END AS errors,
                CASE WHEN bytes <= $2 THEN steps END AS steps
            FROM retro_jobs AS job, LATERAL (SELECT octet_length(payload)::bigint
                + coalesce(octet_length(errors), 0) + coalesce(octet_length(steps), 0) AS bytes) AS size
            WHERE task = wanted.task AND lane = wanted.lane AND priority = wanted.priority
                AND (due_at, id) >= (wanted.due_at, wanted.id) AND due_at <= (SELECT now FROM retro_clock)
                AND finished_at IS NULL AND state IN ('pending', 'retrying')
                AND (unique_key IS NULL OR NOT EXISTS (
                    SELECT FROM retro_jobs AS cancelled WHERE has_place = 1 AND task = job.task
                        AND partition_key IS NULL AND unique_key || '' = job.unique_key OFFSET 0))
            ORDER BY due_at, id LIMIT least(wanted.jobs, $3) FOR NO KEY UPDATE OF job SKIP LOCKED
        ) AS job",
    sqlite: "SELECT job.id, task, attempts, requeues, max_retries, counts, started_at, due_at, lapses,
            partition_key, coalesce_key, wanted.key AS place, (SELECT now FROM retro_clock) AS now,
            octet_length(payload) + coalesce(octet_length(errors), 0) + coalesce(octet_length(steps), 0) AS bytes,
            CASE WHEN octet_length(payload) <= $2 THEN payload END AS payload, errors, steps
        FROM json_each($1) AS wanted CROSS JOIN retro_jobs AS job ON job.id IN (
            SELECT id FROM retro_jobs AS due INDEXED BY retro_jobs_lanes
            WHERE task = wanted.value ->> 'task' AND lane = wanted.value ->> 'lane'
                AND priority = wanted.value ->> 'priority'
                AND due_at BETWEEN wanted.value ->> 'due_at' AND (SELECT now FROM retro_clock)
                AND finished_at IS NULL AND state IN ('pending', 'retrying')
                AND (unique_key IS NULL OR NOT EXISTS (
                    SELECT 1 FROM retro_jobs INDEXED BY retro_jobs_places WHERE has_place = 1
                        AND task = due.task AND partition_key IS NULL AND unique_key = due.unique_key))
            ORDER BY due_at, id LIMIT $3 + 0)",
};

/// `$1`: ids, `$2`: as above. It gives those that are waiting, due or not.
const BY_ID: Statement = Statement {
    postgres: "SELECT id, task, attempts, requeues, max_retries, counts, started_at, due_at, lapses,
            partition_key, coalesce_key, bytes, (SELECT now FROM retro_clock) AS now,
            CASE WHEN bytes <= $2 THEN payload END AS payload,
            CASE WHEN bytes <= $2 THEN errors END AS errors,
            CASE WHEN bytes <= $2 THEN steps END AS steps
        FROM retro_jobs AS job, LATERAL (SELECT octet_length(payload)::bigint
            + coalesce(octet_length(errors), 0) + coalesce(octet_length(steps), 0) AS bytes) AS size
        WHERE id = ANY ($1) AND state IN ('pending', 'retrying') FOR NO KEY UPDATE OF job SKIP LOCKED",
    sqlite: "SELECT id, task, attempts, requeues, max_retries, counts, started_at, due_at, lapses,
            partition_key, coalesce_key, (SELECT now FROM retro_clock) AS now,
            octet_length(payload) + coalesce(octet_length(errors), 0) + coalesce(octet_length(steps), 0) AS bytes,
            CASE WHEN octet_length(payload) <= $2 THEN payload END AS payload, errors, steps
        FROM retro_jobs WHERE id IN (SELECT value FROM json_each($1)) AND state IN ('pending', 'retrying')",
};

/// `$1`: ids, `$2`: the worker, `$3`: the delivery, `$4`: the time. It names no indexed column.
///
/// It takes nothing for a worker that has been reaped, as nobody would ever take those jobs back.
const TAKE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET state = 'running', worker = $2, delivery = $3, claimed_at = $4,
            attempts = attempts + 1, started_at = coalesce(started_at, $4)
        WHERE id = ANY ($1) AND EXISTS (SELECT FROM retro_workers WHERE id = $2 FOR KEY SHARE)",
    sqlite: "UPDATE retro_jobs SET state = 'running', worker = $2, delivery = $3, claimed_at = $4,
            attempts = attempts + 1, started_at = coalesce(started_at, $4)
        WHERE id IN (SELECT value FROM json_each($1)) AND EXISTS (SELECT 1 FROM retro_workers WHERE id = $2)",
};

/// The same for jobs that hold a place. One from the delayed or the parked lane, 3 or 4, leaves that.
const TAKE_WITH_PLACE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET state = 'running', worker = $2, delivery = $3, claimed_at = $4,
            attempts = attempts + 1, started_at = coalesce(started_at, $4), has_place = 1,
            lane = CASE WHEN lane < 3 THEN lane WHEN partition_key IS NULL THEN 0 ELSE 2 END
        WHERE id = ANY ($1) AND EXISTS (SELECT FROM retro_workers WHERE id = $2 FOR KEY SHARE)",
    sqlite: "UPDATE retro_jobs SET state = 'running', worker = $2, delivery = $3, claimed_at = $4,
            attempts = attempts + 1, started_at = coalesce(started_at, $4), has_place = 1,
            lane = CASE WHEN lane < 3 THEN lane WHEN partition_key IS NULL THEN 0 ELSE 2 END
        WHERE id IN (SELECT value FROM json_each($1)) AND EXISTS (SELECT 1 FROM retro_workers WHERE id = $2)",
};

/// An element of the JSON argument of [`FIRST_IN_LANES`].
#[derive(Serialize)]
pub(super) struct Wanted {
    pub place: usize,
    pub task: &'static str,
    pub lane: i64,
    pub priority: i64,
    pub due_at: i64,
    pub id: i64,
    pub jobs: usize,
}

impl Claiming<'_, '_> {
    /// The first due jobs of each lane, in order.
    pub(super) async fn first_in_lanes(
        &mut self,
        lanes: &[Wanted],
    ) -> StoreResult<Vec<Vec<Claimed>>> {
        let mut found: Vec<Vec<Claimed>> = lanes.iter().map(|_| Vec::new()).collect();
        let Some(most) = lanes.iter().map(|lane| lane.jobs).max() else { return Ok(found) };
        let text = json(lanes)?;
        let arguments = [text.as_str().into(), self.body_bytes().into(), most.into()];
        for row in self.transaction.rows(FIRST_IN_LANES, &arguments).await? {
            let lane =
                found.get_mut(row.count("place")? as usize).ok_or(sqlx::Error::RowNotFound)?;
            lane.extend(self.read(&row)?);
        }
        for (jobs, lane) in found.iter_mut().zip(lanes) {
            jobs.sort_unstable_by_key(|job| (job.due_at, job.id));
            jobs.truncate(lane.jobs);
        }
        Ok(found)
    }

    /// Those of the worker's tasks that are waiting and not locked, in the order of `ids`.
    pub(super) async fn by_id(&mut self, ids: &[i64]) -> StoreResult<Vec<Claimed>> {
        let mut found = HashMap::new();
        if !ids.is_empty() {
            for row in self.transaction.rows(BY_ID, &[ids.into(), self.body_bytes().into()]).await?
            {
                found.extend(self.read(&row)?.map(|job| (i64::from(job.id), job)));
            }
        }
        Ok(ids.iter().filter_map(|id| found.remove(id)).collect())
    }

    /// A server cannot end the transaction of a paused worker while a reply to it is stuck. So a
    /// reply has only the bodies that fit a socket's buffers.
    fn body_bytes(&self) -> usize {
        let reply = if self.store.has_row_locks() { 64 << 10 } else { 4 << 20 };
        reply / self.claim.most.max(1)
    }

    /// The job as it will be once it is taken.
    fn read(&self, row: &Row) -> StoreResult<Option<Claimed>> {
        let Some(task_index) = self.turns.tasks.index_of(row.text("task")?) else {
            return Ok(None);
        };
        let task = &self.turns.tasks[task_index];
        let (payload, now) = (row.optional_string("payload")?, row.integer("now")?);
        let (partition, coalesce_key) =
            (row.optional_string("partition_key")?, row.optional_string("coalesce_key")?);
        Ok(Some(Claimed {
            id: row.id()?,
            delivery: self.claim.delivery,
            task: task.name,
            task_index,
            lacks_body: payload.is_none(),
            payload: payload.unwrap_or_default(),
            attempt: row.count("attempts")? + 1,
            requeues: row.count("requeues")?,
            max_retries: row.optional_integer("max_retries")?.map(i64::unsigned_abs),
            counts: row.optional_string("counts")?,
            errors: row.optional_string("errors")?,
            steps: row.optional_string("steps")?,
            started_at: row.optional_integer("started_at")?.unwrap_or(now),
            claimed_at: now,
            due_at: row.integer("due_at")?,
            lapses: row.count("lapses")?,
            bytes: row.count("bytes")?.try_into().unwrap_or(usize::MAX),
            has_place: task.limits.is_some() || partition.is_some() || coalesce_key.is_some(),
            partition,
            coalesce_key,
        }))
    }

    /// Makes locked jobs the worker's, and adds them to the claim.
    pub(super) async fn take(&mut self, jobs: Vec<Claimed>) -> StoreResult<()> {
        let mut jobs = self.coalesce(jobs).await?;
        let Some(now) = jobs.iter().map(|job| job.claimed_at).max() else { return Ok(()) };
        jobs.iter_mut().for_each(|job| job.claimed_at = now);
        for (statement, has_place) in [(TAKE, false), (TAKE_WITH_PLACE, true)] {
            let ids: Vec<i64> = jobs
                .iter()
                .filter(|job| job.has_place == has_place)
                .map(|job| job.id.into())
                .collect();
            let (worker, delivery) = (self.turns.tasks.worker, self.claim.delivery);
            let arguments = [ids[..].into(), worker.into(), delivery.into(), now.into()];
            if !ids.is_empty() && self.transaction.execute(statement, &arguments).await? == 0 {
                self.is_over = true;
                return Ok(());
            }
        }
        self.transaction.count_claims(&jobs, &self.turns.tasks).await?;
        jobs.iter().for_each(|job| self.turns.note_claim(job));
        self.jobs.extend(jobs);
        Ok(())
    }
}
