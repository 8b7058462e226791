-- Version 2. The manual's docs/schema.md explains each column.
UPDATE retro_schema SET version = 2, revision = 0;

-- Other programs may have an older SQLite, in which `unixepoch('subsec')` is null.
CREATE VIEW retro_clock AS
SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) AS now;

DROP INDEX retro_jobs_waiting;
DROP INDEX retro_jobs_urgent;
DROP INDEX retro_jobs_running;
DROP INDEX retro_jobs_finished;
DROP INDEX retro_jobs_dead;
DROP INDEX retro_jobs_key;

-- A worker of version 1 names `token` in every write, so it ends with an error.
ALTER TABLE retro_jobs RENAME COLUMN token TO delivery;
ALTER TABLE retro_jobs RENAME COLUMN isolated TO lane;
ALTER TABLE retro_jobs ADD COLUMN worker INTEGER;
ALTER TABLE retro_jobs ADD COLUMN claimed_at INTEGER;
ALTER TABLE retro_jobs ADD COLUMN has_place INTEGER NOT NULL DEFAULT 0;
ALTER TABLE retro_jobs ADD COLUMN partition_key TEXT;
ALTER TABLE retro_jobs ADD COLUMN coalesce_key TEXT;
ALTER TABLE retro_jobs ADD COLUMN unique_until INTEGER;
ALTER TABLE retro_jobs ADD COLUMN merged_into INTEGER;
ALTER TABLE retro_jobs ADD COLUMN outdated_at INTEGER;
ALTER TABLE retro_jobs ADD COLUMN parent INTEGER;
ALTER TABLE retro_jobs ADD COLUMN steps TEXT;

CREATE TABLE retro_workers (
    id         INTEGER NOT NULL PRIMARY KEY,
    host       TEXT NOT NULL,
    pid        INTEGER NOT NULL,
    tasks      TEXT NOT NULL,
    slots      INTEGER NOT NULL,
    lease      INTEGER NOT NULL,
    retention  INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    seen_at    INTEGER NOT NULL,
    beats      INTEGER NOT NULL,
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

ALTER TABLE retro_tasks ADD COLUMN retention INTEGER;
ALTER TABLE retro_tasks ADD COLUMN partition_limits TEXT;
ALTER TABLE retro_schedules ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE retro_schedules ADD COLUMN held_by INTEGER;

CREATE TABLE retro_claims_2 (
    task          TEXT NOT NULL,
    claimed_at    INTEGER NOT NULL,
    span          INTEGER NOT NULL,
    jobs          INTEGER NOT NULL,
    partition_key TEXT NOT NULL DEFAULT '',
    worker        INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (task, partition_key, claimed_at, worker)
) WITHOUT ROWID;
INSERT INTO retro_claims_2 SELECT task, claimed_at, span, jobs, '', 0 FROM retro_claims;
DROP TABLE retro_claims;
ALTER TABLE retro_claims_2 RENAME TO retro_claims;

-- SQLite cannot alter a default, and rebuilding the table would cascade into the application's
-- rows. Its manual gives this way for a change that leaves the stored rows as they are.
PRAGMA writable_schema = ON;
UPDATE sqlite_master SET sql = replace(replace(sql,
    'due_at      INTEGER NOT NULL',
    'due_at      INTEGER NOT NULL DEFAULT (CAST(round((julianday(''now'') - 2440587.5) * 86400000) AS INTEGER))'),
    'created_at  INTEGER NOT NULL',
    'created_at  INTEGER NOT NULL DEFAULT (CAST(round((julianday(''now'') - 2440587.5) * 86400000) AS INTEGER))')
WHERE type = 'table' AND name = 'retro_jobs';
PRAGMA writable_schema = RESET;
