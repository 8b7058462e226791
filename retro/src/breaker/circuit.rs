//! A breaker's states, and what moves it between them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::permit::{Permit, Snapshot};
use crate::time::{Stopwatch, Timeline};

/// Where a [`Breaker`](super::Breaker) stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// Attempts are made.
    Closed,
    /// No attempt is made.
    Open,
    /// One attempt at a time may probe.
    HalfOpen,
}

/// Unique in the process, since a call may report to another breaker than the one that admitted it.
static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);

pub(super) struct Circuit {
    failures: u32,
    of_last: u32,
    pub open_for: Duration,
    /// Changes with the state. A result from another generation is ignored.
    generation: u64,
    state: State,
}

enum State {
    /// A bit for each recent attempt, set if it failed. The newest is the lowest.
    Closed(u128),
    /// Half open once `open_for` has passed.
    Open(Stopwatch, Option<Probe>),
    ForcedOpen,
    ForcedClosed,
}

struct Probe {
    token: Weak<()>,
    running: Stopwatch,
}

impl Circuit {
    pub const fn new(failures: u32, of_last: u32, open_for: Duration) -> Self {
        const fn from_one_to(most: u32, number: u32) -> u32 {
            match number {
                0 => 1,
                _ if number > most => most,
                _ => number,
            }
        }
        let of_last = from_one_to(u128::BITS, of_last);
        let failures = from_one_to(of_last, failures);
        Self { failures, of_last, open_for, generation: 0, state: State::Closed(0) }
    }

    pub fn sibling(&self) -> Self {
        Self::new(self.failures, self.of_last, self.open_for)
    }

    pub fn state(&self) -> BreakerState {
        match &self.state {
            State::Closed(_) | State::ForcedClosed => BreakerState::Closed,
            State::Open(since, _) if self.left(since).is_zero() => BreakerState::HalfOpen,
            State::Open(..) | State::ForcedOpen => BreakerState::Open,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let is_closed = matches!(self.state, State::Closed(_) | State::ForcedClosed);
        Snapshot::new(self.generation, is_closed, matches!(self.state, State::Closed(1..)))
    }

    /// Refuses with the time after which to ask again.
    pub fn admit(&mut self) -> Result<Permit, Duration> {
        let (since, probe) = match &self.state {
            State::Closed(_) | State::ForcedClosed => {
                return Ok(Permit::new(self.snapshot(), None));
            }
            State::ForcedOpen => return Err(self.open_for),
            State::Open(since, probe) => (*since, probe),
        };
        let probe = probe.as_ref().filter(|probe| probe.token.strong_count() > 0);
        let left = self.left(probe.map_or(&since, |probe| &probe.running));
        if !left.is_zero() {
            return Err(left);
        }
        // The generation stays, or a dependency slower than `open_for` could never close it.
        let token = Arc::new(());
        self.state =
            State::Open(since, Some(Probe { token: Arc::downgrade(&token), running: now() }));
        Ok(Permit::new(self.snapshot(), Some(token)))
    }

    pub fn record(&mut self, snapshot: Snapshot, has_failed: bool) {
        match &mut self.state {
            _ if snapshot.generation() != self.generation => {}
            State::Closed(window) => {
                *window = ((*window << 1) | u128::from(has_failed))
                    & (u128::MAX >> (u128::BITS - self.of_last));
                if window.count_ones() >= self.failures {
                    self.open();
                }
            }
            State::Open(..) if has_failed => self.open(),
            State::Open(..) => self.close(),
            State::ForcedOpen | State::ForcedClosed => {}
        }
    }

    pub fn is_open_after(&self, wait: Duration) -> bool {
        match &self.state {
            State::Open(since, _) => wait < self.left(since),
            state => matches!(state, State::ForcedOpen),
        }
    }

    /// How long until it may close, unless it is closed.
    pub fn stays_open_for(&self) -> Option<Duration> {
        match &self.state {
            State::Open(since, _) => Some(self.left(since)),
            State::ForcedOpen => Some(self.open_for),
            State::Closed(_) | State::ForcedClosed => None,
        }
    }

    pub fn close(&mut self) {
        self.enter(State::Closed(0));
    }

    pub fn force_open(&mut self) {
        self.enter(State::ForcedOpen);
    }

    pub fn force_closed(&mut self) {
        self.enter(State::ForcedClosed);
    }

    fn open(&mut self) {
        self.enter(State::Open(now(), None));
    }

    fn enter(&mut self, state: State) {
        (self.state, self.generation) = (state, NEXT_GENERATION.fetch_add(1, Relaxed));
    }

    fn left(&self, since: &Stopwatch) -> Duration {
        self.open_for.saturating_sub(since.elapsed())
    }
}

fn now() -> Stopwatch {
    Stopwatch::start(Timeline::of_this_thread())
}
