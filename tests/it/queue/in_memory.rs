//! An in-memory queue lives in its one connection, which nothing may close.

use retro::queue::Queue;
use retro_tests::script::millis;
use retro_tests::store::start;
use retro_tests::tasks::{job, worker};
use sqlx::SqlitePool;
use sqlx::sqlite::SqlitePoolOptions;
use tokio::time::{sleep, timeout};

const URL: &str = "sqlite::memory:";

/// While its hook runs, the connection is neither in the pool nor the caller's.
async fn slow_pool() -> SqlitePool {
    let options = SqlitePoolOptions::new().max_connections(1).before_acquire(|_, _| {
        Box::pin(async {
            sleep(millis(5)).await;
            Ok(true)
        })
    });
    options.connect(URL).await.unwrap()
}

/// Each worker has lived a little longer when it ends, so that the end meets each of its steps.
async fn assert_outlives_its_workers(queue: Queue) {
    let waiting = queue.enqueue(job([]).delay(millis(3_600_000))).await.unwrap();
    for life in 0..20 {
        let stopped = start(worker(&queue).0);
        sleep(millis(life)).await;
        stopped.stop().await.unwrap();
        waiting.state().await.unwrap();

        let dropped = start(worker(&queue).0);
        sleep(millis(life)).await;
        drop(dropped);
        waiting.state().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlives_its_workers() {
    assert_outlives_its_workers(Queue::open(URL).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_lent_pool_it_outlives_its_workers() {
    assert_outlives_its_workers(Queue::from_pool(slow_pool().await).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_lent_pool_it_outlives_calls_that_are_dropped() {
    let queue = Queue::from_pool(slow_pool().await).await.unwrap();
    let waiting = queue.enqueue(job([])).await.unwrap();
    for patience in 0..10 {
        let _ = timeout(millis(patience), queue.stats()).await;
        waiting.state().await.unwrap();
    }
}
