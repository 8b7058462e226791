//! The randomness behind jitter.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Gives a uniform number from zero up to and including its argument.
pub(super) fn draw(most: u128) -> u128 {
    #[cfg(feature = "test-util")]
    if let Some(seeded) = crate::test::draw(most) {
        return seeded;
    }
    SmallRng::seed_from_u64(crate::platform::seed()).random_range(0..=most)
}
