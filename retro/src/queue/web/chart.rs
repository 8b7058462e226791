//! The last hour, as a bar for each minute.

use super::census::{Census, Finished, MINUTE};
use super::format::Moment;

const HEIGHT: u64 = 100;
/// One failure among thousands of successes must still show.
const LEAST_HEIGHT: u64 = 2;

pub struct Chart {
    pub bars: Vec<Bar>,
    /// The most jobs that finished in one minute.
    pub peak: u64,
    pub total: Finished,
}

pub struct Bar {
    pub start: Moment,
    pub jobs: Finished,
    pub heights: Finished,
}

impl Chart {
    pub fn new(census: &Census, now: i64) -> Self {
        let minutes = &census.minutes;
        let peak = minutes.iter().map(|it| it.succeeded + it.failed).max().unwrap_or(0);
        let height = |jobs: u64| match jobs {
            0 => 0,
            _ => (jobs * (HEIGHT - LEAST_HEIGHT) / peak).max(LEAST_HEIGHT),
        };
        let bar = |(minute, &jobs): (i64, &Finished)| Bar {
            start: Moment::new(census.since + minute * MINUTE, now),
            jobs,
            heights: Finished { succeeded: height(jobs.succeeded), failed: height(jobs.failed) },
        };
        let total = Finished {
            succeeded: minutes.iter().map(|it| it.succeeded).sum(),
            failed: minutes.iter().map(|it| it.failed).sum(),
        };
        Self { bars: (0..).zip(minutes).map(bar).collect(), peak, total }
    }
}
