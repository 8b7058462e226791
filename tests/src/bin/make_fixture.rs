//! Fills an empty queue with a job in every state, and a row in every table: `make_fixture URL`.

use std::time::Duration;

use retro::queue::{JobState, Priority, Queue, Schedule, Worker};
use retro_tests::store::{reaches, start};
use retro_tests::tasks::{Step, job, worker};

#[retro::task(on = _ => stop, concurrency = 2, rate_limit = (10, 1h))]
async fn rationed() -> Result<(), String> {
    Ok(())
}

#[retro::task(on = _ => stop, partition = account => ordered, attempt = attempt)]
async fn stepped(account: u64) -> Result<(), String> {
    attempt.step("first", async || Ok::<_, String>(account)).await?;
    Err("after its step".into())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let queue = Queue::open(&std::env::args().nth(1).expect("usage: make_fixture URL")).await?;
    let limited = |wait| Step::Limited { wait: Duration::from_secs(wait) };
    let running = start(worker(&queue).0.lease(Duration::from_secs(1)));
    let jobs = [
        (job([Step::Flaky]), JobState::Succeeded),
        (job([Step::Gone]), JobState::Rejected),
        (job([Step::Fatal("nul \0, ünï 🦀".into())]), JobState::Dead),
        (job([Step::Block]), JobState::Running),
        (job([limited(5), limited(5)]).max_retries(1), JobState::Retrying),
        (job([]).delay(Duration::MAX).unique("later"), JobState::Scheduled),
    ];
    for (job, state) in jobs {
        reaches(&queue.enqueue(job).await?, state).await;
    }
    running.task.abort();
    tokio::time::sleep(Duration::from_millis(200)).await;
    queue.enqueue(job([])).await?.cancel().await?;
    queue.enqueue(job([]).priority(Priority::High)).await?;

    let yearly = Schedule::cron("0 0 1 1 *", "Europe/Berlin")?;
    let worker = Worker::new(&queue).register(rationed::handler());
    let running = start(worker.schedule("yearly", yearly, rationed::job()));
    queue.enqueue(rationed::job()).await?.wait().await?;
    tokio::time::sleep(Duration::from_millis(200)).await;
    running.stop().await?;
    let keyed = [stepped::job(7).coalesce("k"), stepped::job(7).unique_for("u", Duration::MAX)];
    let keyed = queue.enqueue_all(keyed).await?;
    let running = start(Worker::new(&queue).register(stepped::handler()));
    reaches(&keyed[1], JobState::Dead).await;
    running.stop().await?;
    queue.pause("rationed").await?;
    queue.close().await;
    Ok(())
}
