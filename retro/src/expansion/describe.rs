//! How to get an error's text, if its type has any. Method lookup falls through `Deref` when it
//! has not.

use std::fmt::Display;
use std::ops::Deref;

use crate::caller::steps::Describer;

/// The error is there only to infer `E`.
pub struct Describe<'a, E>(pub Option<&'a E>);

pub struct Textless;

impl<E: Display> Describe<'_, E> {
    pub fn text(&self) -> Describer<E> {
        Some(|error| error)
    }
}

impl<E> Deref for Describe<'_, E> {
    type Target = Textless;

    fn deref(&self) -> &Textless {
        &Textless
    }
}

impl Textless {
    pub fn text<E>(&self) -> Describer<E> {
        None
    }
}
