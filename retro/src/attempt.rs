//! What a body may know about the attempt that it is.

use std::time::Duration;

use crate::time::{Cancel, Stopwatch, Timeline, Token};

/// The attempt that is running, bound by the option `attempt = name`.
///
/// A clone can go to another thread, such as `spawn_blocking` work, and stays live there.
///
/// # Examples
///
/// ```
/// #[retro::retro(on = _ => constant(1ms), max_duration = 5s, attempt = attempt)]
/// fn third_time_lucky() -> Result<u64, &'static str> {
///     if attempt.number() < 3 { Err("not yet") } else { Ok(attempt.number()) }
/// }
/// assert_eq!(third_time_lucky(), Ok(3));
/// ```
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) number: u64,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) max_duration: Option<Duration>,
    pub(crate) is_hedge: bool,
    pub(crate) cancel: Option<Token>,
    #[cfg(feature = "__queue")]
    pub(crate) job: Option<JobRun>,
}

/// A job's attempt has a stopwatch of its own, as the job's earlier time passed elsewhere.
#[cfg(feature = "__queue")]
#[derive(Clone, Debug)]
pub(crate) struct JobRun {
    pub id: i64,
    pub earlier: Duration,
    pub soft_timeout: Option<Duration>,
    pub journal: std::sync::Arc<crate::queue::task::Journal>,
}

impl Attempt {
    #[inline]
    pub(crate) fn new(number: u64, stopwatch: Stopwatch, max_duration: Option<Duration>) -> Self {
        Self {
            number,
            stopwatch,
            max_duration,
            is_hedge: false,
            cancel: None,
            #[cfg(feature = "__queue")]
            job: None,
        }
    }

    pub(crate) fn first() -> Self {
        Self::new(1, Stopwatch::start(Timeline::Async), None)
    }

    /// Which attempt this is, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether this is the second copy that `hedge` started, which may ask another replica. It has
    /// the number of the first.
    pub fn is_hedge(&self) -> bool {
        self.is_hedge
    }

    /// The time since the first attempt began.
    pub fn elapsed(&self) -> Duration {
        #[cfg(feature = "__queue")]
        if let Some(job) = &self.job {
            return job.earlier.saturating_add(self.stopwatch.elapsed());
        }
        self.stopwatch.elapsed()
    }

    /// The time left of `max_duration`, `deadline` and any [`Scope`](crate::Scope), or `None` if
    /// there is no such limit.
    pub fn remaining(&self) -> Option<Duration> {
        Some(self.max_duration?.saturating_sub(self.elapsed()))
    }

    /// Whether long work should wind down: no time remains, or the call is cancelled.
    ///
    /// In a durable task it is also true after `soft_timeout`, and once the attempt is abandoned.
    pub fn should_stop(&self) -> bool {
        if Cancel(self.cancel.as_ref()).is_cancelled() {
            return true;
        }
        #[cfg(feature = "__queue")]
        if let Some(JobRun { soft_timeout: Some(limit), .. }) = self.job {
            if self.stopwatch.elapsed() >= limit {
                return true;
            }
        }
        self.remaining() == Some(Duration::ZERO)
    }
}
