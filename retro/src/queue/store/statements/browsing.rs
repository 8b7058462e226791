//! The SQL of the web pages. It works on every revision.

use super::Dialect;

pub struct Statements {
    pub probe: String,
    pub census: String,
    pub newest: String,
    pub listed: String,
    pub purge_until: String,
}

impl Statements {
    pub fn new(Dialect { now, .. }: &Dialect, state: &str, is_listed: &str, purge: &str) -> Self {
        let summaries = format!(
            "SELECT id, task, {state}, substr(payload, 1, 200), CAST(NULL AS TEXT), attempts, reason,
                errors, created_at, due_at, finished_at, CAST(0 AS BIGINT) FROM retro_jobs"
        );
        Self {
            probe: format!("SELECT {now}, (SELECT max(id) FROM retro_jobs)"),
            census: format!(
                "SELECT task, shown, minute, count(*), max(id) FROM (
                    SELECT id, task, {state} AS shown,
                        CASE WHEN finished_at >= $3 THEN (finished_at - $3) / 60000 END AS minute
                    FROM retro_jobs WHERE id > $1 ORDER BY id LIMIT $2
                ) AS part GROUP BY task, shown, minute"
            ),
            newest: format!(
                "{summaries} WHERE ($1 IS NULL OR task = $1) AND ($2 IS NULL OR {state} = $2)
                    AND id < $3 ORDER BY id DESC LIMIT $4"
            ),
            listed: format!("{summaries} WHERE {is_listed} ORDER BY id DESC"),
            purge_until: format!("{purge} AND coalesce(finished_at, 0) <= $2"),
        }
    }
}
