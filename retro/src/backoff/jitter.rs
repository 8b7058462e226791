//! The cap and the jitter, which apply together because their order depends on the kind of jitter.

use std::time::Duration;

use super::entropy::draw;
use super::saturating_duration;

#[derive(Clone, Copy, Debug)]
pub(super) enum Jitter {
    None,
    Spread(Duration),
    Equal,
    Full,
}

impl Jitter {
    pub(super) fn apply(self, wait: Duration, cap: Duration) -> Duration {
        let capped = wait.min(cap);
        let nanos = match self {
            Self::None | Self::Spread(Duration::ZERO) => return capped,
            Self::Spread(spread) => {
                let spread = spread.as_nanos();
                (wait.as_nanos() + draw(2 * spread - 1)).saturating_sub(spread)
            }
            Self::Equal => capped.as_nanos() - draw(capped.as_nanos() / 2),
            Self::Full => draw(capped.as_nanos()),
        };
        saturating_duration(nanos).min(cap)
    }
}
