//! A timeout as the task's own error, if that has `From<TimedOut>`. Method lookup falls through
//! `Deref` when it has not.

use std::ops::Deref;

use crate::TimedOut;

/// The attempt's error, which is `None` after a timeout.
pub struct Convert<'a, E>(pub Option<&'a E>);

pub struct Inconvertible;

impl<E: From<TimedOut>> Convert<'_, E> {
    pub fn timeout(&self) -> Option<E> {
        self.0.is_none().then(|| TimedOut.into())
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
}
