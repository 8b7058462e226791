//! Several errors as one.

use std::error::Error;
use std::fmt;

use super::{Link, Root};

/// Several errors as one, such as the failures of a fan-out. A rule matches if any member does.
///
/// # Examples
///
/// ```
/// use std::io;
///
/// let joined = retro::Joined::new([io::Error::other("a is down"), io::Error::other("b is full")]);
/// assert_eq!(joined.to_string(), "a is down; b is full");
/// ```
pub struct Joined {
    members: Vec<Box<dyn Member>>,
}

impl Joined {
    /// Joins errors of any one type, which may be anyhow's, eyre's or a boxed `dyn Error`.
    pub fn new<E, Kind>(errors: impl IntoIterator<Item = E>) -> Self
    where
        E: Root<Kind> + Send + Sync + 'static,
    {
        let hold = |error| Box::new(Held { error, root: E::root }) as Box<dyn Member>;
        Self { members: errors.into_iter().map(hold).collect() }
    }

    /// The members, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(dyn Error + 'static)> {
        self.members.iter().map(|member| member.link())
    }
}

/// Members keep their own type, as anyhow's conversion to a box would hide the error it holds.
trait Member: Send + Sync {
    fn link(&self) -> Link<'_>;
}

struct Held<E> {
    error: E,
    root: fn(&E) -> Link<'_>,
}

impl<E: Send + Sync> Member for Held<E> {
    fn link(&self) -> Link<'_> {
        (self.root)(&self.error)
    }
}

impl fmt::Display for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut members = self.iter();
        match members.next() {
            Some(first) => write!(f, "{first}")?,
            None => f.write_str("no errors")?,
        }
        members.try_for_each(|member| write!(f, "; {member}"))
    }
}

impl fmt::Debug for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Joined")?;
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Error for Joined {}
