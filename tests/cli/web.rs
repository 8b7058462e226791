//! `retro web`, as a process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use retro_tests::pages::Pages;
use retro_tests::store::Store;

use crate::{populate, run};

/// Stops when it is dropped.
pub struct Server {
    pub pages: Pages,
    process: Child,
}

impl Server {
    pub fn start(store: &Store, arguments: &[&str], token: Option<&str>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_retro"));
        command.env("RETRO_URL", &store.url).envs(token.map(|token| ("RETRO_WEB_TOKEN", token)));
        command.args(["web", "--listen", "127.0.0.1:0"]).args(arguments);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.strip_prefix("listening on ").unwrap().to_owned();
        Self { pages: Pages { url }, process }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[tokio::test]
async fn its_options_reach_the_server() {
    let store = Store::sqlite();
    populate(&store).await;
    let server = Server::start(&store, &["--read-only", "--host", "queue.example"], Some("secret"));
    let token = ("authorization", "Bearer secret");
    for (method, path, headers, status) in [
        ("GET", "/", &[][..], 401),
        ("GET", "/", &[token], 200),
        ("GET", "/", &[token, ("host", "queue.example")], 200),
        ("GET", "/", &[token, ("host", "other.example")], 403),
        ("GET", "/nowhere", &[token], 404),
        ("POST", "/jobs/5/cancel", &[token], 403),
    ] {
        let reply = server.pages.send(method, path, headers, "").await;
        assert_eq!(reply.status, status, "{method} {path} {headers:?}");
    }
}

#[tokio::test]
async fn an_address_that_it_cannot_use_is_refused_with_the_cause() {
    let store = Store::sqlite();
    store.open().await;
    let server = Server::start(&store, &[], None);
    let taken = server.pages.url.strip_prefix("http://").unwrap();
    for (address, status, words) in [
        ("0.0.0.0:0", 1, "needs a token; set RETRO_WEB_TOKEN"),
        ("7878", 2, "write it as 127.0.0.1:7878"),
        (taken, 1, "in use"),
    ] {
        let output = run(&store.url, &format!("web --listen {address}"));
        assert!(output.status == status && output.err.contains(words), "{}", output.err);
    }
}
