//! A mistake in a strategy's text, and where it is.

/// A text that is no [`BackoffStrategy`](crate::BackoffStrategy). It displays the place and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad backoff at line {line}, column {column}: {cause}")]
pub struct ParseBackoffError {
    line: usize,
    column: usize,
    cause: String,
}

pub(super) struct Mistake<'a> {
    /// A part of the whole text.
    part: &'a str,
    cause: String,
}

impl<'a> Mistake<'a> {
    pub fn at(part: &'a str, cause: impl Into<String>) -> Self {
        Self { part, cause: cause.into() }
    }

    pub fn locate(self, whole: &str) -> ParseBackoffError {
        let offset = self.part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr());
        let lines = whole.get(..offset).unwrap_or_default().split('\n');
        let column = lines.clone().next_back().unwrap_or_default().chars().count() + 1;
        ParseBackoffError { line: lines.count(), column, cause: self.cause }
    }
}

/// The user's own text, made safe for a log or a terminal.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", text.escape_debug())
}

pub(super) fn nearest<'a>(name: &str, valid: &[&'a str]) -> &'a str {
    let likeness = |candidate: &&&str| (strsim::jaro_winkler(name, candidate) * 1e6) as u32;
    valid.iter().rev().max_by_key(likeness).unwrap_or(&"")
}

pub(super) fn unknown(kind: &str, name: &str, valid: &[&str]) -> String {
    let (nearest, name, valid) = (nearest(name, valid), quoted(name), valid.join("`, `"));
    format!("unknown {kind} {name}; did you mean `{nearest}`? The {kind}s are `{valid}`")
}
