//! Keeping jobs that wait behind another out of every claim's way.
//!
//! A job is parked only while the row of a job ahead of it is locked, and that one is not parked.
//! Whatever ends a delivery or a job then unparks one of its partition and one of its key, in a later
//! statement of the same transaction. That one need not be the next to run: it only makes a worker
//! look at the partition or the key again. So no job stays parked with nothing ahead of it.
//!
//! In the statements, lanes 0 to 4 are the main, suspect, partition, delayed and parked one.

use crate::queue::store::Statement;
use crate::queue::store::error::StoreResult;
use crate::queue::store::transaction::Transaction;

/// `$1`: jobs whose delivery or life has just ended.
const UNPARK: Statement = Statement {
    postgres:
        "WITH ended AS (SELECT task, partition_key, coalesce_key FROM retro_jobs WHERE id = ANY ($1))
        UPDATE retro_jobs SET lane = CASE WHEN partition_key IS NULL THEN 0 ELSE 2 END
        WHERE id = ANY (ARRAY(
            SELECT (SELECT id FROM retro_jobs
                WHERE task = ended.task AND lane = 4 AND priority = level AND finished_at IS NULL
                    AND partition_key BETWEEN ended.partition_key AND ended.partition_key
                ORDER BY partition_key, due_at, id LIMIT 1 FOR NO KEY UPDATE)
            FROM ended, (VALUES (0), (1)) AS levels (level) WHERE ended.partition_key IS NOT NULL
            UNION ALL
            SELECT (SELECT id FROM retro_jobs
                WHERE task = ended.task AND coalesce_key = ended.coalesce_key
                    AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1)
                    AND state IN ('pending', 'retrying') AND lane = 4
                LIMIT 1 FOR NO KEY UPDATE)
            FROM ended WHERE ended.coalesce_key IS NOT NULL))",
    sqlite: "UPDATE retro_jobs SET lane = CASE WHEN partition_key IS NULL THEN 0 ELSE 2 END
        WHERE id IN (
            SELECT (SELECT id FROM retro_jobs INDEXED BY retro_jobs_partitions
                WHERE task = ended.task AND lane = 4 AND priority IN (0, 1) AND finished_at IS NULL
                    AND partition_key = ended.partition_key LIMIT 1)
            FROM retro_jobs AS ended WHERE ended.id IN (SELECT value FROM json_each($1))
            UNION ALL
            SELECT (SELECT id FROM retro_jobs INDEXED BY retro_jobs_coalesce
                WHERE task = ended.task AND coalesce_key = ended.coalesce_key
                    AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1)
                    AND state IN ('pending', 'retrying') AND lane = 4 LIMIT 1)
            FROM retro_jobs AS ended WHERE ended.id IN (SELECT value FROM json_each($1)))",
};

/// `$1`: jobs with a partition that cannot run yet. Gives those that it could lock.
pub(super) const DELAY: Statement = Statement {
    postgres: "UPDATE retro_jobs SET lane = CASE WHEN lane = 1 THEN 1 ELSE 3 END
        WHERE id = ANY (ARRAY(SELECT id FROM retro_jobs
            WHERE id = ANY ($1) AND state IN ('pending', 'retrying') FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id",
    sqlite: "UPDATE retro_jobs SET lane = CASE WHEN lane = 1 THEN 1 ELSE 3 END
        WHERE id IN (SELECT value FROM json_each($1)) AND state IN ('pending', 'retrying')
        RETURNING id",
};

/// `$1`: the locked heads of ordered partitions. A long partition is parked over several claims.
pub(super) const PARK_BEHIND: Statement = Statement {
    postgres: "UPDATE retro_jobs SET lane = 4 WHERE id = ANY (ARRAY(
            SELECT behind.id FROM retro_jobs AS head, (VALUES (0), (1)) AS levels (level), LATERAL (
                SELECT id FROM retro_jobs
                WHERE task = head.task AND lane = 2 AND priority = level AND finished_at IS NULL
                    AND partition_key BETWEEN head.partition_key AND head.partition_key AND state IN ('pending', 'retrying')
                ORDER BY partition_key, due_at, id LIMIT 2000 FOR NO KEY UPDATE SKIP LOCKED) AS behind
            WHERE head.id = ANY ($1) LIMIT 2000))",
    sqlite: "UPDATE retro_jobs SET lane = 4 WHERE id IN (
            SELECT behind.id FROM retro_jobs AS head CROSS JOIN retro_jobs AS behind INDEXED BY retro_jobs_partitions
            WHERE head.id IN (SELECT value FROM json_each($1))
                AND behind.task = head.task AND behind.lane = 2 AND behind.priority IN (0, 1)
                AND behind.partition_key = head.partition_key AND behind.finished_at IS NULL
                AND behind.state IN ('pending', 'retrying')
            LIMIT 2000)",
};

/// `$1`: jobs that hold their key. Gives those that it could lock, and that still do.
pub(super) const LOCK_HOLDERS: Statement = Statement {
    postgres: "SELECT id FROM retro_jobs
        WHERE id = ANY ($1) AND has_place + (state IN ('pending', 'retrying') AND lane <> 4)::int > 0
        FOR NO KEY UPDATE SKIP LOCKED",
    sqlite: "SELECT id FROM retro_jobs WHERE id IN (SELECT value FROM json_each($1))
        AND has_place + (state IN ('pending', 'retrying') AND lane <> 4) > 0",
};

/// `$1`: locked jobs.
pub(super) const PARK: Statement = Statement {
    postgres: "UPDATE retro_jobs SET lane = 4 WHERE id = ANY ($1) AND lane <> 1",
    sqlite: "UPDATE retro_jobs SET lane = 4 WHERE id IN (SELECT value FROM json_each($1)) AND lane <> 1",
};

impl Transaction<'_> {
    pub(in crate::queue::store) async fn unpark(&mut self, ended: &[i64]) -> StoreResult<()> {
        self.execute_for(UNPARK, ended).await
    }
}
