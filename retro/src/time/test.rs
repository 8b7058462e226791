//! Test a retry policy without waiting for it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{FREE_SPINS, SPIN_COST};

thread_local! {
    /// This thread's live clocks. The newest is in force.
    static CLOCKS: RefCell<Vec<Rc<RefCell<Timeline>>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug)]
struct Timeline {
    now: Duration,
    waits: Vec<Duration>,
    spins: u32,
    rng: Xoshiro256PlusPlus,
}

/// Takes over retro's time on this thread until it is dropped.
///
/// Blocking waits return at once and advance the clock, which `max_duration` follows. Jitter is
/// seeded, so it is the same in every run. Async waits are listed too, but still use a real
/// timer: pause tokio's with `#[tokio::test(start_paused = true)]`.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// #[retro::retro(on = _ => constant(1h).max_retries(2))]
/// fn connect() -> Result<(), &'static str> {
///     Err("refused")
/// }
///
/// let clock = retro::test::VirtualClock::start();
/// assert_eq!(connect(), Err("refused"));
/// assert_eq!(clock.waits(), [Duration::from_secs(3600); 2]);
/// ```
#[derive(Debug)]
#[must_use = "the clock stops when it is dropped"]
pub struct VirtualClock {
    timeline: Rc<RefCell<Timeline>>,
}

impl VirtualClock {
    /// Starts a clock. An earlier one on this thread is set aside while it lives.
    pub fn start() -> Self {
        let timeline = Rc::new(RefCell::new(Timeline {
            now: now().unwrap_or_default(),
            waits: Vec::new(),
            spins: 0,
            rng: Xoshiro256PlusPlus::seed_from_u64(0),
        }));
        CLOCKS.with_borrow_mut(|clocks| clocks.push(Rc::clone(&timeline)));
        Self { timeline }
    }

    /// Every wait begun so far, in order.
    pub fn waits(&self) -> Vec<Duration> {
        self.timeline.borrow().waits.clone()
    }

    /// Moves the clock forward, to play an attempt that takes `time`.
    pub fn advance(&self, time: Duration) {
        let mut timeline = self.timeline.borrow_mut();
        timeline.now = timeline.now.saturating_add(time);
    }
}

impl Drop for VirtualClock {
    fn drop(&mut self) {
        let _ = CLOCKS.try_with(|clocks| {
            clocks.borrow_mut().retain(|timeline| !Rc::ptr_eq(timeline, &self.timeline));
        });
    }
}

fn with_timeline<T>(act: impl FnOnce(&mut Timeline) -> T) -> Option<T> {
    CLOCKS.try_with(|clocks| Some(act(&mut clocks.borrow().last()?.borrow_mut()))).ok()?
}

pub(crate) fn now() -> Option<Duration> {
    with_timeline(|timeline| timeline.now)
}

pub(crate) fn draw(most: u128) -> Option<u128> {
    with_timeline(|timeline| timeline.rng.random_range(0..=most))
}

pub(crate) fn record(wait: Duration) {
    with_timeline(|timeline| timeline.waits.push(wait));
}

/// Whether a virtual clock took the wait, so that the thread need not.
pub(crate) fn absorb(wait: Duration) -> bool {
    with_timeline(|timeline| {
        timeline.waits.push(wait);
        timeline.spins = if wait.is_zero() { timeline.spins.saturating_add(1) } else { 0 };
        let cost = if timeline.spins > FREE_SPINS { SPIN_COST } else { wait };
        timeline.now = timeline.now.saturating_add(cost);
    })
    .is_some()
}
