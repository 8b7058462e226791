//! The SQL, written once for both databases.
//!
//! Every transition of a job is one statement, and time is always the database's. Each transition
//! into or out of `running` raises the job's `token`, so a worker's write takes effect only while
//! its own delivery lasts. A batch is one JSON argument, so each statement is prepared once.

#[cfg(feature = "web")]
mod browsing;
mod control;
#[cfg(feature = "queue-postgres")]
mod exchange;
mod worker;

use std::time::Duration;

/// A job that has lost this many workers is a suspect, which the scheduler keeps apart from others.
pub const LAPSES_TO_ISOLATE: u64 = 3;
pub const LAPSES_TO_DIE: u64 = 5;

/// Any alert has fired long before this many jobs are due, and their age still tells the rest.
const MOST_COUNTED: u64 = 100_000;

// These repeat the conditions of the partial indexes to the letter, as SQLite requires.
const WAITING: &str = "state IN ('pending', 'retrying')";
// Spelt so that only its own index can serve it, whatever the statistics say.
const URGENT: &str = "priority > 0 AND finished_at IS NULL AND state <> 'running'";
const PRUNABLE: &str = "state IN ('succeeded', 'rejected', 'cancelled')";
const HOLDS_KEY: &str = "unique_key IS NOT NULL AND finished_at IS NULL";

const PAUSED: &str = "SELECT name FROM retro_tasks WHERE paused = 1";

pub type Statement = fn(&'static Statements) -> &'static str;

#[derive(Clone, Copy)]
pub enum Type {
    Integer,
    Text,
}

pub struct Dialect {
    pub name: &'static str,
    /// The script at index `n` makes revision `n`.
    pub migrations: &'static [&'static str],
    pub migration_lock: Option<&'static str>,
    /// Makes transactions that insert unique keys of the task `$1` take turns.
    pub key_lock: Option<&'static str>,
    /// Lists those of retro's tables that exist.
    pub tables: &'static str,
    pub poll_interval: Duration,
    /// Milliseconds since 1970, read once where it stands.
    pub now: &'static str,
    pub skip_locked: &'static str,
    /// A `SELECT` of the numbers in a JSON array, as `job`.
    pub ids: fn(argument: &str) -> String,
    /// A table of the task names in the JSON array `$1`, as `tasks.value`.
    pub tasks: &'static str,
    /// A `SELECT` of these fields, and their `position`, from a JSON array of objects.
    pub unpack: fn(argument: &str, fields: &[(&str, Type)]) -> String,
    /// A join of `id` to a batch's `job` that can only be planned as a lookup for each element.
    pub is_job: &'static str,
    /// A test that `id` is among those of a subquery, which can only be planned likewise.
    pub among: fn(subquery: &str) -> String,
    /// The jobs table, to be read by this index.
    pub indexed: fn(index: &str) -> String,
    /// A `FROM` list of the jobs that `candidates` selects for each of `tasks`, as `candidate`.
    pub for_each_task: fn(tasks: &str, candidates: &str) -> String,
    /// A test that takes the lock of a name until the transaction ends, and fails if it is taken.
    pub try_lock: fn(name: &str) -> String,
}

pub struct Statements {
    pub dialect: &'static Dialect,
    #[cfg(feature = "web")]
    pub browsing: browsing::Statements,
    pub control: control::Statements,
    pub insert: String,
    pub insert_with_priority: String,
    pub key_holder: String,
    pub state: String,
    /// For revision 0, and for later ones. So are the lists.
    pub inspect: [String; 2],
    pub cancel: String,
    pub stats: String,
    pub due_by_task: String,
    pub dead_by_task: String,
    pub count_dead: String,
    pub list_dead: [String; 2],
    pub list: [String; 2],
    pub dead_before: String,
    pub deaths_before: String,
    pub replay: String,
    pub purge: String,
    pub outcomes: String,
    #[cfg(feature = "queue-postgres")]
    pub exchange: exchange::Statements,
    #[cfg(feature = "queue-sqlite")]
    pub succeed: String,
    #[cfg(feature = "queue-sqlite")]
    pub settle: String,
    #[cfg(feature = "queue-sqlite")]
    pub settle_and_list: String,
    pub choose: String,
    pub take: String,
    pub succeeded: String,
    pub bodies: String,
    pub next_due: String,
    pub clock: String,
    pub renew: String,
    pub lost: String,
    pub reap: String,
    pub prunable: String,
    pub prune: String,
}

impl Statements {
    pub fn new(dialect: &'static Dialect) -> Self {
        let Dialect { now, among, is_job, skip_locked, indexed, .. } = dialect;
        let ids = &(dialect.ids)("$1");
        let state = format!(
            "CASE WHEN state = 'pending' AND due_at > {now} THEN 'scheduled' ELSE state END"
        );
        let records = |selection: &str| {
            ["0", "priority"].map(|priority| {
                format!(
                    "SELECT id, task, {state}, payload, output, attempts, reason, errors, created_at,
                        due_at, finished_at, CAST({priority} AS BIGINT) FROM retro_jobs WHERE {selection}"
                )
            })
        };
        let dead_of_task = "state = 'dead' AND ($1 IS NULL OR task = $1)";
        let is_listed = among(ids);
        // The odd spelling keeps the planner from the partial indexes, which it would walk whole.
        let is_dead = "state || '' = 'dead'";
        let purge = format!("DELETE FROM retro_jobs WHERE {is_listed} AND {is_dead}");
        Self {
            dialect,
            #[cfg(feature = "web")]
            browsing: browsing::Statements::new(dialect, &state, &is_listed, &purge),
            control: control::Statements::new(dialect),
            insert: insert(dialect, "", ""),
            insert_with_priority: insert(dialect, ", priority", ", coalesce(priority, 0)"),
            key_holder: format!(
                "SELECT id FROM retro_jobs WHERE task = $1 AND unique_key = $2 AND {HOLDS_KEY}"
            ),
            state: format!("SELECT {state} FROM retro_jobs WHERE id = $1"),
            inspect: records("id = $1"),
            cancel: format!(
                "UPDATE retro_jobs SET state = 'cancelled', token = token + 1, finished_at = {now}
                WHERE id = $1 AND finished_at IS NULL"
            ),
            stats: format!("SELECT task, {state}, count(*) FROM retro_jobs GROUP BY 1, 2"),
            due_by_task: due_by_task(dialect),
            dead_by_task: "SELECT task, count(*) FROM retro_jobs WHERE state = 'dead' GROUP BY task".into(),
            count_dead: format!("SELECT count(*) FROM retro_jobs WHERE {dead_of_task}"),
            list_dead: records(&format!("{dead_of_task} AND id > $2 ORDER BY id LIMIT $3")),
            list: records(&format!(
                "($1 IS NULL OR task = $1) AND ($4 IS NULL OR {state} = $4) AND id > $2 ORDER BY id LIMIT $3"
            )),
            dead_before: format!(
                "SELECT id, task, unique_key FROM retro_jobs WHERE {dead_of_task} AND id < $2
                ORDER BY id DESC LIMIT $3"
            ),
            deaths_before: format!(
                "SELECT id, task, reason, finished_at, errors FROM retro_jobs
                WHERE {dead_of_task} AND id < $2 ORDER BY id DESC LIMIT $3"
            ),
            replay: format!(
                "UPDATE retro_jobs SET state = 'pending', due_at = {now}, attempts = 0, lapses = 0,
                    isolated = 0, requeues = 0, counts = NULL, reason = NULL, started_at = NULL,
                    finished_at = NULL
                WHERE {is_listed} AND {is_dead} AND (unique_key IS NULL OR (
                    SELECT id FROM retro_jobs AS holder WHERE {HOLDS_KEY}
                        AND task = retro_jobs.task AND unique_key = retro_jobs.unique_key) IS NULL)"
            ),
            purge,
            outcomes: format!(
                "SELECT job, (SELECT output FROM retro_jobs WHERE {is_job} AND octet_length(output) <= 4096)
                FROM ({ids}) AS listed
                WHERE (SELECT coalesce(finished_at, -1) FROM retro_jobs WHERE {is_job}) IS DISTINCT FROM -1"
            ),
            #[cfg(feature = "queue-postgres")]
            exchange: exchange::Statements::new(dialect),
            #[cfg(feature = "queue-sqlite")]
            succeed: worker::succeed(dialect, "$1"),
            #[cfg(feature = "queue-sqlite")]
            settle: worker::settle(dialect, "$1"),
            #[cfg(feature = "queue-sqlite")]
            settle_and_list: format!("{} RETURNING id, token - 1, output IS NOT NULL", worker::settle(dialect, "$1")),
            choose: worker::choose(dialect),
            take: format!("UPDATE retro_jobs SET {} WHERE {is_listed}", worker::taken("$2")),
            succeeded: format!("SELECT id, token - 1 FROM retro_jobs WHERE {is_listed} AND state || '' = 'succeeded'"),
            bodies: format!("SELECT id, token, payload, errors FROM retro_jobs WHERE {is_listed}"),
            next_due: worker::next_due(dialect),
            clock: format!("SELECT {now}"),
            renew: worker::renew(dialect),
            lost: worker::lost(dialect),
            reap: worker::reap(dialect),
            prunable: format!(
                "SELECT id, finished_at FROM {} WHERE {PRUNABLE} AND finished_at <= {now} - $1
                    AND finished_at >= $3 AND (finished_at > $3 OR id > $4)
                ORDER BY finished_at, id LIMIT $2",
                indexed("retro_jobs_finished"),
            ),
            prune: format!(
                "DELETE FROM retro_jobs WHERE {}",
                among(&format!("SELECT id FROM retro_jobs WHERE {is_listed} {skip_locked}")),
            ),
        }
    }
}

/// It leaps through the index from one task to the next, and so never reads a whole backlog.
fn due_by_task(Dialect { now, indexed, .. }: &Dialect) -> String {
    let waiting = format!("FROM {} WHERE {WAITING}", indexed("retro_jobs_waiting"));
    let first_due = |isolated| {
        format!(
            "SELECT (SELECT due_at {waiting} AND task = name AND isolated = {isolated}
                ORDER BY due_at LIMIT 1) AS due_at"
        )
    };
    format!(
        "WITH RECURSIVE tasks (name) AS (
            SELECT (SELECT task {waiting} ORDER BY task LIMIT 1) UNION ALL
            SELECT (SELECT task {waiting} AND task > name ORDER BY task LIMIT 1) FROM tasks
            WHERE name IS NOT NULL
        )
        SELECT name,
            (SELECT count(*) FROM (
                SELECT 1 {waiting} AND task = name AND isolated IN (0, 1) AND due_at <= {now}
                LIMIT {MOST_COUNTED}) AS due),
            {now} - (SELECT min(due_at) FROM ({} UNION ALL {}) AS firsts)
        FROM tasks WHERE name IS NOT NULL",
        first_due(0),
        first_due(1),
    )
}

/// `$1`: the jobs. Without a further `column`, it works on every revision.
fn insert(Dialect { now, unpack, .. }: &Dialect, column: &str, value: &str) -> String {
    use Type::{Integer, Text};
    let fields = [
        ("task", Text),
        ("payload", Text),
        ("delay", Integer),
        ("max_retries", Integer),
        ("unique_key", Text),
        ("priority", Integer),
    ];
    format!(
        "INSERT INTO retro_jobs (task, payload, due_at, max_retries, unique_key, created_at {column})
        SELECT task, payload, {now} + delay, max_retries, unique_key, {now} {value}
        FROM ({jobs}) AS job WHERE true ORDER BY position
        ON CONFLICT (task, unique_key) WHERE {HOLDS_KEY} DO NOTHING
        RETURNING id",
        jobs = unpack("$1", &fields),
    )
}
