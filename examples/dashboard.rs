//! The queue's pages, over a made-up shop whose partner has been down for twenty minutes.
//!
//! It listens on 127.0.0.1:7878, or on the address that is its argument.

use std::time::{Duration, Instant};

use retro::CancellationToken;
use retro::queue::{Priority, Queue, Schedule, Worker, web};
use tokio::net::TcpListener;
use tokio::time::sleep;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("503 Service Unavailable from https://hooks.partner.example/orders/{0}")]
    Unavailable(u64),
    #[error("no answer from https://api.courier.example/parcels/{0} within 10s")]
    Timeout(u64),
    #[error("mailbox customer{0}@example.com does not exist")]
    Bounced(u64),
    #[error("invoice {0} has no billing address")]
    NoAddress(u64),
}

/// The partner recovers, so that a replay has something to show.
#[retro::task(name = "webhooks.deliver", on = _ => constant(5ms).max_retries(2), concurrency = 8)]
async fn deliver(#[state] recovery: &Instant, order: u64, host: String) -> Result<u16, Failure> {
    match &*host {
        "hooks.partner.example" if Instant::now() < *recovery => Err(Failure::Unavailable(order)),
        "api.courier.example" if order.is_multiple_of(97) => Err(Failure::Timeout(order)),
        _ => Ok(200),
    }
}

#[retro::task(name = "mail.receipt", on = Failure::Bounced => reject, rate_limit = (600, 1s))]
async fn receipt(order: u64) -> Result<(), Failure> {
    if order.is_multiple_of(61) { Err(Failure::Bounced(order)) } else { Ok(()) }
}

#[retro::task(
    name = "invoices.render",
    on = Failure::Timeout => exponential(2, 10s).max_retries(5),
    on = Failure::NoAddress => stop,
    attempt = attempt,
)]
async fn render(order: u64) -> Result<String, Failure> {
    sleep(Duration::from_millis(rand::random_range(500..4_000))).await;
    match order % 20 {
        0 => Err(Failure::NoAddress(order)),
        1..6 if attempt.number() < 3 => Err(Failure::Timeout(order)),
        _ => Ok(format!("invoice-{order}.pdf")),
    }
}

#[retro::task(name = "carts.sweep", on = _ => standard().max_retries(3))]
async fn sweep() -> Result<u32, Failure> {
    Ok(rand::random_range(0..40))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7878".to_owned());
    let listener = TcpListener::bind(address).await?;
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}", folder.path().join("jobs.db").display());
    let queue = Queue::open(&url).await?;

    let worker = Worker::new(&queue)
        .register(deliver::handler(Instant::now() + Duration::from_secs(20)))
        .register(receipt::handler())
        .register(render::handler())
        .register(sweep::handler())
        .schedule("sweep", Schedule::every(Duration::from_secs(30)), sweep::job())
        .schedule("nightly", Schedule::cron("0 3 * * *", "Europe/Berlin")?, sweep::job());
    tokio::spawn(worker.run(CancellationToken::new()));
    invent_an_hour(&queue, &url).await?;

    let pages = web::standalone(web::router(&queue), listener.local_addr()?.ip(), None, &[])?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, pages) => Ok(served?),
        traded = trade(&queue) => traded,
        // The queue's folder is removed on the way out.
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

const PAST_ORDERS: u64 = 1_500;

/// Runs an hour's jobs at once, and then backdates them by their order.
async fn invent_an_hour(queue: &Queue, url: &str) -> anyhow::Result<()> {
    let (mut webhooks, mut receipts) = (Vec::new(), Vec::new());
    for order in 1..=PAST_ORDERS {
        let is_in_outage = order > PAST_ORDERS * 2 / 3;
        let host = if is_in_outage { "hooks.partner.example" } else { "api.courier.example" };
        webhooks.push(deliver::job(order, host.to_owned()));
        receipts.extend(rand::random_bool(0.7).then(|| receipt::job(order)));
    }
    let (webhooks, receipts) =
        (queue.enqueue_all(webhooks).await?, queue.enqueue_all(receipts).await?);
    for job in webhooks.iter().rev() {
        let _ = job.wait().await;
    }
    for job in receipts.iter().rev() {
        let _ = job.wait().await;
    }
    let backdate = "UPDATE retro_jobs SET created_at = created_at - ago, finished_at = finished_at - ago,
            errors = (SELECT json_group_array(json_set(value, '$.at', value ->> 'at' - ago)) FROM json_each(errors))
        FROM (SELECT id AS job, ($1 - payload ->> 'order') * 3600000 / $1 AS ago FROM retro_jobs)
        WHERE id = job AND ago IS NOT NULL";
    let pool = sqlx::SqlitePool::connect(url).await?;
    sqlx::query(backdate).bind(PAST_ORDERS as i64).execute(&pool).await?;
    Ok(())
}

async fn trade(queue: &Queue) -> anyhow::Result<()> {
    for order in PAST_ORDERS + 1.. {
        queue.enqueue(render::job(order)).await?;
        queue
            .enqueue(receipt::job(order).priority(Priority::High).delay(Duration::from_secs(45)))
            .await?;
        queue.enqueue(deliver::job(order, "hooks.partner.example".to_owned())).await?;
        sleep(Duration::from_millis(rand::random_range(500..4_000))).await;
    }
    Ok(())
}
