//! How to get an error's text and causes, as far as its type has any. Method lookup takes the first
//! level whose bounds hold, and falls through `Deref` to the next.

use std::error::Error;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::caller::steps::Describer;
use crate::events::{ErrorText, Source};

/// The error is there only to infer `E`.
pub struct Describe<'a, E>(pub Option<&'a E>);

/// anyhow, eyre and `Box<dyn Error>`.
pub struct Boxed<E>(PhantomData<E>);

pub struct OnlyText<E>(PhantomData<E>);

pub struct Textless;

impl<E: Error> Describe<'_, E> {
    pub fn text(&self) -> Describer<E> {
        Some(|error| ErrorText::of(error))
    }
}

impl<E: Deref<Target: Error> + Display> Boxed<E> {
    pub fn text(&self) -> Describer<E> {
        Some(|error| ErrorText { text: error, source: Source::HeldBy(error) })
    }
}

impl<E: Display> OnlyText<E> {
    pub fn text(&self) -> Describer<E> {
        Some(|error| ErrorText { text: error, source: Source::None })
    }
}

impl Textless {
    pub fn text<E>(&self) -> Describer<E> {
        None
    }
}

impl<E> Deref for Describe<'_, E> {
    type Target = Boxed<E>;

    fn deref(&self) -> &Boxed<E> {
        &Boxed(PhantomData)
    }
}

impl<E> Deref for Boxed<E> {
    type Target = OnlyText<E>;

    fn deref(&self) -> &OnlyText<E> {
        &OnlyText(PhantomData)
    }
}

impl<E> Deref for OnlyText<E> {
    type Target = Textless;

    fn deref(&self) -> &Textless {
        &Textless
    }
}
