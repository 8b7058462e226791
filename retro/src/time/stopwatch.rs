//! The time that a call has used, on the clock that its waits follow.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    start: Start,
    #[cfg(feature = "test-util")]
    virtual_start: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
enum Start {
    Never,
    /// Blocking waits do not move a paused tokio clock, so blocking calls must not read it.
    System(Instant),
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
}

impl Stopwatch {
    /// For a call that needs no clock. It always reads zero.
    pub const IDLE: Self = Self {
        start: Start::Never,
        #[cfg(feature = "test-util")]
        virtual_start: None,
    };

    #[inline]
    pub fn blocking() -> Self {
        Self::new(Start::System(Instant::now()))
    }

    #[inline]
    pub fn asynchronous() -> Self {
        #[cfg(feature = "tokio")]
        return Self::new(Start::Tokio(tokio::time::Instant::now()));
        #[cfg(not(feature = "tokio"))]
        return Self::blocking();
    }

    #[inline]
    fn new(start: Start) -> Self {
        Self {
            start,
            #[cfg(feature = "test-util")]
            virtual_start: crate::test::now(),
        }
    }

    #[inline]
    pub(crate) fn elapsed(&self) -> Duration {
        match self.start {
            Start::Never => Duration::ZERO,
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
