//! Recording how deliveries ended, and all that follows from that in the same transaction.

use std::collections::HashSet;

use super::error::StoreResult;
use super::transaction::Transaction;
use super::{Lease, NewJob, Settlement, Statement, Tasks, WorkerConnection, json};

/// `$1`: ids, `$2`: their delivery. Most results are a success with no output, and an array settles
/// those with much less work than JSON does.
const SUCCEED: Statement = Statement {
    postgres: "UPDATE retro_jobs SET state = 'succeeded', output = 'null', has_place = 0,
            finished_at = (SELECT now FROM retro_clock)
        WHERE id = ANY ($1) AND delivery = $2 AND state = 'running'",
    sqlite: "UPDATE retro_jobs SET state = 'succeeded', output = 'null', has_place = 0,
            finished_at = (SELECT now FROM retro_clock)
        WHERE id IN (SELECT value FROM json_each($1)) AND delivery = $2 AND state = 'running'",
};

/// Each claim among the results costs a statement, which pays only for this many of its jobs.
const LEAST_FOR_AN_ARRAY: usize = 8;

/// `$1`: the settlements. One with neither `delay` nor `back_to` finishes its job. A job that goes
/// on after a result of its own, and so has `requeues`, is no longer suspect.
const SETTLE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET state = result.state, has_place = 0,
            due_at = coalesce(back_to, (SELECT now FROM retro_clock) + delay, due_at),
            finished_at = CASE WHEN delay IS NULL AND back_to IS NULL THEN (SELECT now FROM retro_clock) END,
            attempts = CASE WHEN back_to IS NULL THEN attempts ELSE attempts - 1 END,
            started_at = CASE WHEN back_to IS NULL OR attempts > 1 THEN started_at END,
            lapses = CASE WHEN result.requeues IS NULL THEN lapses ELSE 0 END,
            lane = coalesce(result.lane, retro_jobs.lane),
            requeues = coalesce(result.requeues, retro_jobs.requeues),
            counts = coalesce(result.counts, retro_jobs.counts),
            errors = coalesce(result.errors, retro_jobs.errors),
            output = result.output, reason = result.reason
        FROM json_to_recordset($1::json) AS result (job bigint, delivery bigint, state text, delay bigint,
            back_to bigint, lane bigint, requeues bigint, counts text, errors text, output text, reason text)
        WHERE id = ANY (ARRAY[job]) AND retro_jobs.delivery = result.delivery
            AND retro_jobs.state = 'running'
        RETURNING id, retro_jobs.delivery",
    sqlite: "UPDATE retro_jobs SET state = result ->> 'state', has_place = 0,
            due_at = coalesce(back_to, (SELECT now FROM retro_clock) + delay, due_at),
            finished_at = CASE WHEN delay IS NULL AND back_to IS NULL THEN (SELECT now FROM retro_clock) END,
            attempts = CASE WHEN back_to IS NULL THEN attempts ELSE attempts - 1 END,
            started_at = CASE WHEN back_to IS NULL OR attempts > 1 THEN started_at END,
            lapses = CASE WHEN result ->> 'requeues' IS NULL THEN lapses ELSE 0 END,
            lane = coalesce(result ->> 'lane', lane),
            requeues = coalesce(result ->> 'requeues', requeues),
            counts = coalesce(result ->> 'counts', counts),
            errors = coalesce(result ->> 'errors', errors),
            output = result ->> 'output', reason = result ->> 'reason'
        FROM (SELECT value AS result, value ->> 'job' AS job, value ->> 'delay' AS delay,
            value ->> 'back_to' AS back_to FROM json_each($1))
        WHERE id = job AND delivery = result ->> 'delivery' AND state = 'running'
        RETURNING id, delivery",
};

const STATES: Statement = Statement {
    postgres: "SELECT id, delivery, state, has_place FROM retro_jobs WHERE id = ANY ($1)",
    sqlite: "SELECT id, delivery, state, has_place FROM retro_jobs
        WHERE id IN (SELECT value FROM json_each($1))",
};

const GIVE_UP_PLACES: Statement = Statement {
    postgres: "UPDATE retro_jobs SET has_place = 0 WHERE id = ANY ($1)",
    sqlite: "UPDATE retro_jobs SET has_place = 0 WHERE id IN (SELECT value FROM json_each($1))",
};

/// `$1`: jobs that have succeeded. Marks the earlier dead letters of their `coalesce` keys.
const OUTDATE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET outdated_at = (SELECT now FROM retro_clock) WHERE id = ANY (ARRAY(
            SELECT unnest(ARRAY(
                SELECT id FROM retro_jobs WHERE task = later.task AND coalesce_key = later.coalesce_key
                    AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1)
                    AND state = 'dead' AND outdated_at IS NULL AND id + 0 < later.id))
            FROM retro_jobs AS later WHERE later.id = ANY ($1)))",
    sqlite: "UPDATE retro_jobs SET outdated_at = (SELECT now FROM retro_clock) WHERE id IN (
            SELECT dead.id FROM retro_jobs AS later CROSS JOIN retro_jobs AS dead INDEXED BY retro_jobs_coalesce
            WHERE later.id IN (SELECT value FROM json_each($1))
                AND dead.task = later.task AND dead.coalesce_key = later.coalesce_key
                AND (dead.finished_at IS NULL OR dead.reason IS NOT NULL OR dead.has_place = 1)
                AND dead.state = 'dead' AND dead.outdated_at IS NULL AND dead.id < later.id)",
};

/// A successor's unique key may be held by an application's open transaction. The worker then gives
/// way, well before PostgreSQL would look for a deadlock and perhaps end the application's side.
const GIVE_WAY: Statement =
    Statement { postgres: "SELECT set_config('lock_timeout', '200', true)", sqlite: "SELECT 1" };

/// `$1`: deliveries, each with all of its steps. A write that arrives late must not shorten them.
const RECORD_STEPS: Statement = Statement {
    postgres: "UPDATE retro_jobs SET steps = record.steps
        FROM json_to_recordset($1::json) AS record (job bigint, delivery bigint, steps text)
        WHERE id = ANY (ARRAY[job]) AND retro_jobs.delivery = record.delivery AND state = 'running'
            AND octet_length(record.steps) >= coalesce(octet_length(retro_jobs.steps), 0)
        RETURNING id, retro_jobs.delivery",
    sqlite: "UPDATE retro_jobs SET steps = record ->> 'steps'
        FROM (SELECT value AS record, value ->> 'job' AS job FROM json_each($1))
        WHERE id = job AND delivery = record ->> 'delivery' AND state = 'running'
            AND octet_length(record ->> 'steps') >= coalesce(octet_length(steps), 0)
        RETURNING id, delivery",
};

impl Transaction<'_> {
    /// Gives the settlements that took effect.
    pub(super) async fn settle(
        &mut self,
        results: &[Settlement],
        tasks: &Tasks,
    ) -> StoreResult<HashSet<Lease>> {
        let (mut plain, mut others): (Vec<_>, Vec<_>) = (results.iter()).partition(|it| {
            it.output.as_deref() == Some("null") && it.successors.is_empty() && !it.claim.has_key
        });
        let mut stored = HashSet::with_capacity(results.len());
        plain.sort_unstable_by_key(|result| (result.lease.delivery, result.lease.job));
        for claim in plain.chunk_by(|one, next| one.lease.delivery == next.lease.delivery) {
            if claim.len() < LEAST_FOR_AN_ARRAY {
                others.extend(claim);
                continue;
            }
            let ids: Vec<i64> = claim.iter().map(|result| result.lease.job).collect();
            let arguments = [ids[..].into(), claim[0].lease.delivery.into()];
            // If some did not take effect, it does not say which, and they are looked into below.
            if self.execute(SUCCEED, &arguments).await? == claim.len() as u64 {
                stored.extend(claim.iter().map(|result| result.lease));
            }
        }
        if !others.is_empty() {
            for row in self.rows(SETTLE, &[json(&others)?.as_str().into()]).await? {
                stored.insert(Lease::read(&row)?);
            }
        }
        let took_effect = || results.iter().filter(|result| stored.contains(&result.lease));
        self.refund_claims(took_effect().filter(|it| it.back_to.is_some()).collect(), tasks)
            .await?;
        let keyed = took_effect().filter(|it| it.claim.has_key && it.output.is_some());
        self.execute_for(OUTDATE, &keyed.map(|it| it.lease.job).collect::<Vec<_>>()).await?;
        // After the settlement, which frees a unique key that a successor may share with its parent.
        let successors: Vec<NewJob> = took_effect().flat_map(|it| it.successors.clone()).collect();
        if !successors.is_empty() {
            self.execute(GIVE_WAY, &[]).await?;
            self.insert_all(&successors).await?;
        }
        if stored.len() < results.len() {
            self.look_into_the_rest(results, &mut stored).await?;
        }
        let grouped = results.iter().filter(|it| it.claim.has_key || it.claim.partition.is_some());
        self.unpark(&grouped.map(|it| it.lease.job).collect::<Vec<_>>()).await?;
        Ok(stored)
    }

    /// A job that was cancelled has kept its place until now. A success may have been stored already,
    /// by a commit whose answer was lost.
    async fn look_into_the_rest(
        &mut self,
        results: &[Settlement],
        stored: &mut HashSet<Lease>,
    ) -> StoreResult<()> {
        let rest: HashSet<Lease> =
            results.iter().map(|it| it.lease).filter(|it| !stored.contains(it)).collect();
        let mut placed = Vec::new();
        for row in self.rows(STATES, &[Lease::ids(&rest)[..].into()]).await? {
            let lease = Lease::read(&row)?;
            match (rest.contains(&lease), row.text("state")?, row.integer("has_place")?) {
                (true, "succeeded", _) => _ = stored.insert(lease),
                (true, "cancelled", 1) => placed.push(lease.job),
                _ => {}
            }
        }
        self.execute_for(GIVE_UP_PLACES, &placed).await
    }
}

/// All the finished steps of one delivery's job.
#[derive(serde::Serialize)]
pub struct StepRecord {
    #[serde(flatten)]
    pub lease: Lease,
    pub steps: String,
}

impl WorkerConnection {
    /// Gives the deliveries whose job is still the worker's. It is safe to repeat.
    pub async fn record_steps(&mut self, records: &[&StepRecord]) -> StoreResult<HashSet<Lease>> {
        let rows = self.write(RECORD_STEPS, &[json(records)?.as_str().into()]).await?;
        rows.iter().map(Lease::read).collect()
    }
}
