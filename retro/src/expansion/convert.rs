//! One of retro's errors as the function's own, if that has a `From` for it. Method lookup falls
//! through `Deref` when it has not.

use std::ops::Deref;

use crate::{BreakerOpen, TimedOut};

/// The attempt's error, which is `None` if it has given none.
pub struct Convert<'a, E>(pub Option<&'a E>);

pub struct Inconvertible;

impl<E: From<TimedOut>> Convert<'_, E> {
    pub fn timeout(&self) -> Option<E> {
        self.0.is_none().then(|| TimedOut.into())
    }
}

impl<E: From<BreakerOpen>> Convert<'_, E> {
    pub fn breaker_open(&self, open: BreakerOpen) -> Option<E> {
        Some(open.into())
    }
}

impl<E> Deref for Convert<'_, E> {
    type Target = Inconvertible;

    fn deref(&self) -> &Inconvertible {
        &Inconvertible
    }
}

impl Inconvertible {
    pub fn timeout<E>(&self) -> Option<E> {
        None
    }

    pub fn breaker_open<E>(&self, _: BreakerOpen) -> Option<E> {
        None
    }
}
