//! Settling and claiming in one statement, on PostgreSQL.
//!
//! The server sets up every part of a statement, also one that has no work. So there is a
//! statement for each choice of parts.

use super::Dialect;
use super::worker::{self, Locked};

/// In each pair, the first records only plain successes.
pub struct Statements {
    pub without_claim: [String; 2],
    pub for_one_task: [String; 2],
    pub for_many_tasks: [String; 2],
}

impl Statements {
    pub fn new(dialect: &Dialect) -> Self {
        let pair = |locked| [false, true].map(|settles| exchange(dialect, locked, settles));
        Self {
            without_claim: pair(None),
            for_one_task: pair(Some(worker::locked_for_one)),
            for_many_tasks: pair(Some(worker::locked_for_many)),
        }
    }
}

/// Fills a row that is not a claimed job, from its third column.
const NO_JOB: &str = "NULL, NULL, 0, 0, 0, NULL, NULL, 0, 0, 0, 0, 0, 0";

/// `$1` to `$5`: as for `choose`, `$6`: settlements, `$7`: plain successes, `$8`: the free slots.
///
/// After the claimed jobs it lists the settlements that took effect, with no task. Successes are
/// only counted, in rows with no token either.
fn exchange(dialect: &Dialect, locked: Option<Locked>, settles: bool) -> String {
    let mut parts = vec![format!("succeeded AS ({} RETURNING id)", worker::succeed(dialect, "$7"))];
    let mut rows = Vec::new();
    if let Some(locked) = locked {
        parts.push(claim(dialect, locked));
        rows.push("SELECT * FROM claimed".to_owned());
    }
    if settles {
        let settle = worker::settle(dialect, "$6");
        parts.push(format!("settled AS ({settle} RETURNING id, fence, settlement.state)"));
        rows.push(format!("SELECT id, fence, {NO_JOB} FROM settled WHERE state <> 'succeeded'"));
        rows.push(format!(
            "SELECT count(*), NULL, {NO_JOB} FROM settled WHERE state = 'succeeded'"
        ));
    }
    rows.push(format!("SELECT count(*), NULL, {NO_JOB} FROM succeeded"));
    format!("WITH {} {}", parts.join(", "), rows.join(" UNION ALL "))
}

fn claim(dialect: &Dialect, locked: Locked) -> String {
    let Dialect { now, is_job, .. } = dialect;
    format!(
        "chosen AS (
            SELECT id AS job, due_at AS was_due_at, row_number() OVER line <= $8 OR max(lapses) OVER line = 0 AS is_taken
            FROM ({locked}) AS locked WINDOW line AS (ORDER BY priority DESC, due_at, token, id ROWS UNBOUNDED PRECEDING)
        ),
        claimed AS (
            UPDATE retro_jobs SET {taken} FROM chosen WHERE is_taken AND {is_job} RETURNING {columns}
        )",
        locked = worker::urgent_first(dialect, locked),
        taken = worker::taken(now),
        columns = worker::claimed(now, 0, "was_due_at"),
    )
}
