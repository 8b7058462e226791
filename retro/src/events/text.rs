//! An error as text, with its causes.

use std::error::Error;
use std::fmt::{self, Display};

use crate::chain::Link;

/// Deeper than anyone reads. It is what ends a cyclic chain.
const MOST_CAUSES: usize = 16;

#[derive(Clone, Copy)]
pub struct ErrorText<'a> {
    pub(crate) text: &'a dyn Display,
    pub(crate) source: Option<Link<'a>>,
}

impl<'a> ErrorText<'a> {
    pub(crate) fn of(error: &'a impl Error) -> Self {
        Self { text: error, source: error.source() }
    }

    /// As one text, if there are any.
    pub(super) fn causes(&self) -> Option<String> {
        let causes = std::iter::successors(Some(self.source?), |cause| Error::source(*cause));
        let texts: Vec<String> = causes.take(MOST_CAUSES).map(ToString::to_string).collect();
        Some(texts.join(": "))
    }
}

impl Display for ErrorText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not passed on as `{:#}`, for which anyhow would add the causes itself.
        write!(f, "{}", self.text)?;
        match f.alternate().then(|| self.causes()).flatten() {
            Some(causes) => write!(f, ": {causes}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for ErrorText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", format!("{self:#}"))
    }
}
