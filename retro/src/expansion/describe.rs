//! An error's text, if its type has any. Method lookup falls through `Deref` when it has not.

use std::fmt::Display;
use std::ops::Deref;

pub struct Describe<'a, E>(pub Option<&'a E>);

pub struct Textless;

impl<'a, E: Display> Describe<'a, E> {
    pub fn text(&self) -> Option<&'a dyn Display> {
        self.0.map(|error| error as _)
    }
}

impl<E> Deref for Describe<'_, E> {
    type Target = Textless;

    fn deref(&self) -> &Textless {
        &Textless
    }
}

impl Textless {
    pub fn text<'a>(&self) -> Option<&'a dyn Display> {
        None
    }
}
