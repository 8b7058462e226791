//! The SQL, written once for both databases.
//!
//! Every transition of a job is one statement, and time is always the database's. Each transition
//! into or out of `running` raises the job's `token`, so a worker's write takes effect only while
//! its own delivery lasts. A batch is one JSON argument, so each statement is prepared once.

use std::time::Duration;

/// A job that has lost this many workers runs alone, so that if it is what kills them it takes no
/// other job along, and no other job can take it.
const LAPSES_TO_ISOLATE: u8 = 3;
const LAPSES_TO_DIE: u8 = 5;

// These repeat the conditions of the partial indexes to the letter, as SQLite requires.
const WAITING: &str = "state IN ('pending', 'retrying')";
const PRUNABLE: &str = "state IN ('succeeded', 'rejected', 'cancelled')";
const HOLDS_KEY: &str = "unique_key IS NOT NULL AND finished_at IS NULL";

pub type Statement = fn(&'static Statements) -> &'static str;

#[derive(Clone, Copy)]
pub enum Type {
    Integer,
    Text,
}

pub struct Dialect {
    pub name: &'static str,
    /// The script at index `n` takes a queue from version `n` to the next.
    pub migrations: &'static [&'static str],
    pub migration_lock: Option<&'static str>,
    /// Runs before the migrations, outside their transaction.
    pub set_up: Option<&'static str>,
    /// Lists those of retro's tables that exist.
    pub tables: &'static str,
    pub poll_interval: Duration,
    /// Milliseconds since 1970, the same throughout a statement.
    pub now: &'static str,
    pub skip_locked: &'static str,
    /// More for a `RETURNING` list, which wakes other processes' workers at the commit.
    pub notify: &'static str,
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
    /// A `FROM` list of the jobs that `candidates` selects for each task, as `candidate`.
    pub for_each_task: fn(candidates: &str) -> String,
}

pub struct Statements {
    pub dialect: &'static Dialect,
    pub insert: String,
    pub key_holder: String,
    pub state: String,
    pub inspect: String,
    pub cancel: String,
    pub stats: String,
    pub count_dead: String,
    pub list_dead: String,
    pub replay: String,
    pub replay_all: String,
    pub purge: String,
    pub purge_all: String,
    pub claim: String,
    pub settle: String,
    pub settle_and_list: String,
    /// Both at once, where one statement can.
    #[cfg(feature = "queue-postgres")]
    pub settle_and_claim: String,
    pub next_due: String,
    pub renew: String,
    pub reap: String,
    pub prune: String,
}

impl Statements {
    pub fn new(dialect: &'static Dialect) -> Self {
        let Dialect { now, notify, .. } = dialect;
        let state = format!(
            "CASE WHEN state = 'pending' AND due_at > {now} THEN 'scheduled' ELSE state END"
        );
        let record = format!(
            "SELECT id, task, {state}, payload, output, attempts, reason, errors, created_at,
                due_at, finished_at FROM retro_jobs"
        );
        let dead_of_task = "state = 'dead' AND ($1 IS NULL OR task = $1)";
        let replay = |which: &str| {
            format!(
                "UPDATE retro_jobs SET state = 'pending', due_at = {now}, attempts = 0, lapses = 0,
                    isolated = 0, requeues = 0, counts = NULL, reason = NULL, started_at = NULL,
                    finished_at = NULL
                WHERE {which} AND (unique_key IS NULL OR NOT EXISTS (
                    SELECT 1 FROM retro_jobs AS holder WHERE {HOLDS_KEY}
                        AND task = retro_jobs.task AND unique_key = retro_jobs.unique_key))
                RETURNING id {notify}"
            )
        };
        Self {
            dialect,
            insert: insert(dialect),
            key_holder: format!(
                "SELECT id FROM retro_jobs WHERE task = $1 AND unique_key = $2 AND {HOLDS_KEY}"
            ),
            state: format!("SELECT {state} FROM retro_jobs WHERE id = $1"),
            inspect: format!("{record} WHERE id = $1"),
            cancel: format!(
                "UPDATE retro_jobs SET state = 'cancelled', token = token + 1, finished_at = {now}
                WHERE id = $1 AND finished_at IS NULL"
            ),
            stats: format!("SELECT task, {state}, count(*) FROM retro_jobs GROUP BY 1, 2"),
            count_dead: format!("SELECT count(*) FROM retro_jobs WHERE {dead_of_task}"),
            list_dead: format!("{record} WHERE {dead_of_task} AND id > $2 ORDER BY id LIMIT $3"),
            replay: replay("id = $1 AND state = 'dead'"),
            replay_all: replay(&format!(
                "{dead_of_task} AND (unique_key IS NULL OR id IN (
                    SELECT max(id) FROM retro_jobs WHERE state = 'dead' AND unique_key IS NOT NULL
                    GROUP BY task, unique_key))"
            )),
            purge: "DELETE FROM retro_jobs WHERE id = $1 AND state = 'dead'".to_owned(),
            purge_all: format!("DELETE FROM retro_jobs WHERE {dead_of_task}"),
            claim: claim(dialect),
            settle: settle(dialect, "$1"),
            settle_and_list: format!("{} RETURNING id, token - 1", settle(dialect, "$1")),
            #[cfg(feature = "queue-postgres")]
            settle_and_claim: format!(
                "WITH settled AS ({} RETURNING id, held, settlement.state), claimed AS ({})
                SELECT * FROM claimed UNION ALL
                SELECT id, held, NULL, NULL, 0, 0, 0, NULL, NULL, 0, 0 FROM settled
                WHERE state <> 'succeeded'",
                settle(dialect, "$5"),
                claim(dialect)
            ),
            next_due: next_due(dialect),
            renew: renew(dialect),
            reap: reap(dialect),
            prune: prune(dialect),
        }
    }
}

/// `$1`: the jobs.
fn insert(Dialect { now, notify, unpack, .. }: &Dialect) -> String {
    use Type::{Integer, Text};
    let fields = [
        ("task", Text),
        ("payload", Text),
        ("delay", Integer),
        ("max_retries", Integer),
        ("unique_key", Text),
    ];
    format!(
        "INSERT INTO retro_jobs (task, payload, due_at, max_retries, unique_key, created_at)
        SELECT task, payload, {now} + delay, max_retries, unique_key, {now} FROM ({jobs}) AS job
        WHERE true ORDER BY position
        ON CONFLICT (task, unique_key) WHERE {HOLDS_KEY} DO NOTHING
        RETURNING id {notify}",
        jobs = unpack("$1", &fields),
    )
}

/// `$1`: task names, `$2`: the most jobs, `$3`: the lease, `$4`: whether to take isolated jobs.
///
/// Each task's jobs are read from the index in order, so a backlog of other tasks costs nothing.
/// Among jobs due in the same millisecond, `token` puts one that was requeued behind fresh ones.
fn claim(Dialect { now, skip_locked, among, indexed, for_each_task, .. }: &Dialect) -> String {
    let candidates = format!(
        "FROM {jobs} WHERE {WAITING} AND task = tasks.value AND isolated = $4 AND due_at <= {now}
        ORDER BY due_at, token, id LIMIT $2 {skip_locked}",
        jobs = indexed("retro_jobs_waiting"),
    );
    let is_chosen = among(&format!(
        "SELECT candidate.id FROM {}
        ORDER BY candidate.due_at, candidate.token, candidate.id LIMIT $2",
        for_each_task(&candidates),
    ));
    format!(
        "UPDATE retro_jobs SET state = 'running', due_at = {now} + $3, token = token + 1,
            attempts = attempts + 1, started_at = coalesce(started_at, {now})
        WHERE {is_chosen}
        RETURNING id, token, task, payload, attempts, requeues, max_retries, counts, errors,
            started_at, {now}"
    )
}

/// `argument`: the settlements. One without a `delay` finishes its job.
fn settle(Dialect { now, is_job, unpack, .. }: &Dialect, argument: &str) -> String {
    use Type::{Integer, Text};
    let fields = [
        ("job", Integer),
        ("held", Integer),
        ("state", Text),
        ("delay", Integer),
        ("requeues", Integer),
        ("counts", Text),
        ("errors", Text),
        ("output", Text),
        ("reason", Text),
    ];
    format!(
        "UPDATE retro_jobs SET state = settlement.state, token = token + 1,
            due_at = {now} + coalesce(delay, 0),
            finished_at = CASE WHEN delay IS NULL THEN {now} END,
            requeues = coalesce(settlement.requeues, retro_jobs.requeues),
            counts = coalesce(settlement.counts, retro_jobs.counts),
            errors = coalesce(settlement.errors, retro_jobs.errors),
            output = settlement.output, reason = settlement.reason
        FROM ({settlements}) AS settlement WHERE {is_job} AND token = held",
        settlements = unpack(argument, &fields),
    )
}

/// `$1`: task names. Gives the milliseconds until an ordinary job is due, and an isolated one.
fn next_due(Dialect { now, tasks, indexed, .. }: &Dialect) -> String {
    let jobs = indexed("retro_jobs_waiting");
    let until = |isolated| {
        format!(
            "min((SELECT due_at FROM {jobs} WHERE {WAITING} AND task = tasks.value
                AND isolated = {isolated} ORDER BY due_at LIMIT 1)) - {now}"
        )
    };
    format!("SELECT {}, {} FROM {tasks}", until(0), until(1))
}

/// `$1`: the deliveries, `$2`: the lease. Gives those that are still the worker's.
fn renew(Dialect { now, is_job, unpack, .. }: &Dialect) -> String {
    format!(
        "UPDATE retro_jobs SET due_at = {now} + $2 FROM ({deliveries}) AS delivery
        WHERE {is_job} AND token = held RETURNING id, token",
        deliveries = unpack("$1", &[("job", Type::Integer), ("held", Type::Integer)]),
    )
}

/// Takes back the jobs whose lease, which `due_at` holds while they run, has lapsed.
fn reap(Dialect { now, skip_locked, notify, among, indexed, .. }: &Dialect) -> String {
    let has_lapsed = among(&format!(
        "SELECT id FROM {} WHERE state = 'running' AND due_at <= {now} {skip_locked}",
        indexed("retro_jobs_running"),
    ));
    let dies = format!("lapses + 1 >= {LAPSES_TO_DIE}");
    format!(
        "UPDATE retro_jobs SET token = token + 1, lapses = lapses + 1,
            isolated = CASE WHEN lapses + 1 >= {LAPSES_TO_ISOLATE} THEN 1 ELSE 0 END,
            state = CASE WHEN {dies} THEN 'dead' ELSE 'pending' END,
            reason = CASE WHEN {dies} THEN 'worker_died' END,
            finished_at = CASE WHEN {dies} THEN {now} END
        WHERE {has_lapsed} RETURNING id, task, reason {notify}"
    )
}

/// `$1`: how long finished jobs are kept, `$2`: the most to delete.
fn prune(Dialect { now, skip_locked, among, indexed, .. }: &Dialect) -> String {
    let is_old = among(&format!(
        "SELECT id FROM {} WHERE {PRUNABLE} AND finished_at <= {now} - $1
        ORDER BY finished_at LIMIT $2 {skip_locked}",
        indexed("retro_jobs_finished"),
    ));
    format!("DELETE FROM retro_jobs WHERE {is_old}")
}
