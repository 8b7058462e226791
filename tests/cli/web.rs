//! `retro web`, as a process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use retro_tests::pages::Pages;
use retro_tests::store::Store;

use crate::{populate, run};

/// Stops when it is dropped.
pub struct Server {
    pub pages: Pages,
    /// Signs a browser in, if the server made its own token.
    pub link: String,
    process: Child,
}

impl Server {
    pub fn start(store: &Store, arguments: &[&str], token: Option<&str>) -> Self {
        Self::start_at(store, 0, arguments, token)
    }

    pub fn start_at(store: &Store, port: u16, arguments: &[&str], token: Option<&str>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_retro"));
        command.env("RETRO_URL", &store.url).envs(token.map(|token| ("RETRO_WEB_TOKEN", token)));
        command.args(["web", "--listen", &format!("127.0.0.1:{port}")]).args(arguments);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut line_after =
            |start| lines.next().unwrap().unwrap().strip_prefix(start).unwrap().to_owned();
        let url = line_after("listening on ");
        let link = if token.is_none() { line_after("sign in at ") } else { String::new() };
        Self { pages: Pages { url }, link, process }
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
    let server =
        Server::start(&store, &["--read-only", "--host", "queue.example:8443"], Some("secret"));
    let token = ("authorization", "Bearer secret");
    for (method, path, headers, status) in [
        ("GET", "/", &[][..], 401),
        ("GET", "/", &[token], 200),
        ("GET", "/", &[token, ("host", "queue.example")], 200),
        ("GET", "/", &[token, ("host", "queue.example:8443")], 200),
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
    for (address, status, words) in
        [("7878", 2, "write it as 127.0.0.1:7878"), (taken, 1, "in use")]
    {
        let output = run(&store.url, &format!("web --listen {address}"));
        assert!(output.status == status && output.err.contains(words), "{}", output.err);
    }
}

#[tokio::test]
async fn without_a_token_it_makes_one_of_its_own() {
    let store = Store::sqlite();
    store.open().await;
    let servers = [(); 2].map(|()| Server::start(&store, &[], None));
    assert_eq!(servers[0].pages.get("/").await.status, 401);
    let tokens = servers.each_ref().map(|server| server.link.split([':', '@']).nth(2).unwrap());
    for (token, status) in tokens.into_iter().zip([200, 401]) {
        let headers = [("authorization", &*format!("Bearer {token}"))];
        assert_eq!(servers[0].pages.send("GET", "/", &headers, "").await.status, status);
    }
}

/// As a container's first process it would not get a signal that it does not handle.
#[tokio::test]
async fn it_handles_a_request_to_terminate() {
    let store = Store::sqlite();
    store.open().await;
    let mut server = Server::start(&store, &[], None);
    assert_eq!(server.pages.get("/").await.status, 401);
    let signal = format!("kill -TERM {}", server.process.id());
    assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}
