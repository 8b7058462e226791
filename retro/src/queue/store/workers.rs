//! A worker's row, which is the lease on all its jobs, and taking jobs back from a worker.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::delivery::{LAPSES_TO_DIE, LAPSES_TO_ISOLATE};
use super::error::StoreResult;
use super::session::Intent;
use super::transaction::Transaction;
use super::{Argument, Lease, Row, Statement, Store, Tasks, WorkerConnection, json, millis, until};
use crate::queue::JobId;

/// It also makes the row, at the start and after the worker was taken for dead.
const HEARTBEAT: Statement = Statement {
    postgres: "INSERT INTO retro_workers (id, host, pid, tasks, slots, lease, retention, activity, started_at, seen_at, beats)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, (SELECT now FROM retro_clock), (SELECT now FROM retro_clock), 0)
        ON CONFLICT (id) DO UPDATE
            SET activity = excluded.activity, seen_at = excluded.seen_at, beats = retro_workers.beats + 1
        RETURNING (extract(epoch FROM pg_postmaster_start_time()) * 1000)::bigint AS server",
    sqlite: "INSERT INTO retro_workers (id, host, pid, tasks, slots, lease, retention, activity, started_at, seen_at, beats)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, (SELECT now FROM retro_clock), (SELECT now FROM retro_clock), 0)
        ON CONFLICT (id) DO UPDATE
            SET activity = excluded.activity, seen_at = excluded.seen_at, beats = retro_workers.beats + 1
        RETURNING NULL AS server",
};

const STILL_RUNNING: Statement = Statement {
    postgres: "SELECT id, delivery FROM retro_jobs WHERE id = ANY ($1) AND state = 'running'",
    sqlite: "SELECT id, delivery FROM retro_jobs
        WHERE id IN (SELECT value FROM json_each($1)) AND state = 'running'",
};

/// Gives the jobs that another transaction is changing, and locks the others.
const BUSY: Statement = Statement {
    postgres: "SELECT id FROM retro_jobs AS job WHERE id = ANY ($1)
        AND (SELECT id FROM retro_jobs WHERE id = job.id FOR NO KEY UPDATE SKIP LOCKED) IS NULL",
    sqlite: "SELECT value AS id FROM json_each($1) WHERE false",
};

/// `$1`: deliveries, `$2` and `$3`: the lapses that make a job a suspect, in lane 1, and dead.
/// A job that was cancelled only gives up its place.
const LAPSE: Statement = Statement {
    postgres: "UPDATE retro_jobs SET has_place = 0, lapses = lapses + 1,
            lane = CASE WHEN lapses + 1 >= $2 THEN 1 ELSE lane END,
            state = CASE WHEN state <> 'running' THEN state WHEN lapses + 1 >= $3 THEN 'dead' ELSE 'pending' END,
            reason = CASE WHEN state = 'running' AND lapses + 1 >= $3 THEN 'worker_died' END,
            finished_at = coalesce(finished_at, CASE WHEN lapses + 1 >= $3 THEN (SELECT now FROM retro_clock) END)
        FROM json_to_recordset($1::json) AS lease (job bigint, delivery bigint)
        WHERE id = ANY (ARRAY[job]) AND retro_jobs.delivery = lease.delivery
            AND (state = 'running' OR has_place + 0 = 1)
        RETURNING id, task, reason, attempts",
    sqlite: "UPDATE retro_jobs SET has_place = 0, lapses = lapses + 1,
            lane = CASE WHEN lapses + 1 >= $2 THEN 1 ELSE lane END,
            state = CASE WHEN state <> 'running' THEN state WHEN lapses + 1 >= $3 THEN 'dead' ELSE 'pending' END,
            reason = CASE WHEN state = 'running' AND lapses + 1 >= $3 THEN 'worker_died' END,
            finished_at = coalesce(finished_at, CASE WHEN lapses + 1 >= $3 THEN (SELECT now FROM retro_clock) END)
        FROM (SELECT value ->> 'job' AS job, value ->> 'delivery' AS number FROM json_each($1))
        WHERE id = job AND delivery = number AND (state = 'running' OR has_place = 1)
        RETURNING id, task, reason, attempts",
};

const WORKERS: Statement = Statement::shared(
    "SELECT *, (SELECT now FROM retro_clock) - seen_at AS silent_for FROM retro_workers ORDER BY id",
);

/// `$1`: the worker, `$2`: its `beats`. A claim holds the row, so this passes over one that is claiming.
const REMOVE: Statement = Statement {
    postgres: "DELETE FROM retro_workers
        WHERE id = (SELECT id FROM retro_workers WHERE id = $1 AND beats = $2 FOR UPDATE SKIP LOCKED)",
    sqlite: "DELETE FROM retro_workers WHERE id = $1 AND beats = $2",
};

const LEAVE: Statement = Statement::shared("DELETE FROM retro_workers WHERE id = $1");

/// It reads every unfinished job. An index would slow each claim, for something that only a crash or a
/// failover needs.
const JOBS_OF_WORKER: Statement = Statement {
    postgres: "SELECT id, delivery FROM retro_jobs WHERE finished_at IS NULL AND worker = $1 AND state = 'running'
        UNION SELECT id, delivery FROM retro_jobs WHERE has_place = 1 AND worker = $1",
    sqlite: "SELECT id, delivery FROM retro_jobs INDEXED BY retro_jobs_lanes
            WHERE finished_at IS NULL AND worker = $1 AND state = 'running'
        UNION SELECT id, delivery FROM retro_jobs INDEXED BY retro_jobs_places WHERE has_place = 1 AND worker = $1",
};

/// What a worker's row says that never changes.
pub struct Identity {
    id: i64,
    host: String,
    tasks: String,
    slots: usize,
    lease: i64,
    retention: i64,
}

impl Identity {
    pub fn new(
        store: &Store,
        tasks: &Tasks,
        slots: usize,
        lease: Duration,
        retention: Duration,
    ) -> Self {
        let spans = tasks.all.iter().map(|task| (task.name, task.longest_span()));
        let mut spans = serde_json::Value::from_iter(spans).to_string();
        store.fit_encoding(&mut spans);
        Self {
            id: tasks.worker,
            host: gethostname::gethostname().to_string_lossy().escape_default().to_string(),
            tasks: spans,
            slots,
            lease: millis(lease),
            retention: millis(retention),
        }
    }
}

/// What a worker is doing, as its last heartbeat said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// For each task: how many attempts are running, and when the oldest was claimed.
    pub running: BTreeMap<String, (u64, i64)>,
    /// The jobs that have run longest.
    pub oldest: Vec<JobId>,
    /// The tasks, and the partitions of tasks, that a breaker holds back.
    pub open_breakers: Vec<(String, Option<String>)>,
}

/// A worker's row.
#[derive(Clone, Debug)]
pub struct StoredWorker {
    pub id: i64,
    pub host: String,
    pub pid: u64,
    /// Each with the milliseconds for which its claims count towards a rate.
    pub tasks: BTreeMap<String, i64>,
    pub slots: u64,
    pub lease: Duration,
    pub retention: Duration,
    pub started_at: i64,
    pub seen_at: i64,
    pub silent_for: Duration,
    pub beats: i64,
    pub activity: Activity,
}

impl StoredWorker {
    fn read(row: &Row) -> StoreResult<Self> {
        Ok(Self {
            id: row.integer("id")?,
            host: row.text("host")?.to_owned(),
            pid: row.count("pid")?,
            tasks: serde_json::from_str(row.text("tasks")?).unwrap_or_default(),
            slots: row.count("slots")?,
            lease: until(row.integer("lease")?),
            retention: until(row.integer("retention")?),
            started_at: row.integer("started_at")?,
            seen_at: row.integer("seen_at")?,
            silent_for: until(row.integer("silent_for")?),
            beats: row.integer("beats")?,
            activity: serde_json::from_str(row.text("activity")?).unwrap_or_default(),
        })
    }

    pub fn running(&self) -> u64 {
        self.activity.running.values().map(|(jobs, _)| jobs).sum()
    }

    /// Worker 0 stands for those of an earlier format.
    pub fn is_live(&self) -> bool {
        self.id != 0 && self.silent_for <= self.lease
    }
}

/// A job that was taken back from its worker.
pub struct Lapsed {
    pub id: JobId,
    pub task: String,
    pub attempts: u64,
    pub is_dead: bool,
}

pub struct Renewal {
    /// The deliveries whose job was cancelled, has gone to another worker, or has been settled.
    pub lost: Vec<Lease>,
    /// Of those that the worker gave up: the ones that are certainly no longer its own, and their jobs.
    pub given_up: Vec<Lease>,
    pub lapsed: Vec<Lapsed>,
    /// When the server started, which tells it from a replica that has taken its place. A file has none.
    pub server: Option<i64>,
}

impl Transaction<'_> {
    async fn lapse(&mut self, leases: &[Lease]) -> StoreResult<Vec<Lapsed>> {
        if leases.is_empty() {
            return Ok(Vec::new());
        }
        let (text, [isolate, die]) =
            (json(leases)?, [LAPSES_TO_ISOLATE, LAPSES_TO_DIE].map(|it| it as i64));
        let rows = self.rows(LAPSE, &[text.as_str().into(), isolate.into(), die.into()]).await?;
        self.unpark(&Lease::ids(leases)).await?;
        let read = |row: &Row| {
            let (task, is_dead) =
                (row.text("task")?.to_owned(), row.optional_text("reason")?.is_some());
            Ok(Lapsed { id: row.id()?, task, attempts: row.count("attempts")?, is_dead })
        };
        rows.iter().map(read).collect()
    }
}

impl WorkerConnection {
    /// Renews the worker's lease, lets the `overdue` deliveries lapse, and checks those that are `held`.
    pub async fn renew(
        &mut self,
        worker: &Identity,
        activity: &Activity,
        held: &[Lease],
        overdue: &[Lease],
    ) -> StoreResult<Renewal> {
        let (mut activity, mut taken) = (json(activity)?, self.take().await?);
        self.store.fit_encoding(&mut activity);
        let _first = (!self.store.has_row_locks()).then(|| self.store.right_of_way.take());
        let intent = if overdue.is_empty() { Intent::Write } else { Intent::Lock };
        let mut transaction = taken.session.begin(intent, self.timeout).await?;
        let row: [Argument<'_>; 8] = [
            worker.id.into(),
            worker.host.as_str().into(),
            i64::from(std::process::id()).into(),
            worker.tasks.as_str().into(),
            worker.slots.into(),
            worker.lease.into(),
            worker.retention.into(),
            activity.as_str().into(),
        ];
        let beat = transaction.rows(HEARTBEAT, &row).await?;
        let server = beat.first().ok_or(sqlx::Error::RowNotFound)?.optional_integer("server")?;
        // A claim whose answer was lost may still commit, for as long as it has its rows locked.
        let busy = transaction.ids_for(BUSY, &Lease::ids(overdue)).await?;
        let given_up: Vec<Lease> =
            overdue.iter().filter(|it| !busy.contains(&it.job)).copied().collect();
        let lapsed = transaction.lapse(&given_up).await?;
        let rows = transaction.rows(STILL_RUNNING, &[Lease::ids(held)[..].into()]).await?;
        transaction.commit().await?;
        self.keep(taken);
        let running = rows.iter().map(Lease::read).collect::<StoreResult<HashSet<_>>>()?;
        let lost = held.iter().filter(|lease| !running.contains(lease)).copied().collect();
        Ok(Renewal { lost, given_up, lapsed, server })
    }

    /// Removes the row of a worker that holds no job.
    pub async fn leave(&mut self, worker: &Identity) -> StoreResult<()> {
        self.write(LEAVE, &[worker.id.into()]).await.map(drop)
    }

    /// The deliveries that the database has as this worker's.
    pub async fn deliveries(&mut self, tasks: &Tasks) -> StoreResult<Vec<Lease>> {
        self.read(JOBS_OF_WORKER, &[tasks.worker.into()]).await?.iter().map(Lease::read).collect()
    }

    /// Live or not.
    pub async fn workers(&mut self) -> StoreResult<Vec<StoredWorker>> {
        self.read(WORKERS, &[]).await?.iter().map(StoredWorker::read).collect()
    }

    /// Removes a worker and takes back its jobs, unless it has been heard from since it was read.
    pub async fn reap(&mut self, worker: &StoredWorker) -> StoreResult<Vec<Lapsed>> {
        let (mut taken, mut lapsed) = (self.take().await?, Vec::new());
        let mut transaction = taken.session.begin(Intent::Lock, self.timeout).await?;
        if transaction.execute(REMOVE, &[worker.id.into(), worker.beats.into()]).await? > 0 {
            let rows = transaction.rows(JOBS_OF_WORKER, &[worker.id.into()]).await?;
            let leases = rows.iter().map(Lease::read).collect::<StoreResult<Vec<_>>>()?;
            lapsed = transaction.lapse(&leases).await?;
        }
        transaction.commit().await?;
        self.keep(taken);
        Ok(lapsed)
    }
}

impl Transaction<'_> {
    pub(super) async fn live_workers(&mut self) -> StoreResult<Vec<StoredWorker>> {
        live(&self.rows(WORKERS, &[]).await?)
    }
}

impl Store {
    pub async fn live_workers(&self) -> StoreResult<Vec<StoredWorker>> {
        live(&self.rows(WORKERS, &[]).await?)
    }
}

fn live(rows: &[Row]) -> StoreResult<Vec<StoredWorker>> {
    let mut workers = rows.iter().map(StoredWorker::read).collect::<StoreResult<Vec<_>>>()?;
    workers.retain(StoredWorker::is_live);
    Ok(workers)
}
