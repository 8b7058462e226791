//! Orders are charged, invoiced and mailed against a flaky server, and their worker is killed midway.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::queue::{Queue, Worker};
use retro::{Attempt, CancellationToken};
use retro_examples::{Reply, Server};

const ORDERS: u64 = 40;

struct Shop {
    http: reqwest::Client,
    url: String,
}

impl Shop {
    /// A crash between an effect and its record repeats that one step, which the key lets the server spot.
    async fn post(&self, attempt: &Attempt, effect: &str) -> reqwest::Result<String> {
        let key = attempt.job_id().map(|id| id.to_string()).unwrap_or_default();
        let response = self.http.post(format!("{}/{effect}/{key}", self.url)).send().await?;
        response.error_for_status()?.text().await
    }
}

#[retro::task(on = _ => exponential(2, 20ms).max_retries(8), attempt = attempt)]
async fn fulfil(#[state] shop: &Shop, order: u64) -> reqwest::Result<()> {
    attempt.step("charge", || shop.post(&attempt, "charge")).await?;
    let invoice = attempt.step("invoice", || shop.post(&attempt, "invoice")).await?;
    attempt.then(mail::job(format!("order {order}: {invoice}")));
    Ok(())
}

#[retro::task(on = _ => exponential(2, 20ms).max_retries(8), attempt = attempt)]
async fn mail(#[state] shop: &Shop, _text: String) -> reqwest::Result<()> {
    shop.post(&attempt, "mail").await.map(drop)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // For each path, how often the server has done what it asks. It refuses every other first request.
    let done = Arc::new(Mutex::new(BTreeMap::<String, u64>::new()));
    let seen = Arc::clone(&done);
    let server = Server::start(move |path, earlier| {
        if earlier == 0 && !path.starts_with("/charge") && path.ends_with(['1', '3', '5', '7', '9'])
        {
            return Reply::status(503, "");
        }
        *seen.lock().unwrap().entry(path.to_owned()).or_default() += 1;
        Reply::status(200, "done")
    })
    .await?;

    let folder = tempfile::tempdir()?;
    let queue =
        Queue::open(&format!("sqlite://{}", folder.path().join("jobs.db").display())).await?;
    let orders = queue.enqueue_all((1..=ORDERS).map(fulfil::job)).await?;
    let shop = Arc::new(Shop { http: retro_examples::client(), url: server.url.clone() });
    let worker = Worker::new(&queue).concurrency(4).lease(Duration::from_secs(1));
    let worker = worker.register(fulfil::handler(Arc::clone(&shop))).register(mail::handler(shop));

    let doomed = tokio::spawn(worker.clone().run(CancellationToken::new()));
    while done.lock().unwrap().len() < ORDERS as usize {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    doomed.abort();
    println!("Killed the worker midway. Another takes over.");

    let shutdown = CancellationToken::new();
    let worker = tokio::spawn(worker.run(shutdown.clone()));
    for order in orders {
        order.wait().await?;
        for mail in queue.successors(order.id()).await? {
            queue.handle::<()>(mail).await?.wait().await?;
        }
    }
    shutdown.cancel();
    worker.await??;
    for effect in ["charge", "invoice", "mail"] {
        let done = done.lock().unwrap();
        let counts =
            || done.iter().filter(|(path, _)| path.contains(effect)).map(|(_, count)| count);
        println!("{effect}: {} keys, in {} requests", counts().count(), counts().sum::<u64>());
    }
    Ok(())
}
