//! An in-memory queue lives in its one connection, which nothing may close.

use retro::queue::Queue;
use retro_tests::script::millis;
use retro_tests::tasks::job;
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

#[tokio::test(flavor = "multi_thread")]
async fn on_a_lent_pool_it_outlives_calls_that_are_dropped() {
    let queue = Queue::from_pool(slow_pool().await).await.unwrap();
    let waiting = queue.enqueue(job([])).await.unwrap();
    for patience in 0..10 {
        let _ = timeout(millis(patience), queue.stats()).await;
        waiting.state().await.unwrap();
    }
}
