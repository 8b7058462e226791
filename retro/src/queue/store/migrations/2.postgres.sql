-- Version 2. The manual's docs/schema.md explains each column.

-- The new tables belong beside retro_jobs, wherever the search path finds that.
SELECT set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = 'retro_jobs'::regclass;

LOCK retro_jobs, retro_tasks, retro_claims, retro_schedules;
UPDATE retro_schema SET version = 2, revision = 0;

-- `statement_timestamp()` would predate a wait for a lock.
CREATE VIEW retro_clock AS
SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now;

DROP INDEX retro_jobs_waiting;
DROP INDEX retro_jobs_urgent;
DROP INDEX retro_jobs_running;
DROP INDEX retro_jobs_finished;
DROP INDEX retro_jobs_dead;
DROP INDEX retro_jobs_key;

-- A worker of version 1 names `token` in every write, so it ends with an error.
ALTER TABLE retro_jobs RENAME COLUMN token TO delivery;
ALTER TABLE retro_jobs RENAME COLUMN isolated TO lane;
ALTER TABLE retro_jobs ADD COLUMN worker BIGINT;
ALTER TABLE retro_jobs ADD COLUMN claimed_at BIGINT;
ALTER TABLE retro_jobs ADD COLUMN has_place BIGINT NOT NULL DEFAULT 0;
ALTER TABLE retro_jobs ADD COLUMN partition_key TEXT;
ALTER TABLE retro_jobs ADD COLUMN coalesce_key TEXT;
ALTER TABLE retro_jobs ADD COLUMN unique_until BIGINT;
ALTER TABLE retro_jobs ADD COLUMN merged_into BIGINT;
ALTER TABLE retro_jobs ADD COLUMN outdated_at BIGINT;
ALTER TABLE retro_jobs ADD COLUMN parent BIGINT;
ALTER TABLE retro_jobs ADD COLUMN steps TEXT;

CREATE TABLE retro_workers (
    id         BIGINT NOT NULL PRIMARY KEY,
    host       TEXT NOT NULL,
    pid        BIGINT NOT NULL,
    tasks      TEXT NOT NULL,
    slots      BIGINT NOT NULL,
    lease      BIGINT NOT NULL,
    retention  BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    seen_at    BIGINT NOT NULL,
    beats      BIGINT NOT NULL,
    activity   TEXT NOT NULL
);

-- Running jobs go to a worker 0 that never answers, so they lapse as after a crash.
UPDATE retro_jobs SET worker = 0, has_place = 1 WHERE state = 'running';
INSERT INTO retro_workers
SELECT 0, '', 0, '{}', 0, 30000, 0, 0, max(due_at) - 30000, 0, '{}'
FROM retro_jobs WHERE state = 'running' GROUP BY state;

-- No index mentions `state`, `worker` or `delivery`, so a claim changes no indexed column.
CREATE INDEX retro_jobs_lanes ON retro_jobs (task, lane, priority, due_at, id)
    WHERE finished_at IS NULL;
CREATE INDEX retro_jobs_partitions ON retro_jobs (task, lane, priority, partition_key, due_at, id)
    WHERE partition_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX retro_jobs_order ON retro_jobs (task, partition_key, id)
    WHERE partition_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX retro_jobs_places ON retro_jobs (task, partition_key)
    WHERE has_place = 1;
CREATE INDEX retro_jobs_coalesce ON retro_jobs (task, coalesce_key)
    WHERE coalesce_key IS NOT NULL AND (finished_at IS NULL OR reason IS NOT NULL OR has_place = 1);
CREATE UNIQUE INDEX retro_jobs_key ON retro_jobs (task, unique_key)
    WHERE unique_key IS NOT NULL AND (finished_at IS NULL OR unique_until IS NOT NULL);
CREATE INDEX retro_jobs_finished ON retro_jobs (task, finished_at, id)
    WHERE finished_at IS NOT NULL AND reason IS NULL;
CREATE INDEX retro_jobs_dead ON retro_jobs (id)
    WHERE reason IS NOT NULL;
CREATE INDEX retro_jobs_parent ON retro_jobs (parent)
    WHERE parent IS NOT NULL;

ALTER TABLE retro_tasks ADD COLUMN retention BIGINT;
ALTER TABLE retro_tasks ADD COLUMN partition_limits TEXT;
ALTER TABLE retro_schedules ADD COLUMN skipped BIGINT NOT NULL DEFAULT 0;
ALTER TABLE retro_schedules ADD COLUMN held_by BIGINT;

ALTER TABLE retro_claims
    ADD COLUMN partition_key TEXT NOT NULL DEFAULT '',
    ADD COLUMN worker BIGINT NOT NULL DEFAULT 0,
    DROP CONSTRAINT retro_claims_pkey,
    ADD PRIMARY KEY (task, partition_key, claimed_at, worker);

-- Half of each page stays free, so that a claim can write its row's new version beside the old.
-- At its default pace, a tenth of this, autovacuum falls behind a busy queue for good.
ALTER TABLE retro_jobs
    SET (fillfactor = 50, autovacuum_vacuum_cost_limit = 2000),
    ALTER due_at SET DEFAULT floor(extract(epoch FROM clock_timestamp()) * 1000),
    ALTER created_at SET DEFAULT floor(extract(epoch FROM clock_timestamp()) * 1000);

DO $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT (aclexplode(coalesce(relacl, acldefault('r', relowner)))).*
        FROM pg_class WHERE oid = 'retro_jobs'::regclass
    LOOP
        EXECUTE format(
            'GRANT %s ON retro_workers TO %2$s %3$s; GRANT SELECT ON retro_clock TO %2$s',
            held.privilege_type,
            CASE held.grantee WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END,
            CASE WHEN held.is_grantable THEN 'WITH GRANT OPTION' END
        );
    END LOOP;
END $$;
