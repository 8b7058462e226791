//! Limits and a schedule among eight worker processes, some of which are killed.

use std::collections::{HashMap, HashSet};
use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use retro::queue::Job;
use retro_tests::script::millis;
use retro_tests::store::{Sql, Store};
use retro_tests::{eventually, on_both_stores};
use serde_json::json;

use super::process::{Process, WORKER, log};

on_both_stores!(no_start_breaks_a_limit_and_no_tick_has_two_jobs);

// As the worker declares them.
const CONCURRENCY: usize = 6;
const RATE: usize = 100;
const SPAN: i64 = 2_000;
const PERIOD: i64 = 500;
/// How long after its claim a job may start, and still be sure to keep to the rate.
const MARGIN: i64 = SPAN / 50;

async fn no_start_breaks_a_limit_and_no_tick_has_two_jobs(store: Store) {
    let (queue, mut sql, mut rng) =
        (store.open().await, store.connect().await, Rng::seed_from_u64(3));
    record_ticks(&mut sql).await;
    let start = || {
        let mut command = Command::new(WORKER);
        command.env("CONTROLLED", "1");
        Process::start_by(command, &store, &store.url, 3_000)
    };
    let mut workers = [(); 8].map(|()| start());
    let jobs = |task, count| vec![Job::named(task, json!({})); count];
    queue.enqueue_all(jobs("few_in_a_span", 500)).await.unwrap();
    queue.enqueue_all(jobs("few_at_once", 1_000)).await.unwrap();
    let mut file = OpenOptions::new().create(true).append(true).open(store.path("log")).unwrap();
    for _ in 0..16 {
        tokio::time::sleep(millis(rng.random_range(100..800))).await;
        let victim = &mut workers[rng.random_range(0..8)];
        file.write_all(format!("killed 0 {} 0\n", victim.0.id()).as_bytes()).unwrap();
        *victim = start();
    }
    let left = "SELECT count(*) FROM retro_jobs WHERE state <> 'succeeded' AND task <> 'tick'";
    // A busy machine makes the whole slow, so only a wait for the next job counts as a hang.
    while let count @ 1.. = sql.numbers(left).await[0] {
        let goes_on = async || sql.numbers(left).await[0] < count;
        eventually(&format!("another of the last {count} jobs succeeds"), goes_on).await;
        tokio::time::sleep(millis(100)).await;
    }
    drop(workers);

    let (mut inside, mut killed, mut most) = (HashSet::new(), HashSet::new(), 0);
    let mut passes = Vec::new();
    for line in log(&store).lines() {
        let (event, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<i64> = numbers.split(' ').map(|it| it.parse().unwrap()).collect();
        let [job, process, at] = numbers[..] else { panic!("{line}") };
        match event {
            "enter" => _ = inside.insert((job, process)),
            "leave" => _ = inside.remove(&(job, process)),
            "killed" => _ = killed.insert(process),
            _ => passes.push((job, at)),
        }
        inside.retain(|(_, process)| !killed.contains(process));
        most = most.max(inside.len());
    }
    assert_eq!(most, CONCURRENCY);

    // Only a job's first claim is stored, so those that were claimed again are left out.
    let ids = sql
        .numbers(
            "SELECT id FROM retro_jobs WHERE task = 'few_in_a_span' AND attempts = 1 ORDER BY id",
        )
        .await;
    let claims = sql.numbers("SELECT started_at FROM retro_jobs WHERE task = 'few_in_a_span' AND attempts = 1 ORDER BY id").await;
    assert!(shortest_span(claims.clone()) >= SPAN + MARGIN - 1);
    let claimed_at: HashMap<i64, i64> = ids.into_iter().zip(claims).collect();
    // A machine that is overloaded can hold a start up for longer than any margin.
    let delays = passes.iter().filter_map(|(job, at)| Some(at - claimed_at.get(job)?));
    let worst_delay = delays.max().unwrap();
    let shortest = shortest_span(passes.iter().map(|(_, at)| *at).collect());
    assert!(shortest >= SPAN - (worst_delay - MARGIN + 1).max(0), "{shortest} ms");

    let ticks = sql.numbers("SELECT tick FROM ticks ORDER BY job").await;
    let fired =
        sql.numbers("SELECT created_at FROM retro_jobs WHERE task = 'tick' ORDER BY id").await;
    assert!(ticks.len() == fired.len() && ticks.len() >= 5, "{ticks:?} {fired:?}");
    assert!(ticks.is_sorted_by(|earlier, later| earlier < later), "{ticks:?}");
    for (tick, fired) in ticks.iter().zip(fired) {
        assert!(tick % PERIOD == 0 && *tick <= fired, "{tick} fired at {fired}");
    }
    println!(
        "{} starts never came within {shortest} ms, the latest {worst_delay} ms after its claim; \
         {} of {} ticks fired",
        RATE + 1,
        ticks.len(),
        (ticks[ticks.len() - 1] - ticks[0]) / PERIOD + 1,
    );
}

/// A job's own time cannot name its tick, as a slow insert may come after the next one.
async fn record_ticks(sql: &mut Sql) {
    let record = "INSERT INTO ticks SELECT NEW.id, next_at FROM retro_schedules";
    let trigger =
        "CREATE TRIGGER record AFTER INSERT ON retro_jobs FOR EACH ROW WHEN (NEW.task = 'tick')";
    let script = match sql {
        Sql::Sqlite(_) => format!("{trigger} BEGIN {record}; END"),
        Sql::Postgres(_) => format!(
            "CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN {record}; RETURN NEW; END';
            {trigger} EXECUTE FUNCTION record()"
        ),
    };
    sql.run("CREATE TABLE ticks (job BIGINT, tick BIGINT)").await;
    sql.run(&script).await;
}

/// The least time that one more than the rate took.
fn shortest_span(mut times: Vec<i64>) -> i64 {
    times.sort_unstable();
    times.windows(RATE + 1).map(|window| window[RATE] - window[0]).min().unwrap()
}
