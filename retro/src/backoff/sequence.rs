//! The iterator that a `custom` rule keeps for the length of one call.

use std::sync::Mutex;
use std::time::Duration;

pub(crate) type Waits = Box<dyn Iterator<Item = Duration> + Send>;

#[derive(Default)]
pub struct Sequence {
    /// Never locked. It makes a call `Sync`, although an iterator need only be `Send`.
    waits: Option<Mutex<Waits>>,
    /// Takes the place of `waits` if the call starts afresh.
    spare: Option<Mutex<Waits>>,
    taken: u64,
}

impl Sequence {
    pub(crate) fn start(&mut self, factory: impl FnOnce() -> Waits) {
        self.waits.get_or_insert_with(|| Mutex::new(factory()));
    }

    pub(crate) fn start_with_spare(&mut self, factory: impl FnOnce() -> Waits) {
        match self.taken {
            0 => self.start(factory),
            _ => self.spare = Some(Mutex::new(factory())),
        }
    }

    /// One that has given no wait yet stays, as the rules may have just started it.
    pub(crate) fn restart(&mut self) {
        if self.taken > 0 {
            *self = Self { waits: self.spare.take(), spare: None, taken: 0 };
        }
    }

    /// The wait after `retries` earlier ones. A durable job starts a new iterator for each
    /// attempt, which skips ahead to its count.
    pub(super) fn wait(&mut self, retries: u64) -> Option<Duration> {
        let skipped = usize::try_from(retries.saturating_sub(self.taken)).ok()?;
        self.taken = retries.saturating_add(1);
        self.waits.as_mut()?.get_mut().ok()?.nth(skipped)
    }
}
