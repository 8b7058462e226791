-- Revision 1. It only adds, so that workers of the revision before keep running.
ALTER TABLE retro_schema ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
UPDATE retro_schema SET revision = 1;

ALTER TABLE retro_jobs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
CREATE INDEX retro_jobs_urgent ON retro_jobs (task, isolated, due_at, token, id)
    WHERE priority > 0 AND finished_at IS NULL AND state <> 'running';

CREATE TABLE retro_tasks (
    name        TEXT NOT NULL PRIMARY KEY,
    paused      INTEGER NOT NULL DEFAULT 0,
    declared_at INTEGER,
    concurrency INTEGER,
    rate_jobs   INTEGER,
    rate_span   INTEGER
) WITHOUT ROWID;

CREATE TABLE retro_claims (
    task       TEXT NOT NULL,
    claimed_at INTEGER NOT NULL,
    span       INTEGER NOT NULL,
    jobs       INTEGER NOT NULL,
    PRIMARY KEY (task, claimed_at)
) WITHOUT ROWID;

CREATE TABLE retro_schedules (
    name        TEXT NOT NULL,
    definition  TEXT NOT NULL,
    task        TEXT NOT NULL,
    next_at     INTEGER,
    fired_at    INTEGER,
    declared_at INTEGER NOT NULL,
    PRIMARY KEY (name, definition)
) WITHOUT ROWID;
