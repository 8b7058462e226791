//! The statements that control tasks: pauses, limits and schedules.

use super::Type::{Integer, Text};
use super::{Dialect, PAUSED, worker};

pub struct Statements {
    pub pause: String,
    pub resume: String,
    pub is_known: String,
    pub tasks: String,
    pub declare: String,
    pub lock_limits: String,
    pub usage: String,
    pub count_claims: String,
    pub refund_claims: String,
    pub forget_claims: String,
    pub lock_schedule: String,
    pub schedule: String,
    pub visit_schedule: String,
    pub forget_definitions: String,
    pub schedules: String,
}

impl Statements {
    pub fn new(dialect: &Dialect) -> Self {
        let Dialect { now, unpack, try_lock, .. } = dialect;
        let fields = [
            ("name", Text),
            ("concurrency", Integer),
            ("rate_jobs", Integer),
            ("rate_span", Integer),
            ("counted_for", Integer),
        ];
        let declared = format!("({}) AS declared", unpack("$1", &fields));
        Self {
            pause: "INSERT INTO retro_tasks (name, paused) VALUES ($1, 1)
                ON CONFLICT (name) DO UPDATE SET paused = 1"
                .into(),
            resume: "UPDATE retro_tasks SET paused = 0 WHERE name = $1 AND paused = 1".into(),
            is_known: "SELECT 1 FROM retro_tasks WHERE name = $1 AND declared_at IS NOT NULL
                UNION ALL SELECT 1 FROM retro_jobs WHERE id > 0 AND task = $1 LIMIT 1"
                .into(),
            tasks: "SELECT name, paused, concurrency, rate_jobs, rate_span FROM retro_tasks
                WHERE paused = 1 OR declared_at IS NOT NULL"
                .into(),
            // In one order, so that two workers cannot deadlock.
            declare: format!(
                "INSERT INTO retro_tasks (name, declared_at, concurrency, rate_jobs, rate_span)
                SELECT name, {now}, concurrency, rate_jobs, rate_span FROM {declared} WHERE true ORDER BY name
                ON CONFLICT (name) DO UPDATE SET declared_at = excluded.declared_at,
                    concurrency = excluded.concurrency, rate_jobs = excluded.rate_jobs,
                    rate_span = excluded.rate_span"
            ),
            lock_limits: format!("SELECT name FROM {declared} WHERE {}", try_lock("name")),
            usage: usage(dialect, &declared),
            count_claims: "INSERT INTO retro_claims (task, claimed_at, jobs, span) VALUES ($1, $2, $3, $4)
                ON CONFLICT (task, claimed_at) DO UPDATE SET jobs = retro_claims.jobs + $3,
                    span = CASE WHEN retro_claims.span > $4 THEN retro_claims.span ELSE $4 END"
                .into(),
            refund_claims:
                "UPDATE retro_claims SET jobs = jobs - $3 WHERE task = $1 AND claimed_at = $2".into(),
            // Workers may disagree, and the one with the longest span needs everyone's claims.
            forget_claims: format!(
                "DELETE FROM retro_claims WHERE task = $1
                    AND claimed_at <= {now} - (SELECT max(span) FROM retro_claims WHERE task = $1)"
            ),
            lock_schedule: format!("SELECT 1 WHERE {}", try_lock("'schedule ' || $1")),
            schedule: format!(
                "SELECT {now}, (SELECT max(fired_at) FROM retro_schedules WHERE name = $1),
                    (SELECT next_at FROM retro_schedules WHERE name = $1 AND definition = $2)"
            ),
            // Zero stands for no time.
            visit_schedule: "INSERT INTO retro_schedules (name, definition, task, next_at, fired_at, declared_at)
                VALUES ($1, $2, $3, nullif($4, 0), nullif($5, 0), $6)
                ON CONFLICT (name, definition) DO UPDATE SET task = $3, next_at = excluded.next_at,
                    fired_at = excluded.fired_at, declared_at = $6"
                .into(),
            forget_definitions:
                "DELETE FROM retro_schedules WHERE name = $1 AND declared_at < $2".into(),
            schedules: format!(
                "SELECT name, definition, task, next_at, fired_at, {now} - declared_at
                FROM retro_schedules ORDER BY name, definition"
            ),
        }
    }
}

/// For each task that is not paused: when its jobs are due, how many run, how many were claimed
/// within its span, and how long until the first of those no longer counts.
fn usage(dialect: &Dialect, declared: &str) -> String {
    let Dialect { now, indexed, .. } = dialect;
    let [ordinary, suspect] = worker::until_due(dialect, "name");
    let recent = format!(
        "FROM retro_claims WHERE task = name AND claimed_at > {now} - counted_for AND jobs > 0"
    );
    format!(
        "SELECT name, {ordinary}, {suspect},
            (SELECT count(*) FROM {} WHERE concurrency > 0 AND state = 'running' AND task = name),
            (SELECT CAST(coalesce(sum(jobs), 0) AS BIGINT) {recent}),
            (SELECT min(claimed_at) {recent}) + counted_for - {now}
        FROM {declared} WHERE name NOT IN ({PAUSED})",
        indexed("retro_jobs_running"),
    )
}
