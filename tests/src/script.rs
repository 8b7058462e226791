//! A body that fails as it is told to, and notes when it ran.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DbError {
    #[error("no rows")]
    ErrNoRows,
    #[error("bad connection")]
    BadConn,
    #[error("busy")]
    Busy { wait: Duration },
    #[error("corrupt")]
    Corrupt,
    #[error("too slow")]
    Slow(#[from] retro::TimedOut),
    #[error("stopped")]
    Stopped(#[from] retro::Cancelled),
    #[error("down")]
    Down,
}

impl From<retro::BreakerOpen> for DbError {
    fn from(_: retro::BreakerOpen) -> Self {
        Self::Down
    }
}

pub struct Script {
    errors: Mutex<VecDeque<DbError>>,
    repeats: bool,
    start: Instant,
    times: Mutex<Vec<Duration>>,
}

impl Script {
    /// Gives each error once, then succeeds.
    pub fn failing(errors: impl IntoIterator<Item = DbError>) -> Self {
        Self {
            errors: Mutex::new(errors.into_iter().collect()),
            repeats: false,
            start: Instant::now(),
            times: Mutex::default(),
        }
    }

    /// Gives the errors in turn, for ever.
    pub fn cycling(errors: impl IntoIterator<Item = DbError>) -> Self {
        Self { repeats: true, ..Self::failing(errors) }
    }

    /// Succeeds with the number of attempts so far.
    pub fn attempt(&self) -> Result<usize, DbError> {
        self.times.lock().unwrap().push(self.start.elapsed());
        let mut errors = self.errors.lock().unwrap();
        let Some(error) = errors.pop_front() else { return Ok(self.attempts()) };
        errors.extend(self.repeats.then(|| error.clone()));
        Err(error)
    }

    pub fn attempts(&self) -> usize {
        self.times.lock().unwrap().len()
    }

    /// When each attempt began on tokio's clock, in milliseconds.
    pub fn times(&self) -> Vec<u128> {
        self.times.lock().unwrap().iter().map(Duration::as_millis).collect()
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
