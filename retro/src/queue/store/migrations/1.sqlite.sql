-- Released: never edit. The manual's docs/schema.md explains each column.
CREATE TABLE retro_schema (version INTEGER NOT NULL);
INSERT INTO retro_schema VALUES (1);

CREATE TABLE retro_jobs (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    task        TEXT NOT NULL,
    payload     TEXT NOT NULL,
    state       TEXT NOT NULL DEFAULT 'pending',
    due_at      INTEGER NOT NULL,
    token       INTEGER NOT NULL DEFAULT 0,
    attempts    INTEGER NOT NULL DEFAULT 0,
    lapses      INTEGER NOT NULL DEFAULT 0,
    isolated    INTEGER NOT NULL DEFAULT 0,
    requeues    INTEGER NOT NULL DEFAULT 0,
    max_retries INTEGER,
    unique_key  TEXT,
    counts      TEXT,
    errors      TEXT,
    output      TEXT,
    reason      TEXT,
    created_at  INTEGER NOT NULL,
    started_at  INTEGER,
    finished_at INTEGER
);

CREATE INDEX retro_jobs_waiting ON retro_jobs (task, isolated, due_at, token, id)
    WHERE state IN ('pending', 'retrying');
CREATE INDEX retro_jobs_running ON retro_jobs (due_at)
    WHERE state = 'running';
CREATE INDEX retro_jobs_finished ON retro_jobs (finished_at)
    WHERE state IN ('succeeded', 'rejected', 'cancelled');
CREATE INDEX retro_jobs_dead ON retro_jobs (id)
    WHERE state = 'dead';
CREATE UNIQUE INDEX retro_jobs_key ON retro_jobs (task, unique_key)
    WHERE unique_key IS NOT NULL AND finished_at IS NULL;
