//! One call's options, and what its attempts will do.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use retro_tests::script::DbError::{self, *};
use retro_tests::script::millis;

/// The success that the `Ok` rule retries.
pub const NOT_YET: u8 = 1;

#[derive(Clone, Debug)]
pub struct Step {
    pub takes: Duration,
    pub result: Result<u8, DbError>,
    pub advances: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The last is a success.
    pub steps: Vec<Step>,
    pub max_retries: Option<u64>,
    pub max_duration: Option<Duration>,
    pub timeout: Option<Duration>,
    pub reset_after: Option<Duration>,
    pub has_progress: bool,
    pub tokens: Option<u32>,
    pub hook_takes: Duration,
    pub cancel: Option<Cancel>,
    pub has_ok_rule: bool,
}

/// When the token fires, by the number of the attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancel {
    AtOnce,
    InAttempt(u64),
    InHook(u64),
}

impl Plan {
    pub fn random(rng: &mut Rng) -> Self {
        let mut steps: Vec<Step> = (0..rng.random_range(0..9)).map(|_| step(rng)).collect();
        steps.push(Step { takes: Duration::ZERO, result: Ok(0), advances: false });
        let cancel = match rng.random_range(0..16) {
            0 => Some(Cancel::AtOnce),
            1 | 2 => Some(Cancel::InAttempt(rng.random_range(1..4))),
            3 | 4 => Some(Cancel::InHook(rng.random_range(1..4))),
            _ => None,
        };
        Self {
            steps,
            max_retries: rng.random_bool(0.4).then(|| rng.random_range(0..6)),
            max_duration: rng.random_bool(0.5).then(|| millis(rng.random_range(1..50))),
            // Odd, so that it never ties with an attempt.
            timeout: rng.random_bool(0.5).then(|| millis(2 * rng.random_range(1..4) + 1)),
            reset_after: rng.random_bool(0.3).then(|| millis(rng.random_range(3..7))),
            has_progress: false,
            tokens: rng.random_bool(0.5).then(|| rng.random_range(0..6)),
            // Only a virtual clock lets a hook that blocks take time.
            hook_takes: millis(rng.random_range(0..3) * 4 * u64::from(cfg!(feature = "test-util"))),
            cancel,
            has_ok_rule: true,
        }
    }
}

fn step(rng: &mut Rng) -> Step {
    let result = match rng.random_range(0..24) {
        0 => Err(Corrupt),
        1 => Err(Stopped(retro::Cancelled)),
        2..6 => Ok(NOT_YET),
        6..11 => Err(ErrNoRows),
        11..16 => Err(Busy { wait: millis(rng.random_range(0..12)) }),
        _ => Err(BadConn),
    };
    Step { takes: millis(2 * rng.random_range(0..4)), result, advances: rng.random_bool(0.15) }
}
