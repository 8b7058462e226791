//! A SQLite queue on a small disk.

use std::path::PathBuf;
use std::process::Command;

use retro::queue::{JobState, Queue, Worker};
use retro_tests::eventually;
use retro_tests::script::secs;
use retro_tests::store::{Running, Store, start};

/// Unmounts when it is dropped.
struct Disk(PathBuf);

impl Disk {
    fn mount(folder: PathBuf, size: &str) -> Self {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(&folder);
        assert!(mount.status().unwrap().success());
        Self(folder)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[retro::task(on = _ => stop)]
async fn measure(text: String) -> Result<usize, String> {
    Ok(text.len())
}

/// Gives the error that stopped it.
async fn fill(queue: &Queue) -> String {
    loop {
        if let Err(error) = queue.enqueue_all(vec![measure::job("x".repeat(2_000)); 20]).await {
            return format!("{error:?}");
        }
    }
}

fn start_worker(queue: &Queue) -> Running {
    start(Worker::new(queue).register(measure::handler()).lease(secs(2)).retention(secs(5)))
}

async fn assert_recovers(queue: &Queue) {
    let error = fill(queue).await;
    assert!(error.contains("disk is full"), "{error}");
    let mut job = None;
    eventually("it takes jobs again", async || {
        job = queue.enqueue(measure::job("x".repeat(50_000))).await.ok();
        job.is_some()
    })
    .await;
    let job = job.unwrap();
    let has_run = async || matches!(job.state().await, Ok(JobState::Succeeded));
    eventually("and runs them", has_run).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, to mount a disk"]
async fn a_disk_that_jobs_fill_is_pruned_each_time() {
    let store = Store::sqlite();
    let _disk = Disk::mount(store.path(""), "20m");
    let queue = store.open().await;
    let _running = start_worker(&queue);
    for _ in 0..2 {
        assert_recovers(&queue).await;
    }
}

/// Not even a heartbeat can be written, as the log is short and cannot grow.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, to mount a disk"]
async fn so_is_one_that_another_program_fills() {
    let store = Store::sqlite();
    let _disk = Disk::mount(store.path(""), "20m");
    let queue = store.open().await;
    let jobs = queue.enqueue_all(vec![measure::job("x".repeat(2_000)); 500]).await.unwrap();
    let _running = start_worker(&queue);
    jobs[499].wait().await.unwrap();
    store.connect().await.run("PRAGMA wal_checkpoint(PASSIVE)").await;
    std::fs::write(store.path("other"), vec![1; 20 << 20]).unwrap_err();
    assert_recovers(&queue).await;
}
