//! Many rows, many callers and many tasks.

use std::convert::Infallible;

use retro::queue::{Job, Worker};
use retro_tests::script::secs;
use retro_tests::store::{Store, start};
use retro_tests::tasks::{job, worker};
use retro_tests::{eventually, on_both_stores};
use serde_json::json;
use tokio::task::JoinSet;

on_both_stores!(
    pruning_goes_on_until_it_has_caught_up,
    thousands_of_waits_each_get_their_own_result,
    a_refused_job_fails_none_that_were_enqueued_beside_it,
);

async fn pruning_goes_on_until_it_has_caught_up(store: Store) {
    let (queue, mut sql) = (store.open().await, store.connect().await);
    sql.run(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 150000)
        INSERT INTO retro_jobs (task, payload, state, due_at, created_at, finished_at)
        SELECT 'old', '{}', 'succeeded', 0, 0, 0 FROM numbers",
    )
    .await;
    let _running = start(worker(&queue).0.lease(secs(3)));
    let any = "SELECT id FROM retro_jobs ORDER BY id DESC LIMIT 1";
    eventually("none is left", async || sql.numbers(any).await.is_empty()).await;
}

async fn thousands_of_waits_each_get_their_own_result(store: Store) {
    #[retro::task(on = _ => stop)]
    async fn double(number: u32) -> Result<u32, Infallible> {
        Ok(2 * number)
    }
    let (queue, mut waits) = (store.open().await, JoinSet::new());
    for (number, job) in (0..).zip(queue.enqueue_all((0..5_000).map(double::job)).await.unwrap()) {
        waits.spawn(async move { job.wait().await.unwrap() == 2 * number });
    }
    let _running = start(Worker::new(&store.open().await).register(double::handler()));
    assert_eq!(waits.join_all().await, [true; 5_000]);
}

/// Enqueues a job of each task from a caller of its own, and counts those that were stored.
async fn enqueue_at_once(store: &Store, tasks: impl Iterator<Item = &'static str>) -> usize {
    let (queue, mut callers) = (store.open().await, JoinSet::new());
    queue.enqueue(job([])).await.unwrap();
    for task in tasks {
        let queue = queue.clone();
        callers.spawn(async move { queue.enqueue(Job::named(task, json!({}))).await });
    }
    callers.join_all().await.iter().flatten().count()
}

async fn a_refused_job_fails_none_that_were_enqueued_beside_it(store: Store) {
    store.open().await;
    let mut sql = store.connect().await;
    sql.run("ALTER TABLE retro_jobs ADD allowed integer CHECK (task <> 'bad')").await;
    let tasks = (0..32).map(|caller| if caller == 20 { "bad" } else { "good" });
    assert_eq!(enqueue_at_once(&store, tasks).await, 31);
    assert_eq!(sql.numbers("SELECT count(*) FROM retro_jobs WHERE task = 'good'").await, [31]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_enqueues_share_commits() {
    let store = Store::postgres();
    assert_eq!(enqueue_at_once(&store, ["good"; 32].into_iter()).await, 32);
    let commits = "SELECT count(DISTINCT xmin::text) FROM retro_jobs WHERE task = 'good'";
    let commits = store.connect().await.numbers(commits).await[0];
    assert!(commits <= 2, "{commits}");
}

macro_rules! many_tasks {
    ($($name:ident)*) => {
        $(
            #[retro::task(on = _ => stop)]
            async fn $name() -> Result<(), Infallible> {
                Ok(())
            }
        )*

        fn register_all(worker: Worker) -> Worker {
            worker$(.register($name::handler()))*
        }
    };
}

many_tasks! {
    t0 t1 t2 t3 t4 t5 t6 t7 t8 t9 t10 t11 t12 t13 t14 t15 t16 t17 t18 t19 t20 t21 t22 t23 t24 t25
    t26 t27 t28 t29 t30 t31 t32 t33 t34 t35 t36 t37 t38 t39 t40 t41 t42 t43 t44 t45 t46 t47 t48
    t49 t50 t51 t52 t53 t54 t55 t56 t57 t58 t59 t60 t61 t62 t63 t64 t65 t66 t67 t68 t69 t70 t71
    t72 t73 t74 t75 t76 t77 t78 t79 t80 t81 t82 t83 t84 t85 t86 t87 t88 t89 t90 t91 t92 t93 t94
    t95 t96 t97 t98 t99 t100 t101 t102 t103 t104 t105 t106 t107 t108 t109 t110 t111 t112 t113 t114
    t115 t116 t117 t118 t119 t120 t121 t122 t123 t124 t125 t126 t127 t128 t129 t130 t131 t132 t133
    t134 t135 t136 t137 t138 t139 t140 t141 t142 t143 t144 t145 t146 t147 t148 t149 t150 t151 t152
    t153 t154 t155 t156 t157 t158 t159 t160 t161 t162 t163 t164 t165 t166 t167 t168 t169 t170 t171
    t172 t173 t174 t175 t176 t177 t178 t179 t180 t181 t182 t183 t184 t185 t186 t187 t188 t189 t190
    t191 t192 t193 t194 t195 t196 t197 t198 t199
}

/// The bytes of WAL that it takes to drain 2,000 jobs.
async fn wal_of_a_drain(names: usize) -> i64 {
    const WRITTEN: &str = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint";
    const UNFINISHED: &str = "SELECT id FROM retro_jobs WHERE state <> 'succeeded' LIMIT 1";
    let store = Store::postgres();
    let (queue, mut sql) = (store.open().await, store.connect().await);
    let jobs = (0..2_000).map(|number| Job::named(format!("t{}", number % names), json!({})));
    queue.enqueue_all(jobs).await.unwrap();
    let before = sql.numbers(WRITTEN).await[0];
    let _running = start(register_all(Worker::new(&queue)));
    eventually("all succeed", async || sql.numbers(UNFINISHED).await.is_empty()).await;
    sql.numbers(WRITTEN).await[0] - before
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_task_names_write_little_more_than_one() {
    let (one, many) = (wal_of_a_drain(1).await, wal_of_a_drain(200).await);
    println!("WAL bytes for each job: {} with one name, {} with 200", one / 2_000, many / 2_000);
    assert!(many <= 2 * one);
}
