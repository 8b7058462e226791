//! Durable webhook deliveries on SQLite, against a loopback server that misbehaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reqwest::Client;
use retro::CancellationToken;
use retro::queue::{Queue, Worker};
use retro_examples::{Reply, Server};

#[derive(Debug, thiserror::Error)]
enum Hook {
    #[error("rate limited")]
    RateLimited { wait: Option<Duration> },
    #[error("the endpoint is gone")]
    Gone,
    #[error("status {0}")]
    Status(u16),
    #[error("request failed")]
    Request(#[from] reqwest::Error),
}

#[retro::task(
    name = "webhooks.deliver",
    on = Hook::RateLimited { wait } => constant(30s).after(*wait).max_retries(8),
    on = Hook::Gone => reject,
    on = _ => exponential(2, 100ms).cap(10m).equal_jitter().max_retries(2),
    timeout = 500ms,
    attempt = attempt,
)]
async fn deliver(#[state] http: &Client, url: String, body: String) -> Result<u16, Hook> {
    let path = url.rsplit('/').next().unwrap_or_default();
    println!("  /{path}: attempt {} after {:.1?}", attempt.number(), attempt.elapsed());
    // Delivery is at least once, so the receiver gets a key with which to spot a repeat.
    let key = attempt.job_id().map(|id| id.to_string()).unwrap_or_default();
    let response = http.post(&url).header("Idempotency-Key", key).body(body).send().await?;
    match response.status().as_u16() {
        status @ 200..300 => Ok(status),
        410 => Err(Hook::Gone),
        429 => Err(Hook::RateLimited { wait: retro::http::retry_after(response.headers()) }),
        status => Err(Hook::Status(status)),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let is_repaired = Arc::new(AtomicBool::new(false));
    let repair = Arc::clone(&is_repaired);
    let server = Server::start(move |path, earlier| match (path, earlier) {
        ("/limited", 0) => Reply::retry_after(429, "1"),
        ("/flaky", 0) => Reply::status(500, ""),
        ("/hangs", 0) => Reply::Hang,
        ("/gone", _) => Reply::status(410, ""),
        ("/broken", _) if !is_repaired.load(Relaxed) => Reply::status(500, ""),
        _ => Reply::status(200, ""),
    })
    .await?;

    let folder = tempfile::tempdir()?;
    let queue =
        Queue::open(&format!("sqlite://{}", folder.path().join("jobs.db").display())).await?;
    let shutdown = CancellationToken::new();
    let worker = Worker::new(&queue).register(deliver::handler(retro_examples::client()));
    let worker = tokio::spawn(worker.run(shutdown.clone()));

    let paths = ["limited", "flaky", "hangs", "gone", "broken"];
    let jobs = paths.map(|path| deliver::job(format!("{}/{path}", server.url), "{}".to_owned()));
    for (path, job) in paths.iter().zip(queue.enqueue_all(jobs).await?) {
        match job.wait().await {
            Ok(status) => println!("/{path}: delivered, {status}"),
            Err(error) => println!("/{path}: {error}"),
        }
    }

    repair.store(true, Relaxed);
    for dead in queue.list_dead(None, None, 10).await? {
        println!("The endpoint is repaired. Replaying dead letter {}.", dead.id());
        queue.replay(dead.id()).await?;
        let status: u16 = queue.handle(dead.id()).await?.wait().await?;
        println!("Job {}: delivered, {status}", dead.id());
    }
    shutdown.cancel();
    Ok(worker.await??)
}
