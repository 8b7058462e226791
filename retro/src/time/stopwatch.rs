//! The time that a call has used, on the clock that its waits follow.

use std::time::{Duration, Instant};

/// A call's clock: a [`Stopwatch`], or `()` where no option can ever ask for the time.
pub trait Clock {
    fn read(&mut self) -> Stopwatch;
}

impl Clock for () {
    fn read(&mut self) -> Stopwatch {
        Stopwatch::idle(Timeline::Blocking)
    }
}

impl Clock for Stopwatch {
    /// One that is idle starts here, at the first failure, since a `Caller` that takes over later
    /// may have a time limit.
    #[inline]
    fn read(&mut self) -> Stopwatch {
        if let Start::Idle(timeline) = self.start {
            *self = Self::start(timeline);
        }
        *self
    }
}

/// Blocking waits do not move a paused tokio clock, so blocking calls must not read it.
#[derive(Clone, Copy, Debug)]
pub enum Timeline {
    Blocking,
    Async,
}

impl Timeline {
    /// For what blocking and async calls share.
    pub(crate) fn of_this_thread() -> Self {
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return Self::Async;
        }
        Self::Blocking
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    start: Start,
    #[cfg(feature = "test-util")]
    virtual_start: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
enum Start {
    Idle(Timeline),
    System(Instant),
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
}

impl Stopwatch {
    /// It reads zero.
    #[inline(always)]
    pub(crate) fn idle(timeline: Timeline) -> Self {
        Self {
            start: Start::Idle(timeline),
            #[cfg(feature = "test-util")]
            virtual_start: None,
        }
    }

    #[inline(always)]
    pub fn start(timeline: Timeline) -> Self {
        Self {
            start: match timeline {
                #[cfg(feature = "tokio")]
                Timeline::Async => Start::Tokio(tokio::time::Instant::now()),
                _ => Start::System(Instant::now()),
            },
            #[cfg(feature = "test-util")]
            virtual_start: crate::test::now(),
        }
    }

    #[inline]
    pub(crate) fn elapsed(&self) -> Duration {
        match self.start {
            Start::Idle(_) => Duration::ZERO,
            Start::System(start) => self.virtual_elapsed().unwrap_or_else(|| start.elapsed()),
            #[cfg(feature = "tokio")]
            Start::Tokio(start) => {
                start.elapsed().saturating_add(self.virtual_elapsed().unwrap_or_default())
            }
        }
    }

    fn virtual_elapsed(&self) -> Option<Duration> {
        #[cfg(feature = "test-util")]
        return Some(crate::test::now()?.saturating_sub(self.virtual_start?));
        #[cfg(not(feature = "test-util"))]
        return None;
    }
}
