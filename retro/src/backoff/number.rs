//! The number types that counts and factors may have. Users cannot name these traits.

use super::generator::Growth;

/// A number of retries.
#[diagnostic::on_unimplemented(
    message = "a number of retries is an unsigned integer, not `{Self}`"
)]
pub trait Count {
    #[doc(hidden)]
    fn count(self) -> u64;
}

/// An exponential's factor.
#[diagnostic::on_unimplemented(
    message = "a factor is an unsigned integer or a float, not `{Self}`",
    note = "the factor comes first: `exponential(2, 10ms)`"
)]
pub trait Factor {
    #[doc(hidden)]
    fn growth(self) -> Growth;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Count for $integer {
            #[inline]
            fn count(self) -> u64 {
                u64::try_from(self.max(0)).unwrap_or(u64::MAX)
            }
        }

        impl Factor for $integer {
            #[inline]
            fn growth(self) -> Growth {
                Growth::Whole(self.count().max(1))
            }
        }
    )*};
}

// `i32` is the type that an unsuffixed literal falls back to.
integers!(u8, u16, u32, u64, u128, usize, i32);

impl Factor for f64 {
    fn growth(self) -> Growth {
        // NaN fails the comparison too.
        if self > 1.0 { Growth::Fractional(self) } else { Growth::Whole(1) }
    }
}

impl Factor for f32 {
    fn growth(self) -> Growth {
        f64::from(self).growth()
    }
}
