//! A short cut for the commonest rule: a variant of the returned error, with no binding or guard.
//!
//! It finds what `probe` and `context` would, in one method lookup where they take two, which is
//! much of what `cargo check` spends on an expansion.

use std::error::Error;
use std::ops::Deref;

use super::{ContextValue, HasContexts, Probe};

pub struct Derived<'a, E>(Chained<'a, E>);
pub struct Chained<'a, E>(Alone<'a, E>);
pub struct Alone<'a, E>(&'a E, fn(&E) -> bool);

pub fn own_type<E>(error: &E, fits: fn(&E) -> bool) -> Derived<'_, E> {
    Derived(Chained(Alone(error, fits)))
}

impl<'a, E> Deref for Derived<'a, E> {
    type Target = Chained<'a, E>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, E> Deref for Chained<'a, E> {
    type Target = Alone<'a, E>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<E: HasContexts + ContextValue> Derived<'_, E> {
    pub fn is_met(&self) -> bool {
        let Alone(error, fits) = self.0.0;
        Probe::new(error, fits).links().any_fits()
    }
}

impl<E: Error + 'static> Chained<'_, E> {
    pub fn is_met(&self) -> bool {
        let Alone(error, fits) = self.0;
        fits(error) || Probe::new(error, fits).links().any_fits()
    }
}

impl<E> Alone<'_, E> {
    pub fn is_met(&self) -> bool {
        self.1(self.0)
    }
}
