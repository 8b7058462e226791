//! The statements of a worker.

use super::Type::{Integer, Text};
use super::{Dialect, LAPSES_TO_DIE, LAPSES_TO_ISOLATE, PAUSED, URGENT, WAITING};

/// The tasks in `$1` that are not paused, as `tasks.value`.
fn unpaused(Dialect { tasks, .. }: &Dialect) -> String {
    format!("(SELECT value FROM {tasks} WHERE value NOT IN ({PAUSED})) AS tasks")
}

/// An index, and a condition that it serves.
type Lane<'a> = (&'a str, &'a str);

/// A `SELECT` that locks the first due jobs of a lane.
pub type Locked = fn(&Dialect, Lane) -> String;

const URGENT_LANE: Lane = ("retro_jobs_urgent", URGENT);

/// A `FROM` list of the first due jobs of each task, or its suspects if `$4` is 1.
///
/// Each task's jobs are read from the index in order, so a backlog of other tasks costs nothing.
/// Among jobs due in the same millisecond, `token` puts one that was requeued behind fresh ones.
/// With a bare `$4`, SQLite would plan for its value, and so compile the statement on every run.
fn candidates(dialect: &Dialect, (index, is_in_lane): Lane, limit: &str) -> String {
    let Dialect { now, indexed, for_each_task, .. } = dialect;
    let of_task = format!(
        "FROM {jobs} WHERE {is_in_lane} AND task = tasks.value AND isolated = $4 + 0 AND due_at <= {now}
        ORDER BY due_at, token, id LIMIT {limit}",
        jobs = indexed(index),
    );
    for_each_task(&unpaused(dialect), &of_task)
}

/// What a claim sets. `$3` is the lease.
pub fn taken(now: &str) -> String {
    format!(
        "state = 'running', due_at = {now} + $3, token = token + 1, attempts = attempts + 1,
        started_at = coalesce(started_at, {now})"
    )
}

/// The columns of a `Claimed`, whose body is left out if it has over `$5` bytes. `ahead` is added
/// to the counts of a row that has not been taken yet.
pub fn claimed(now: &str, ahead: u8, was_due_at: &str) -> String {
    let bytes = "octet_length(payload) + coalesce(octet_length(errors), 0)";
    format!(
        "id, token + {ahead}, task, CASE WHEN {bytes} <= $5 THEN payload END, attempts + {ahead},
        requeues, max_retries, counts, CASE WHEN {bytes} <= $5 THEN errors END,
        coalesce(started_at, {now}), {now}, {was_due_at}, lapses, CAST({bytes} AS BIGINT), priority"
    )
}

/// `$1`: task names, `$2`: the most jobs, `$3` to `$5`: as above. It may give more, in any order.
pub fn choose(dialect: &Dialect) -> String {
    // A bare argument as a limit would also make SQLite compile this on every run.
    let most = "$2 + 0";
    let first = |lane| {
        format!(
            "SELECT id FROM (SELECT candidate.id FROM {}
                ORDER BY candidate.due_at, candidate.token, candidate.id LIMIT {most}) AS lane",
            candidates(dialect, lane, most),
        )
    };
    let chosen = match dialect.skip_locked {
        "" => {
            format!("{} UNION ALL {}", first(URGENT_LANE), first(("retro_jobs_waiting", WAITING)))
        }
        _ => format!("SELECT id FROM ({}) AS locked", urgent_first(dialect, locked_for_many)),
    };
    let columns = claimed(dialect.now, 1, "due_at");
    format!("SELECT {columns} FROM retro_jobs WHERE {}", (dialect.among)(&chosen))
}

/// The second lane is read only once the first is empty, so it has few urgent jobs to step over.
pub fn urgent_first(dialect: &Dialect, locked: Locked) -> String {
    let normal = ("retro_jobs_waiting", &*format!("{WAITING} AND priority + 0 = 0"));
    format!("({}) UNION ALL ({}) LIMIT $2", locked(dialect, URGENT_LANE), locked(dialect, normal))
}

/// The first `$2` due jobs that nobody else has locked, in order.
#[cfg(feature = "queue-postgres")]
pub fn locked_for_one(dialect: &Dialect, lane: Lane) -> String {
    let limit = format!("$2 {}", dialect.skip_locked);
    format!("SELECT candidate.* FROM {}", candidates(dialect, lane, &limit))
}

/// Likewise, but it merges the tasks' jobs before it locks any, since a lock is a write. It reads
/// some spares, in case other workers are taking the first.
pub fn locked_for_many(dialect: &Dialect, lane: Lane) -> String {
    let Dialect { is_job, skip_locked, .. } = dialect;
    format!(
        "SELECT locked.* FROM (SELECT id AS job, token AS fence FROM {} ORDER BY due_at, token, id) AS merged,
            LATERAL (SELECT id, due_at, token, lapses, priority FROM retro_jobs WHERE {is_job} AND token = fence {skip_locked}) AS locked
        LIMIT $2",
        candidates(dialect, lane, "least($2, 1000000) * 2 + 32"),
    )
}

/// `argument`: the ids of jobs that succeeded on their first delivery, with no output.
pub fn succeed(Dialect { now, among, ids, .. }: &Dialect, argument: &str) -> String {
    format!(
        "UPDATE retro_jobs SET state = 'succeeded', token = 2, due_at = {now}, finished_at = {now}, output = 'null'
        WHERE {} AND token = 1",
        among(&ids(argument)),
    )
}

/// `argument`: the settlements. One with neither `delay` nor `back_to` finishes its job.
///
/// A job that goes on after a result of its own is no longer suspect.
pub fn settle(Dialect { now, is_job, unpack, .. }: &Dialect, argument: &str) -> String {
    let fields = [
        ("job", Integer),
        ("fence", Integer),
        ("state", Text),
        ("delay", Integer),
        ("back_to", Integer),
        ("requeues", Integer),
        ("counts", Text),
        ("errors", Text),
        ("output", Text),
        ("reason", Text),
    ];
    let is_cleared = "settlement.requeues IS NOT NULL";
    format!(
        "UPDATE retro_jobs SET state = settlement.state, token = token + 1,
            due_at = coalesce(back_to, {now} + coalesce(delay, 0)),
            finished_at = CASE WHEN delay IS NULL AND back_to IS NULL THEN {now} END,
            attempts = CASE WHEN back_to IS NULL THEN attempts ELSE attempts - 1 END,
            started_at = CASE WHEN back_to IS NULL OR attempts > 1 THEN started_at END,
            lapses = CASE WHEN {is_cleared} THEN 0 ELSE lapses END,
            isolated = CASE WHEN {is_cleared} THEN 0 ELSE isolated END,
            requeues = coalesce(settlement.requeues, retro_jobs.requeues),
            counts = coalesce(settlement.counts, retro_jobs.counts),
            errors = coalesce(settlement.errors, retro_jobs.errors),
            output = settlement.output, reason = settlement.reason
        FROM ({settlements}) AS settlement WHERE {is_job} AND token = fence",
        settlements = unpack(argument, &fields),
    )
}

/// The milliseconds until an ordinary job of the task `name` is due, and an isolated one.
pub fn until_due(Dialect { now, indexed, .. }: &Dialect, name: &str) -> [String; 2] {
    [0, 1].map(|isolated| {
        format!(
            "(SELECT due_at FROM {} WHERE {WAITING} AND task = {name} AND isolated = {isolated}
                ORDER BY due_at LIMIT 1) - {now}",
            indexed("retro_jobs_waiting"),
        )
    })
}

/// `$1`: task names. Gives the least of each of those times.
pub fn next_due(dialect: &Dialect) -> String {
    let [ordinary, suspect] = until_due(dialect, "tasks.value");
    format!("SELECT min({ordinary}), min({suspect}) FROM {}", unpaused(dialect))
}

fn deliveries(dialect: &Dialect) -> String {
    format!("({}) AS delivery", (dialect.unpack)("$1", &[("job", Integer), ("fence", Integer)]))
}

/// `$1`: the deliveries, `$2`: the lease. It waits for no row, so it cannot deadlock with a settle.
pub fn renew(dialect: &Dialect) -> String {
    let Dialect { now, is_job, among, skip_locked, .. } = dialect;
    let is_held = among(&format!(
        "SELECT (SELECT id FROM retro_jobs WHERE {is_job} AND token = fence {skip_locked}) FROM {}",
        deliveries(dialect),
    ));
    format!("UPDATE retro_jobs SET due_at = {now} + $2 WHERE {is_held}")
}

/// `$1`: the deliveries. Gives those that are no longer the worker's.
pub fn lost(dialect: &Dialect) -> String {
    format!(
        "SELECT job, fence FROM {} WHERE coalesce((SELECT token FROM retro_jobs WHERE {}), -1) <> fence",
        deliveries(dialect),
        dialect.is_job,
    )
}

/// Takes back the jobs whose lease, which `due_at` holds while they run, had lapsed at `$1`.
pub fn reap(Dialect { now, skip_locked, among, indexed, .. }: &Dialect) -> String {
    let has_lapsed = among(&format!(
        "SELECT id FROM {} WHERE state = 'running' AND due_at <= $1 {skip_locked}",
        indexed("retro_jobs_running"),
    ));
    let dies = format!("lapses + 1 >= {LAPSES_TO_DIE}");
    format!(
        "UPDATE retro_jobs SET token = token + 1, lapses = lapses + 1,
            isolated = CASE WHEN lapses + 1 >= {LAPSES_TO_ISOLATE} THEN 1 ELSE 0 END,
            state = CASE WHEN {dies} THEN 'dead' ELSE 'pending' END,
            reason = CASE WHEN {dies} THEN 'worker_died' END,
            finished_at = CASE WHEN {dies} THEN {now} END
        WHERE {has_lapsed} RETURNING id, task, reason, attempts"
    )
}
