//! Whose turn it is: urgent jobs, tasks side by side, and jobs that ask to come back later.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use retro::queue::{JobState, Priority, Worker};
use retro_tests::script::{millis, secs};
use retro_tests::store::{Store, reaches, start};
use retro_tests::tasks::Step::*;
use retro_tests::tasks::{job, worker};
use retro_tests::{eventually, on_both_stores};

on_both_stores!(
    urgent_jobs_of_any_task_come_first,
    fetching_ahead_does_not_pass_a_limited_tasks_turn,
    a_retry_and_a_replay_keep_the_priority,
    a_requeue_waits_as_asked_and_spends_no_retry,
);

type Order = Arc<Mutex<Vec<u8>>>;

#[retro::task(on = _ => stop)]
async fn plain(#[state] order: Order, mark: u8) -> Result<(), String> {
    order.lock().unwrap().push(mark);
    Ok(())
}

#[retro::task(on = _ => stop)]
async fn other(#[state] order: Order, mark: u8) -> Result<(), String> {
    plain(order, mark).await
}

#[retro::task(on = _ => stop, concurrency = 9)]
async fn limited(#[state] order: Order, mark: u8) -> Result<(), String> {
    plain(order, mark).await
}

async fn urgent_jobs_of_any_task_come_first(store: Store) {
    let queue = store.open().await;
    let tasks = [plain::job, other::job, limited::job];
    // One task, several, and one with a limit: each has its own way to claim.
    for count in 1..=3 {
        let order = Order::default();
        let handlers = [plain::handler, other::handler, limited::handler];
        let jobs = (0..12u8).map(|mark| {
            let priority = if mark < 6 { Priority::Normal } else { Priority::High };
            tasks[usize::from(mark) % count](mark).priority(priority)
        });
        let later = plain::job(99).priority(Priority::High).delay(secs(3_600));
        queue.enqueue_all(jobs.chain([later])).await.unwrap();
        let handlers = handlers[..count].iter().map(|handler| handler(Arc::clone(&order)));
        let running = start(handlers.fold(Worker::new(&queue).concurrency(1), Worker::register));
        eventually("all run", async || order.lock().unwrap().len() == 12).await;
        running.stop().await.unwrap();
        assert_eq!(*order.lock().unwrap(), [6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5]);
    }
}

async fn fetching_ahead_does_not_pass_a_limited_tasks_turn(store: Store) {
    let (queue, order) = (store.open().await, Order::default());
    let jobs = (0..100).flat_map(|_| [plain::job(0), other::job(1), limited::job(2)]);
    queue.enqueue_all(jobs).await.unwrap();
    let handlers = [plain::handler, other::handler, limited::handler];
    let handlers = handlers.iter().map(|handler| handler(Arc::clone(&order)));
    let _running = start(handlers.fold(Worker::new(&queue).concurrency(1), Worker::register));
    eventually("all run", async || order.lock().unwrap().len() == 300).await;
    let order = order.lock().unwrap().clone();
    // Two run between the limited task's turns. A few more may if a stalled worker hands jobs back.
    let longest_wait = order.split(|&mark| mark == 2).map(<[u8]>::len).max();
    assert!(longest_wait <= Some(4), "{order:?}");
}

async fn a_retry_and_a_replay_keep_the_priority(store: Store) {
    let queue = store.open().await;
    let urgent = queue.enqueue(job([Flaky, Unmatched]).priority(Priority::High)).await.unwrap();
    let running = start(worker(&queue).0);
    reaches(&urgent, JobState::Dead).await;
    running.stop().await.unwrap();
    queue.enqueue(job([])).await.unwrap();
    queue.replay(urgent.id()).await.unwrap();
    let (worker, log) = worker(&queue);
    let _running = start(worker.concurrency(1));
    eventually("both start", async || log.len() >= 2).await;
    assert_eq!(log.jobs()[..2], [1, 2]);
    assert_eq!(queue.inspect(urgent.id()).await.unwrap().priority(), Priority::High);
}

#[derive(Debug, thiserror::Error)]
#[error("busy")]
struct NotNow {
    wait: Option<Duration>,
}

#[retro::task(on = NotNow { wait } => requeue.after(*wait), max_retries = 0, attempt = attempt)]
async fn patient(waits: Vec<Option<Duration>>) -> Result<u64, NotNow> {
    match waits.get(attempt.number() as usize - 1) {
        Some(&wait) => Err(NotNow { wait }),
        None => Ok(attempt.number()),
    }
}

async fn a_requeue_waits_as_asked_and_spends_no_retry(store: Store) {
    let queue = store.open().await;
    let _running = start(Worker::new(&queue).register(patient::handler()));
    let soon = queue
        .enqueue(patient::job(vec![None, Some(millis(150)), Some(millis(150))]))
        .await
        .unwrap();
    assert_eq!(soon.wait().await.unwrap(), 4);
    let record = queue.inspect(soon.id()).await.unwrap();
    assert!(record.finished_at().unwrap() >= record.created_at() + millis(300));

    let later = queue.enqueue(patient::job(vec![Some(secs(3_600))])).await.unwrap();
    reaches(&later, JobState::Scheduled).await;
    let record = queue.inspect(later.id()).await.unwrap();
    assert!(record.due_at().unwrap() >= record.created_at() + secs(3_600));
}
