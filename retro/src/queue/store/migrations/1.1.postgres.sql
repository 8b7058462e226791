-- Revision 1. It only adds, so that workers of the revision before keep running.

-- The new tables belong beside retro_jobs, wherever the search path finds that.
SELECT set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = 'retro_jobs'::regclass;

ALTER TABLE retro_schema ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
UPDATE retro_schema SET revision = 1;

ALTER TABLE retro_jobs ADD COLUMN priority BIGINT NOT NULL DEFAULT 0;
CREATE INDEX retro_jobs_urgent ON retro_jobs (task, isolated, due_at, token, id)
    WHERE priority > 0 AND finished_at IS NULL AND state <> 'running';

CREATE TABLE retro_tasks (
    name        TEXT NOT NULL PRIMARY KEY,
    paused      BIGINT NOT NULL DEFAULT 0,
    declared_at BIGINT,
    concurrency BIGINT,
    rate_jobs   BIGINT,
    rate_span   BIGINT
);

CREATE TABLE retro_claims (
    task       TEXT NOT NULL,
    claimed_at BIGINT NOT NULL,
    span       BIGINT NOT NULL,
    jobs       BIGINT NOT NULL,
    PRIMARY KEY (task, claimed_at)
);

CREATE TABLE retro_schedules (
    name        TEXT NOT NULL,
    definition  TEXT NOT NULL,
    task        TEXT NOT NULL,
    next_at     BIGINT,
    fired_at    BIGINT,
    declared_at BIGINT NOT NULL,
    PRIMARY KEY (name, definition)
);

DO $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT (aclexplode(coalesce(relacl, acldefault('r', relowner)))).*
        FROM pg_class WHERE oid = 'retro_jobs'::regclass
    LOOP
        EXECUTE format(
            'GRANT %s ON retro_tasks, retro_claims, retro_schedules TO %s %s',
            held.privilege_type,
            CASE held.grantee WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END,
            CASE WHEN held.is_grantable THEN 'WITH GRANT OPTION' END
        );
    END LOOP;
END $$;
