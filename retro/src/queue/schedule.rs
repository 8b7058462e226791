//! When recurring jobs are due.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::record::time;
use super::store::millis;
use super::{Error, JobId, Queue};

/// The ticks of a recurring job, for [`Worker::schedule`](super::Worker::schedule).
///
/// It displays as its definition, such as `every 60s` or `0 3 * * * in Europe/Berlin`.
#[derive(Clone, Debug)]
pub struct Schedule(Ticks);

#[derive(Clone, Debug)]
enum Ticks {
    Every(Duration),
    #[cfg(feature = "cron")]
    Cron {
        cron: Box<croner::Cron>,
        zone: jiff::tz::TimeZone,
        definition: String,
    },
}

impl Schedule {
    /// Ticks at each multiple of `period` since 1970, so every worker agrees on them. A worker
    /// refuses a period below 1 ms.
    #[must_use]
    pub fn every(period: Duration) -> Self {
        Self(Ticks::Every(period))
    }

    /// Ticks as a cron expression says, in an IANA time zone such as `Europe/Berlin` or `UTC`.
    ///
    /// It takes five fields, or six with seconds first, or a name such as `@daily`. A fixed time
    /// that daylight saving skips ticks just after the gap, and one that it repeats ticks once.
    ///
    /// # Errors
    ///
    /// [`Error::BadSchedule`], also for an expression that never ticks.
    #[cfg(feature = "cron")]
    pub fn cron(expression: &str, zone: &str) -> Result<Self, Error> {
        const MAX_BYTES: usize = 256;
        let bad = |cause: String| Error::BadSchedule(cause);
        if expression.len().max(zone.len()) > MAX_BYTES {
            return Err(bad(format!("an expression or a zone is at most {MAX_BYTES} bytes")));
        }
        let spaced = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let cron = super::cron::parse(&spaced).map_err(|cause| {
            bad(format!("{expression:?} is no cron expression: {}", cause.escape_debug()))
        })?;
        let unknown =
            |_| bad(format!("{zone:?} is no time zone; write one such as \"Europe/Berlin\""));
        // A machine's own zones are the newer, but a slim image has only some of them.
        let built_in = |_| jiff::tz::TimeZoneDatabase::bundled().get(zone.trim());
        let zone = jiff::tz::TimeZone::get(zone.trim()).or_else(built_in).map_err(unknown)?;
        let definition =
            format!("{} in {}", spaced.to_lowercase(), zone.iana_name().unwrap_or("UTC"));
        let schedule = Self(Ticks::Cron { cron: Box::new(cron), zone, definition });
        match schedule.next_after(SystemTime::now()) {
            Some(_) => Ok(schedule),
            None => Err(bad(format!("{expression:?} never ticks"))),
        }
    }

    /// Its first tick after `moment`, if there is one.
    #[must_use]
    pub fn next_after(&self, moment: SystemTime) -> Option<SystemTime> {
        let since = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.tick_after(since.as_millis().try_into().ok()?).map(time)
    }

    pub(super) fn tick_after(&self, now: i64) -> Option<i64> {
        match &self.0 {
            Ticks::Every(period) if *period < Duration::from_millis(1) => None,
            Ticks::Every(period) => {
                (now - now.rem_euclid(millis(*period))).checked_add(millis(*period))
            }
            #[cfg(feature = "cron")]
            Ticks::Cron { cron, zone, .. } => {
                let now = jiff::Timestamp::from_second(now.div_euclid(1_000)).ok()?;
                let next = cron
                    .find_next_occurrence(&jiff::ZonedDateTime::new(now, zone.clone()), false)
                    .ok()?;
                Some(next.timestamp().as_millisecond())
            }
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ticks::Every(period) => write!(f, "every {}s", millis(*period) as f64 / 1e3),
            #[cfg(feature = "cron")]
            Ticks::Cron { definition, .. } => f.write_str(definition),
        }
    }
}

/// A schedule as its queue knows it.
#[derive(Clone, Debug)]
pub struct ScheduleRecord {
    pub(super) name: String,
    pub(super) definition: String,
    pub(super) task: String,
    pub(super) next_at: Option<i64>,
    pub(super) fired_at: Option<i64>,
    pub(super) is_declared: bool,
    pub(super) skipped: u64,
    pub(super) held_by: Option<JobId>,
}

impl ScheduleRecord {
    /// The name that its workers gave it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its [`Schedule`], as that displays.
    pub fn definition(&self) -> &str {
        &self.definition
    }

    /// The task of its job.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// Its next tick, which is in the past if it has been missed.
    pub fn next_at(&self) -> Option<SystemTime> {
        self.next_at.map(time)
    }

    /// How many ticks it has skipped since it last fired.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The unfinished job for which it skipped them.
    pub fn held_by(&self) -> Option<JobId> {
        self.held_by
    }

    /// When it last enqueued a job.
    pub fn fired_at(&self) -> Option<SystemTime> {
        self.fired_at.map(time)
    }

    /// Whether a worker has declared it in the last 90 s. If not, it has stopped.
    pub fn is_declared(&self) -> bool {
        self.is_declared
    }
}

impl Queue {
    /// The schedules that workers declare or have declared, in order of name. During a deploy that
    /// changes one, both of its definitions are listed.
    ///
    /// # Errors
    ///
    /// [`Error::Database`]
    pub async fn schedules(&self) -> Result<Vec<ScheduleRecord>, Error> {
        Ok(self.store.schedules().await?)
    }
}
