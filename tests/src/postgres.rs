//! A throwaway PostgreSQL cluster on loopback.

use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root, so root's clusters belong to `nobody`.
pub(crate) const NOBODY: u32 = 65534;

/// Stops and is deleted when it is dropped.
pub struct Cluster {
    pub port: u16,
    folder: TempDir,
    as_nobody: bool,
}

impl Cluster {
    /// # Panics
    ///
    /// If PostgreSQL is not installed, so that its tests fail rather than pass without it.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let as_nobody = folder.path().metadata().unwrap().uid() == 0;
        if as_nobody {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let cluster = Self { port: free_port(), folder, as_nobody };
        cluster.run(
            "initdb",
            &["--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"],
        );
        cluster.resume();
        cluster
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn socket_url(&self) -> String {
        format!("{}?host={}", self.url(), self.folder.path().display())
    }

    /// Kills the server without a checkpoint, as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    pub fn stop(&self) {
        self.run("pg_ctl", &["stop", "--mode=fast"]);
    }

    pub fn resume(&self) {
        let options = format!(
            "-p {} -c listen_addresses=127.0.0.1 -k {}",
            self.port,
            self.folder.path().display()
        );
        self.run("pg_ctl", &["start", "--log=log", "-o", &options]);
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let output = self.output(program, arguments).unwrap();
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{program} failed: {}\n{log}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn output(&self, program: &str, arguments: &[&str]) -> std::io::Result<Output> {
        let mut command = Command::new(program_folder().join(program));
        command.args(arguments).current_dir(self.folder.path()).env("PGDATA", "data");
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.output("pg_ctl", &["stop", "--mode=immediate"]);
    }
}

pub fn url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// Debian keeps the server's programs off the `PATH`.
fn program_folder() -> PathBuf {
    let output = Command::new("pg_config").arg("--bindir").output();
    let output =
        output.expect("these tests need PostgreSQL: install Debian's `postgresql` package");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A loopback port on which nothing listens, and which no other test will take.
///
/// The system would give one of its own ports away again while a server is starting or down.
pub fn free_port() -> u16 {
    const BELOW_THE_SYSTEMS: Range<u32> = 10_000..32_000;
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let Range { start, end } = BELOW_THE_SYSTEMS;
    // Processes that run side by side begin far apart.
    let first = process::id() % (end - start) * 997;
    let next = |_| (start + (first + GIVEN.fetch_add(1, Relaxed)) % (end - start)) as u16;
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    BELOW_THE_SYSTEMS.map(next).find(is_free).expect("no loopback port is free")
}
