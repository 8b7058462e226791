//! A token bucket that many calls share.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Tokens are counted in billionths, so that ten refills of 0.1 make exactly one.
const TOKEN: u64 = 1_000_000_000;

/// Limits the retries of many calls together, so that an outage does not multiply their load.
///
/// A retry takes one token, and a successful call returns a share of one. While no whole token is
/// left, calls still make their first attempt but do not retry. It takes no lock.
///
/// # Examples
///
/// ```
/// use retro::{Budget, retro};
///
/// // A burst of ten retries, then one for every ten successes.
/// static BUDGET: Budget = Budget::new(10, 0.1);
///
/// #[retro(on = _ => constant(1ms).max_retries(3), budget = &BUDGET)]
/// fn hostname() -> std::io::Result<String> {
///     std::fs::read_to_string("/etc/hostname")
/// }
/// ```
pub struct Budget {
    balance: AtomicU64,
    capacity: u64,
    per_success: u64,
}

impl Budget {
    /// A full budget of `capacity` tokens. A negative or NaN `per_success` returns nothing.
    #[must_use]
    pub const fn new(capacity: u32, per_success: f64) -> Self {
        let capacity = capacity as u64 * TOKEN;
        // Rounded up, so that three thirds make a token. The cast saturates, and NaN becomes 0.
        let share = per_success * TOKEN as f64;
        let whole = share as u64;
        let per_success = whole.saturating_add(((whole as f64) < share) as u64);
        Self { balance: AtomicU64::new(capacity), capacity, per_success }
    }

    /// The tokens that are left. A retry needs a whole one.
    pub fn balance(&self) -> f64 {
        tokens(self.balance.load(Relaxed))
    }

    pub(crate) fn withdraw(&self) -> bool {
        self.balance.fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(TOKEN)).is_ok()
    }

    /// Takes back the token of a retry that did not happen.
    pub(crate) fn refund(&self) {
        self.add(TOKEN);
    }

    #[inline]
    pub(crate) fn deposit(&self) {
        self.add(self.per_success);
    }

    #[inline]
    fn add(&self, billionths: u64) {
        // A full budget is only read, so healthy callers do not contend for its cache line.
        let _ = self.balance.fetch_update(Relaxed, Relaxed, |balance| {
            (balance < self.capacity).then(|| balance.saturating_add(billionths).min(self.capacity))
        });
    }
}

fn tokens(billionths: u64) -> f64 {
    billionths as f64 / TOKEN as f64
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("balance", &self.balance())
            .field("capacity", &tokens(self.capacity))
            .field("per_success", &tokens(self.per_success))
            .finish()
    }
}
