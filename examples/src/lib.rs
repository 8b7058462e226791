//! A small HTTP server on loopback that misbehaves on request, for the examples and the tests.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

#[derive(Clone, Debug)]
pub enum Reply {
    /// These bytes, then the connection closes.
    Send(Vec<u8>),
    Reset,
    Hang,
}

impl Reply {
    pub fn status(status: u16, body: &str) -> Self {
        Self::with_headers(status, "", body)
    }

    pub fn retry_after(status: u16, value: &str) -> Self {
        Self::with_headers(status, &format!("Retry-After: {value}\r\n"), "")
    }

    pub fn with_headers(status: u16, headers: &str, body: &str) -> Self {
        let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}");
        Self::Send(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).into())
    }
}

/// Stops when it is dropped.
pub struct Server {
    pub url: String,
    paths: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Server {
    /// `reply` gets a request's path, and how many requests came to that path before it.
    pub async fn start(
        reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start_with_head(move |head, earlier| reply(path(head), earlier)).await
    }

    /// Likewise, but `reply` gets the request's whole head.
    pub async fn start_with_head(
        reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let paths = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&paths);
        let reply = Arc::new(move |head: String| {
            let (mut seen, path) = (seen.lock().unwrap(), path(&head).to_owned());
            let reply = reply(&head, seen.iter().filter(|earlier| **earlier == path).count());
            seen.push(path);
            reply
        });
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, Arc::clone(&reply)));
            }
        });
        Ok(Self { url, paths, _task: task })
    }

    pub fn requests(&self) -> usize {
        self.paths.lock().unwrap().len()
    }
}

fn path(head: &str) -> &str {
    head.split(' ').nth(1).unwrap_or_default()
}

/// `name` is in lower case, as reqwest sends it.
pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

async fn serve(stream: TcpStream, reply: Arc<impl Fn(String) -> Reply>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    let length = header(&head, "content-length").and_then(|length| length.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
    match reply(head) {
        Reply::Send(bytes) => stream.write_all(&bytes).await,
        Reply::Reset => stream.get_ref().set_zero_linger(),
        Reply::Hang => std::future::pending().await,
    }
}

/// A client that reaches loopback directly, whatever proxy the environment names.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().expect("a client without TLS always builds")
}
