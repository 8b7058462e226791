//! A worker in a process of its own.

use std::process::{Child, Command, Stdio};

use retro::queue::Job;
use retro_tests::store::Store;
use serde_json::{Value, json};

pub const WORKER: &str = env!("CARGO_BIN_EXE_worker");

/// Dropping it is `kill -9`.
pub struct Process(pub Child);

impl Process {
    pub fn start(store: &Store, lease_millis: u32) -> Self {
        Self::start_by(Command::new(WORKER), store, &store.url, lease_millis)
    }

    pub fn start_by(mut command: Command, store: &Store, url: &str, lease_millis: u32) -> Self {
        command.arg(url).arg(store.path("")).arg(lease_millis.to_string());
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("kill").args([name, &self.0.id().to_string()]).status().unwrap().success()
        );
    }

    pub fn stop(mut self) {
        drop(self.0.stdin.take());
        let status = self.0.wait().unwrap();
        assert!(status.success(), "the worker ended with {status}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn logged(millis: u64, fails_first: bool) -> Job<Value> {
    Job::named("logged", json!({ "millis": millis, "fails_first": fails_first }))
}

pub fn log(store: &Store) -> String {
    std::fs::read_to_string(store.path("log")).unwrap_or_default()
}
