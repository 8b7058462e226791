//! Finds the parts of an error's text that differ from job to job although the cause is the same.

use std::ops::Range;

/// One of these before a number makes it an HTTP status.
const BEFORE_STATUS: &[&str] = &[
    "status",
    "code",
    "statuscode",
    "status_code",
    "http",
    "error",
    "returned",
    "responded",
    "answered",
    "got",
];
/// So does the start of a reason phrase after it.
const AFTER_STATUS: &[&str] = &[
    "Bad ",
    "Unauthorized",
    "Payment ",
    "Forbidden",
    "Not Found",
    "Not Implemented",
    "Method ",
    "Request ",
    "Conflict",
    "Gone",
    "Payload ",
    "Unprocessable",
    "Too Many",
    "Internal ",
    "Service ",
    "Gateway ",
];
/// These tell a host of two labels from a file's name.
const DOMAINS: &[&str] =
    &["com", "net", "org", "io", "dev", "app", "internal", "local", "example", "test"];

/// The ids and numbers in `text`. Hosts and HTTP statuses are not among them.
pub fn variables(text: &str) -> Vec<Range<usize>> {
    words(text).filter(|word| is_variable(text, word)).collect()
}

/// The text with a byte that no text has in place of each variable.
pub fn shape(text: &str, variables: &[Range<usize>]) -> Vec<u8> {
    let (mut shape, mut copied) = (Vec::with_capacity(text.len()), 0);
    for variable in variables {
        shape.extend_from_slice(&text.as_bytes()[copied..variable.start]);
        shape.push(0xff);
        copied = variable.end;
    }
    shape.extend_from_slice(&text.as_bytes()[copied..]);
    shape
}

/// What texts of one shape have in common.
pub struct Template {
    first: String,
    /// With whether any other text has differed there.
    variables: Vec<(Range<usize>, bool)>,
}

impl Template {
    pub fn new(text: &str, variables: &[Range<usize>]) -> Self {
        let variables = variables.iter().map(|variable| (variable.clone(), false)).collect();
        Self { first: text.to_owned(), variables }
    }

    pub fn compare(&mut self, text: &str, variables: &[Range<usize>]) {
        for ((ours, differs), theirs) in self.variables.iter_mut().zip(variables) {
            *differs |= self.first[ours.clone()] != text[theirs.clone()];
        }
    }

    pub fn into_text(mut self) -> String {
        for (variable, _) in self.variables.into_iter().rev().filter(|(_, differs)| *differs) {
            self.first.replace_range(variable, "#");
        }
        self.first
    }
}

/// Runs of ASCII letters and digits, with the punctuation that ids have inside them.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(u8::is_ascii_alphanumeric)?;
        end = start;
        for (place, byte) in bytes.iter().enumerate().skip(start) {
            if byte.is_ascii_alphanumeric() {
                end = place + 1;
            } else if !b"-_.+".contains(byte) {
                break;
            }
        }
        Some(start..end)
    })
}

fn is_variable(text: &str, range: &Range<usize>) -> bool {
    let (before, word, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
    let is_of_an_address = before.ends_with('@') || after.starts_with('@');
    (has_digit || is_of_an_address || looks_random(word))
        && !is_in_authority(before)
        && (is_of_an_address || !is_host(word))
        && !is_status(before, word, after)
}

/// Some ids in base 62 have no digit. Names in camel case have fewer capitals.
fn looks_random(word: &str) -> bool {
    let capitals = || word.bytes().filter(u8::is_ascii_uppercase).count();
    word.len() >= 12 && (20..=80).contains(&(100 * capitals() / word.len()))
}

/// Whether what follows is the host or the port of a URL.
fn is_in_authority(before: &str) -> bool {
    let is_part = |it: char| it.is_ascii_alphanumeric() || "-_.:@[]".contains(it);
    before.trim_end_matches(is_part).ends_with("://")
}

fn is_host(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(rest, last)| {
        let is_long = rest.contains('.') && last.bytes().all(|byte| byte.is_ascii_lowercase());
        is_long || DOMAINS.contains(&last)
    })
}

fn is_status(before: &str, word: &str, after: &str) -> bool {
    if !matches!(word.as_bytes(), [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9']) {
        return false;
    }
    let is_of_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let earlier = before.trim_end_matches(|it| " :=(\"".contains(it));
    let previous = earlier.rsplit(|it| !is_of_word(it)).next().unwrap_or_default();
    let starts_a_cause =
        (before.is_empty() || before.ends_with(": ")) && after.starts_with(" from ");
    let follows_version = earlier.rsplit(' ').next().is_some_and(|it| it.starts_with("HTTP/"));
    starts_a_cause
        || follows_version
        || (before.is_empty() && after.is_empty())
        || BEFORE_STATUS.iter().any(|it| it.eq_ignore_ascii_case(previous))
        || AFTER_STATUS.iter().any(|it| after.trim_start().starts_with(it))
}
