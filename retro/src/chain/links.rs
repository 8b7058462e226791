//! The values of one type inside an error, for a pattern to be tried against.

use std::error::Error;
use std::io;
use std::ops::Deref;

use crate::chain::{Link, Walk, downcast};

pub struct Links<'a, P> {
    pub(super) direct: Option<&'a P>,
    pub(super) walk: Walk<'a>,
    pub(super) pick: fn(Link<'a>) -> Option<Found<'a, P>>,
    pub(super) fits: fn(&P) -> bool,
}

impl<P> Links<'_, P> {
    /// For a pattern that binds nothing. A loop in the expansion is twice as slow to type-check.
    pub fn any_fits(mut self) -> bool {
        let fits = self.fits;
        self.any(|link| fits(&link))
    }
}

impl<'a, P> Iterator for Links<'a, P> {
    type Item = Found<'a, P>;

    fn next(&mut self) -> Option<Self::Item> {
        self.direct.take().map(Found::Lent).or_else(|| self.walk.find_map(self.pick))
    }
}

/// An `io::Error` gives its kind by value, where every other link is borrowed.
pub enum Found<'a, P> {
    Lent(&'a P),
    Made(P),
}

impl<P> Deref for Found<'_, P> {
    type Target = P;

    fn deref(&self) -> &P {
        match self {
            Self::Lent(value) => value,
            Self::Made(value) => value,
        }
    }
}

/// A type that can be found in a chain. `Kind` is inferred, and only keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "this rule looks for a `{Self}`, which is not the function's error type and \
        cannot be inside it",
    label = "not an error type",
    note = "match a variant of the function's error, or implement `std::error::Error` for `{Self}`"
)]
pub trait Findable<Kind>: Sized {
    fn pick(link: Link<'_>) -> Option<Found<'_, Self>>;
}

pub enum ByType {}
pub enum ByKind {}

#[diagnostic::do_not_recommend]
impl<P: Error + 'static> Findable<ByType> for P {
    fn pick(link: Link<'_>) -> Option<Found<'_, P>> {
        downcast(link).map(Found::Lent)
    }
}

#[diagnostic::do_not_recommend]
impl Findable<ByKind> for io::ErrorKind {
    fn pick(link: Link<'_>) -> Option<Found<'_, Self>> {
        downcast::<io::Error>(link).map(|error| Found::Made(error.kind()))
    }
}

/// Every link, as its text: what a job stores of its error.
#[cfg(feature = "__queue")]
pub struct Text(pub(crate) String);

#[cfg(feature = "__queue")]
#[diagnostic::do_not_recommend]
impl Findable<ByKind> for Text {
    fn pick(link: Link<'_>) -> Option<Found<'_, Self>> {
        Some(Found::Made(Self(link.to_string())))
    }
}
