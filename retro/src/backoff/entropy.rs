//! The randomness behind jitter.

use std::hash::{BuildHasher, RandomState};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Gives a uniform number from zero up to and including its argument.
pub(super) fn draw(most: u128) -> u128 {
    #[cfg(feature = "test-util")]
    if let Some(seeded) = crate::test::draw(most) {
        return seeded;
    }
    // Each `RandomState` has new keys, and the process id separates forked children. Unlike rand's
    // thread generator, this works in a thread's destructors and needs no cipher crate.
    let seed = RandomState::new().hash_one(std::process::id());
    SmallRng::seed_from_u64(seed).random_range(0..=most)
}
