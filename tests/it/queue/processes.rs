//! Real worker processes, killed and paused.

use std::collections::{HashMap, HashSet};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use retro::queue::{DeadReason, Job, JobState};
use retro_tests::script::{millis, secs};
use retro_tests::store::{Store, reaches};
use retro_tests::{eventually, on_both_stores};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{failure, last_error};

on_both_stores!(
    a_hundred_kills_lose_no_job,
    a_job_that_kills_its_worker_dies_alone,
    a_paused_worker_cannot_overwrite_a_newer_result,
);

const WORKER: &str = env!("CARGO_BIN_EXE_worker");

/// Dropping it is `kill -9`.
struct Process(Child);

impl Process {
    fn start(store: &Store, lease_millis: u32) -> Self {
        Self::start_by(Command::new(WORKER), store, lease_millis)
    }

    fn start_by(mut command: Command, store: &Store, lease_millis: u32) -> Self {
        command.arg(&store.url).arg(store.path("")).arg(lease_millis.to_string());
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }

    fn signal(&self, name: &str) {
        assert!(
            Command::new("kill").args([name, &self.0.id().to_string()]).status().unwrap().success()
        );
    }

    fn stop(mut self) {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn logged(millis: u64, fails_first: bool) -> Job<Value> {
    Job::named("logged", json!({ "millis": millis, "fails_first": fails_first }))
}

fn log(store: &Store) -> String {
    std::fs::read_to_string(store.path("log")).unwrap_or_default()
}

async fn a_hundred_kills_lose_no_job(store: Store) {
    let (queue, mut sql, mut rng) =
        (store.open().await, store.connect().await, Rng::seed_from_u64(7));
    let mut workers = [(); 3].map(|()| Process::start(&store, 2_000));
    let mut accepted = HashSet::new();
    // For each job, how long the log was when the job was first seen finished.
    let mut finished_by = HashMap::new();
    for kill in 0..100 {
        let jobs: Vec<_> =
            (0..100).map(|n| logged(rng.random_range(0..40), (kill * 100 + n) % 3 == 0)).collect();
        accepted
            .extend(queue.enqueue_all(jobs).await.unwrap().iter().map(|job| i64::from(job.id())));
        if let Some(cluster) = store.cluster.as_ref().filter(|_| kill == 50) {
            cluster.crash();
            cluster.resume();
            sql = store.connect().await;
        }
        sleep(millis(rng.random_range(0..150))).await;
        workers[rng.random_range(0..3)] = Process::start(&store, 2_000);

        let finished = sql.numbers("SELECT id FROM retro_jobs WHERE finished_at IS NOT NULL").await;
        let length = log(&store).len();
        finished.into_iter().for_each(|id| _ = finished_by.entry(id).or_insert(length));
    }
    let unfinished = "SELECT count(*) FROM retro_jobs WHERE finished_at IS NULL";
    eventually("every job finishes", async || sql.numbers(unfinished).await == [0]).await;
    workers.into_iter().for_each(Process::stop);

    let succeeded = sql.numbers("SELECT id FROM retro_jobs WHERE state = 'succeeded'").await;
    assert_eq!((accepted.len(), HashSet::from_iter(succeeded)), (10_000, accepted.clone()));
    let (mut completions, mut offset) = (HashMap::<i64, u32>::new(), 0);
    for line in log(&store).lines() {
        let (event, id) = line.split_once(' ').unwrap();
        let id = id.parse().unwrap();
        match event {
            "start" => assert!(
                finished_by.get(&id).is_none_or(|&by| offset < by),
                "finished job {id} ran again"
            ),
            _ => *completions.entry(id).or_default() += 1,
        }
        offset += line.len() + 1;
    }
    assert_eq!(completions.keys().copied().collect::<HashSet<_>>(), accepted);
    let interrupted = sql.numbers("SELECT count(*) FROM retro_jobs WHERE lapses > 0").await[0];
    assert!(interrupted > 0, "no kill hit a running job");
    let twice = completions.values().filter(|&&count| count > 1).count();
    println!("{interrupted} jobs were delivered again, and {twice} ran to their end twice");
}

async fn a_job_that_kills_its_worker_dies_alone(store: Store) {
    let queue = store.open().await;
    let poison = || Job::named("poison", json!({}));
    // More than one batch, so that fresh poison meets jobs that have already lost workers.
    let jobs = (0..20).map(|n| if n % 9 == 0 { poison() } else { logged(100, false) });
    let jobs = queue.enqueue_all(jobs).await.unwrap();
    let (mut worker, mut sql) = (Process::start(&store, 150), store.connect().await);
    eventually("every job finishes", async || {
        if worker.0.try_wait().unwrap().is_some() {
            sleep(millis(150)).await;
            worker = Process::start(&store, 150);
        }
        sql.numbers("SELECT count(*) FROM retro_jobs WHERE finished_at IS NULL").await == [0]
    })
    .await;
    for (n, job) in jobs.iter().enumerate() {
        if n % 9 == 0 {
            let record = failure(job).await;
            assert_eq!((record.reason(), record.attempts()), (Some(DeadReason::WorkerDied), 5));
            assert!(last_error(&record).contains("worker died"));
        } else {
            job.wait().await.unwrap();
        }
    }
}

async fn a_paused_worker_cannot_overwrite_a_newer_result(store: Store) {
    let queue = store.open().await;
    let job = queue.enqueue(Job::named("stubborn", json!({}))).await.unwrap();
    let paused = Process::start(&store, 300);
    eventually("it starts", async || store.path("started").exists()).await;
    // A process paused while it holds SQLite's write lock would stop every other.
    let mut lock = store.lock().await;
    paused.signal("-STOP");
    sleep(millis(100)).await;
    lock.run("COMMIT").await;

    let _newer = Process::start(&store, 30_000);
    assert_eq!(job.wait().await.unwrap(), 2);
    std::fs::write(store.path("go"), "").unwrap();
    paused.signal("-CONT");
    paused.stop();
    assert_eq!(job.wait().await.unwrap(), 2);
}

/// SQLite has no other machine to disagree with.
#[tokio::test]
#[ignore = "needs PostgreSQL and faketime"]
async fn a_workers_clock_does_not_matter() {
    let store = Store::postgres();
    let queue = store.open().await;
    let later = queue.enqueue(logged(0, false).delay(secs(3600))).await.unwrap();
    let mut faketime = Command::new("faketime");
    faketime.args(["--exclude-monotonic", "-f", "+2d", WORKER]);
    let tomorrow = Process::start_by(faketime, &store, 30_000);

    let retried = queue.enqueue(logged(0, true)).await.unwrap();
    reaches(&retried, JobState::Succeeded).await;
    tomorrow.stop();
    let record = queue.inspect(retried.id()).await.unwrap();
    let soon = SystemTime::now() + secs(60);
    assert!(record.finished_at().unwrap() < soon && record.errors()[0].at() < soon);
    assert_eq!(later.state().await.unwrap(), JobState::Scheduled);
}
