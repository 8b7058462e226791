//! The modelled queue's limits, partitions, keys, pause, breaker and schedule.

use std::time::Duration;

use crate::queue::Schedule;
use crate::queue::store::schedules::Standing;

const CONCURRENCY: usize = 2;
const RATE: usize = 3;
const SPAN: Duration = Duration::from_secs(1);
const PERIODS: [Duration; 2] = [Duration::from_millis(700), Duration::from_millis(1_400)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Plain,
    FewAtOnce,
    FewInASpan,
    /// It is paused now and then.
    Pausing,
    /// Its breaker is open now and then.
    Guarded,
    Scheduled,
    /// Each partition has a concurrency.
    Partitioned,
    Ordered,
    /// Each job has a `coalesce` key.
    Coalescing,
}

impl Task {
    pub const ENQUEUED: [Self; 8] = [
        Self::Plain,
        Self::FewAtOnce,
        Self::FewInASpan,
        Self::Pausing,
        Self::Guarded,
        Self::Partitioned,
        Self::Ordered,
        Self::Coalescing,
    ];

    /// How many jobs of one partition or key may run at once, if it has those.
    pub fn most_of_a_group(self) -> Option<usize> {
        match self {
            Self::Partitioned => Some(CONCURRENCY),
            Self::Ordered | Self::Coalescing => Some(1),
            _ => None,
        }
    }

    pub fn is_limited(self) -> bool {
        matches!(self, Self::FewAtOnce | Self::FewInASpan)
    }
}

#[derive(Default)]
pub struct Controls {
    pub paused_since: Duration,
    pub paused_until: Duration,
    pub open_until: Duration,
    pub claims: Vec<Duration>,
    /// Of each definition of the one schedule.
    next_ticks: [Option<i64>; 2],
    fired_at: Option<i64>,
}

impl Controls {
    /// How many of a task's jobs may be claimed now, and when one may be if that takes only time.
    pub fn room(&self, task: Task, running: usize, now: Duration) -> (usize, Option<Duration>) {
        let recent = || self.claims.iter().map(|at| *at + SPAN).filter(|until| *until > now);
        let room = match task {
            Task::FewAtOnce => CONCURRENCY - running,
            Task::FewInASpan if recent().count() == RATE => return (0, recent().min()),
            Task::FewInASpan => RATE - recent().count(),
            Task::Pausing if now < self.paused_until => 0,
            _ => usize::MAX,
        };
        (room, (room > 0).then_some(now))
    }

    /// Says whether it fires. The two definitions share every other tick.
    pub fn visit(&mut self, definition: usize, now: Duration) -> bool {
        let (now, period) = (now.as_millis() as i64, PERIODS[0].as_millis() as i64);
        let mut standing =
            Standing { next_at: self.next_ticks[definition], fired_at: self.fired_at };
        let is_owed = standing.next_at.is_some_and(|tick| tick <= now);
        let fires = standing.advance(&Schedule::every(PERIODS[definition]), now);
        let has_fired_in_this_tick = self.fired_at.is_some_and(|at| at / period == now / period);
        assert!(!(fires && has_fired_in_this_tick), "a tick fired twice");
        assert!(!is_owed || standing.fired_at >= self.next_ticks[definition], "a tick was lost");
        assert!(standing.next_at > Some(now), "a tick is left over");
        (self.next_ticks[definition], self.fired_at) = (standing.next_at, standing.fired_at);
        fires
    }
}
