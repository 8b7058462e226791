//! A bounded walk over an error and everything inside it.

use std::collections::BTreeSet;
use std::error::Error;
use std::io;
use std::sync::Arc;

use super::{DynError, Joined, transparent};

#[doc(hidden)]
pub type Link<'a> = &'a (dyn Error + 'static);

/// Far deeper than any real chain. It is what ends a cyclic one.
const MAX_DEPTH: usize = 1_024;

/// The first `T` that is `error` or is inside it, by the walk that rules use.
///
/// # Examples
///
/// ```
/// use std::io;
/// use std::num::ParseIntError;
///
/// let error = io::Error::other("ten".parse::<u8>().unwrap_err());
/// assert!(retro::find::<ParseIntError>(&error).is_some());
/// ```
pub fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    Walk::new(Some(error)).find_map(downcast)
}

/// Yields each error before those inside it. It allocates only where the walk branches.
pub(crate) struct Walk<'a> {
    next: Option<(Link<'a>, usize)>,
    branches: Vec<(Link<'a>, usize)>,
    /// A cycle through a `Joined` would multiply the branches, so each is opened once.
    opened: BTreeSet<usize>,
}

impl<'a> Walk<'a> {
    pub fn new(root: Option<Link<'a>>) -> Self {
        Self { next: root.map(|root| (root, 0)), branches: Vec::new(), opened: BTreeSet::new() }
    }

    /// Visits `link` before the rest.
    pub fn prepend(&mut self, link: Link<'a>) {
        self.branches.extend(self.next.replace((link, 0)));
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Link<'a>;

    fn next(&mut self) -> Option<Link<'a>> {
        let (link, depth) = self.next.take().or_else(|| self.branches.pop())?;
        if depth < MAX_DEPTH {
            match downcast::<Joined>(link) {
                Some(joined) if self.opened.insert(std::ptr::from_ref(joined).addr()) => {
                    self.branches.extend(joined.iter().rev().map(|member| (member, depth + 1)));
                }
                Some(_) => {}
                None => self.next = inner(link).map(|inner| (inner, depth + 1)),
            }
        }
        Some(link)
    }
}

/// Like `source()`, but it does not skip the error that a transparent holder stands for.
fn inner(link: Link<'_>) -> Option<Link<'_>> {
    fn shared<D: DynError + Error + ?Sized + 'static>(link: Link<'_>) -> Option<Link<'_>> {
        link.downcast_ref::<Arc<D>>().map(|shared| (**shared).link())
    }

    if let Some(field) = transparent::open(link) {
        return Some(field.error);
    }
    if let Some(error) = downcast::<io::Error>(link) {
        return error.get_ref().map(DynError::link);
    }
    #[cfg(feature = "sqlx")]
    if let Some(error) = link.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>() {
        return Some(error.as_error());
    }
    shared::<dyn Error + Send + Sync>(link)
        .or_else(|| shared::<dyn Error + Send>(link))
        .or_else(|| shared::<dyn Error>(link))
        .or_else(|| link.source())
}

/// The link as a `T`, also where its own type is a pointer to one.
pub(crate) fn downcast<T: Error + 'static>(link: Link<'_>) -> Option<&T> {
    link.downcast_ref::<T>()
        .or_else(|| link.downcast_ref::<Box<T>>().map(|boxed| &**boxed))
        .or_else(|| link.downcast_ref::<Arc<T>>().map(|shared| &**shared))
        .or_else(|| link.downcast_ref::<&'static T>().copied())
}
