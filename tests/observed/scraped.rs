//! What Prometheus would scrape after a scripted mix.

use metrics_exporter_prometheus::PrometheusBuilder;
use retro::queue::{Queue, Worker};
use retro::{Breaker, Breakers, retro};
use retro_tests::eventually;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::{Script, millis, secs};
use retro_tests::store::start;

#[retro(on = BadConn => constant(1ms).max_retries(2), on = ErrNoRows => constant(2ms).max_retries(2))]
fn mix_find(script: &Script) -> Result<usize, DbError> {
    script.attempt()
}

#[retro(hedge = 1ms, attempt = attempt)]
async fn mix_read() -> Result<(), DbError> {
    if attempt.is_hedge() { Ok(()) } else { std::future::pending().await }
}

#[retro(on = BadConn => constant(1ms), breaker = hosts.get(&host))]
fn mix_send(hosts: &Breakers<u8>, host: u8) -> Result<(), DbError> {
    Err(BadConn)
}

#[retro::task(on = _ => constant(1ms).max_retries(1), attempt = attempt)]
async fn mix_job(fails: u64) -> Result<(), String> {
    if attempt.number() <= fails { Err(format!("secret {fails}")) } else { Ok(()) }
}

#[retro::task(on = _ => stop)]
async fn mix_unclaimed() -> Result<(), String> {
    Ok(())
}

#[tokio::test]
async fn the_counts_are_exact() {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    for errors in
        [&[][..], &[BadConn], &[BadConn, ErrNoRows], &[BadConn, BadConn, BadConn], &[Corrupt]]
    {
        let _ = mix_find(&Script::failing(errors.to_vec()));
    }
    tokio::try_join!(mix_read(), mix_read()).unwrap();

    // Five open. One is forgotten to make room for the last, and one is reset.
    let hosts = Breakers::new(Breaker::new(1, 1, secs(3_600)).named("mix_hosts"), 4);
    [1, 1, 2, 3, 4, 5].into_iter().for_each(|host| _ = mix_send(&hosts, host));
    hosts.get(&5).reset();

    let queue = Queue::open("sqlite::memory:").await.unwrap();
    let worker = || start(Worker::new(&queue).register(mix_job::handler()));
    let running = worker();
    for job in queue.enqueue_all([0, 0, 1, 2].map(mix_job::job)).await.unwrap() {
        let _ = job.wait().await;
    }
    running.stop().await.unwrap();
    let later = mix_unclaimed::job().delay(secs(3_600));
    queue.enqueue_all([mix_unclaimed::job(), mix_unclaimed::job(), later]).await.unwrap();
    tokio::time::sleep(millis(20)).await;
    let _reads_gauges = worker();
    let last_gauge = r#"retro_dead_letters{task="mix_unclaimed"}"#;
    eventually("the gauges are read", async || exporter.render().contains(last_gauge)).await;

    let scraped = exporter.render();
    assert!(!scraped.contains("secret") && !scraped.contains("bad connection"));
    let (mut exact, timed): (Vec<&str>, Vec<&str>) = (scraped.lines())
        .filter(|line| line.contains("mix_") && !line.contains("quantile"))
        .partition(|line| !line.contains("_sum{") && !line.contains("oldest"));
    exact.sort_unstable();
    assert_eq!(
        exact,
        [
            r#"retro_breakers_open{name="mix_hosts"} 3"#,
            r#"retro_dead_letters{task="mix_job"} 1"#,
            r#"retro_dead_letters{task="mix_unclaimed"} 0"#,
            r#"retro_give_ups_total{name="mix_find",reason="max_retries"} 1"#,
            r#"retro_give_ups_total{name="mix_find",reason="not_retriable"} 1"#,
            r#"retro_give_ups_total{name="mix_job",reason="max_retries"} 1"#,
            r#"retro_give_ups_total{name="mix_send",reason="breaker_open"} 6"#,
            r#"retro_hedges_total{name="mix_read"} 2"#,
            r#"retro_job_queued_seconds_count{task="mix_job"} 6"#,
            r#"retro_job_run_seconds_count{task="mix_job"} 6"#,
            r#"retro_jobs_due{task="mix_job"} 0"#,
            r#"retro_jobs_due{task="mix_unclaimed"} 2"#,
            r#"retro_jobs_total{task="mix_job",outcome="dead"} 1"#,
            r#"retro_jobs_total{task="mix_job",outcome="retrying"} 2"#,
            r#"retro_jobs_total{task="mix_job",outcome="succeeded"} 3"#,
            r#"retro_recoveries_total{name="mix_find"} 2"#,
            r#"retro_recoveries_total{name="mix_job"} 1"#,
            r#"retro_retries_total{name="mix_find",rule="BadConn"} 4"#,
            r#"retro_retries_total{name="mix_find",rule="ErrNoRows"} 1"#,
            r#"retro_retries_total{name="mix_job",rule="_"} 2"#,
            r#"retro_wait_seconds_count{name="mix_find"} 5"#,
            r#"retro_wait_seconds_count{name="mix_job"} 2"#,
        ]
    );
    let seconds = |series| {
        timed.iter().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok()).unwrap()
    };
    assert!((seconds(r#"retro_wait_seconds_sum{name="mix_find"} "#) - 0.006).abs() < 1e-9);
    assert!(seconds(r#"retro_oldest_due_seconds{task="mix_unclaimed"} "#) >= 0.019);
}
