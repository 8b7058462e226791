//! Behind PgBouncer, whether retro is told or not. The rest of the suite runs through it told.

use retro::queue::Queue;
use retro_tests::pooler::Pooler;
use retro_tests::postgres::Cluster;
use retro_tests::store::start;
use retro_tests::tasks::{job, worker};
use sqlx::{Connection, PgConnection, PgPool, Row};
use tokio::task::JoinSet;

async fn run_jobs(queues: Vec<Queue>, url: &str) {
    let running: Vec<_> = queues.iter().map(|queue| start(worker(queue).0)).collect();
    let mut clients = JoinSet::new();
    for queue in queues {
        let mut own = PgConnection::connect(url).await.unwrap();
        clients.spawn(async move {
            for key in 0..10 {
                let keyed = job([]).unique(format!("'\\ $2 {key}"));
                let outside = queue.enqueue_in(&mut own, keyed).await.unwrap();
                assert_eq!(queue.enqueue(job([])).await.unwrap().wait().await.unwrap(), 1);
                assert_eq!(outside.wait().await.unwrap(), 1);
                assert!(!outside.cancel().await.unwrap());
            }
        });
    }
    clients.join_all().await;
    for worker in running {
        worker.stop().await.unwrap();
    }
}

/// There is one server session, so all that anyone leaves on it can be seen.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn nothing_is_left_on_a_shared_session() {
    for ignored in ["", ",options"] {
        let cluster = Cluster::start();
        let settings = format!(
            "default_pool_size = 1\nignore_startup_parameters = extra_float_digits{ignored}"
        );
        let pooler = Pooler::start(cluster.port, &settings);
        let (url, pool) = (pooler.url(), PgPool::connect(&pooler.url()).await.unwrap());
        let queues = vec![
            Queue::open(&url).await.unwrap(),
            Queue::open(&format!("{url}?pooler=transaction")).await.unwrap(),
            Queue::from_pool(&pool).await.unwrap(),
            Queue::from_pooler(&pool).await.unwrap(),
        ];
        run_jobs(queues, &url).await;
        let left = "SELECT (SELECT count(*) FROM pg_prepared_statements)
            + (SELECT count(*) FROM pg_listening_channels())
            + (SELECT count(*) FROM pg_settings WHERE source = 'session'
                AND name NOT IN ('DateStyle', 'TimeZone', 'client_encoding'))";
        assert_eq!(sqlx::raw_sql(left).fetch_one(&pool).await.unwrap().get::<i64, _>(0), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_in_session_mode_works() {
    let cluster = Cluster::start();
    let pooler = Pooler::start(cluster.port, "pool_mode = session");
    run_jobs(vec![Queue::open(&pooler.url()).await.unwrap()], &pooler.url()).await;
}
