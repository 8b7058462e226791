//! The tasks that a worker has registered, with their limits, and what is stored about each.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Line, Row, Store, millis};

/// What a task may take, across all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub concurrency: Option<u64>,
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub jobs: u64,
    pub span: Duration,
}

impl Rate {
    /// An attempt starts a little after its claim. So that starts keep to the rate too, a claim
    /// counts for 2% longer than the span, or for 250 ms longer if that is less.
    pub(super) fn counted_for(self) -> i64 {
        millis(self.span) + (millis(self.span) / 50).min(250)
    }

    /// Rounds the time of a claim up, so that a span has about 200 rows at most.
    pub(super) fn round_up(self, time: i64) -> i64 {
        let step = (millis(self.span) / 200).max(1);
        time + (-time).rem_euclid(step)
    }
}

pub struct Tasks {
    /// The names of those that have no limit, as JSON.
    pub(super) unlimited: String,
    #[cfg_attr(not(feature = "queue-postgres"), expect(dead_code))]
    pub(super) has_one_unlimited: bool,
    pub(super) limited: Vec<(&'static str, Limits)>,
    pub(super) limited_json: String,
    /// Jobs that went back unstarted and still count, by a place in `limited` and a time of claim.
    pub(super) refunds: Mutex<BTreeMap<(usize, i64), i64>>,
}

impl Tasks {
    pub fn new(tasks: &[(&'static str, Limits)]) -> Self {
        let (unlimited, limited): (Vec<_>, Vec<_>) =
            tasks.iter().copied().partition(|(_, limits)| *limits == Limits::default());
        Self {
            unlimited: Value::from_iter(unlimited.iter().map(|(name, _)| *name)).to_string(),
            has_one_unlimited: unlimited.len() == 1,
            limited_json: declarations(&limited),
            limited,
            refunds: Mutex::default(),
        }
    }
}

fn declarations(tasks: &[(&str, Limits)]) -> String {
    let storable = |number: u64| number.min(i64::MAX as u64);
    let declare = |(name, Limits { concurrency, rate }): &(&str, Limits)| {
        json!({
            "name": name,
            "concurrency": concurrency.map(storable),
            "rate_jobs": rate.map(|rate| storable(rate.jobs)),
            "rate_span": rate.map(|rate| millis(rate.span)),
            "counted_for": rate.map(Rate::counted_for),
        })
    };
    Value::from_iter(tasks.iter().map(declare)).to_string()
}

impl Line {
    /// It is for operators to read. No worker applies another's limits.
    pub async fn declare(&mut self, tasks: &[(&str, Limits)]) -> sqlx::Result<()> {
        self.write(|sql| &sql.control.declare, &[declarations(tasks).as_str().into()]).await?;
        Ok(())
    }
}

/// A task that a worker has declared, or that is paused.
pub struct StoredTask {
    pub name: String,
    pub is_paused: bool,
    pub limits: Limits,
}

impl Store {
    /// Says whether any worker or job has the name.
    pub async fn pause(&self, task: &str) -> sqlx::Result<bool> {
        let is_known = !self.rows(|sql| &sql.control.is_known, &[task.into()]).await?.is_empty();
        self.execute(|sql| &sql.control.pause, &[task.into()]).await?;
        Ok(is_known)
    }

    /// Says whether it was paused.
    pub async fn resume(&self, task: &str) -> sqlx::Result<bool> {
        Ok(self.execute(|sql| &sql.control.resume, &[task.into()]).await? > 0)
    }

    pub async fn tasks(&self) -> sqlx::Result<Vec<StoredTask>> {
        if !self.is_current().await? {
            return Ok(Vec::new());
        }
        let read = |row: &Row| {
            let number = |column| row.optional_integer(column).map(|it| it.map(i64::unsigned_abs));
            let rate = number(3)?.zip(number(4)?.map(Duration::from_millis));
            let rate = rate.map(|(jobs, span)| Rate { jobs, span });
            Ok(StoredTask {
                name: row.text(0)?.to_owned(),
                is_paused: row.integer(1)? == 1,
                limits: Limits { concurrency: number(2)?, rate },
            })
        };
        self.rows(|sql| &sql.control.tasks, &[]).await?.iter().map(read).collect()
    }
}
