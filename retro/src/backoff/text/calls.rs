//! Splits a text into `name(arguments)`, joined by dots.

use std::time::Duration;

use super::error::{Mistake, quoted};
use super::values;

pub(super) struct Calls<'a> {
    rest: &'a str,
}

pub(super) struct Call<'a> {
    /// In lower case.
    pub name: String,
    pub written: &'a str,
    /// `None` if it has no brackets.
    arguments: Option<Vec<&'a str>>,
}

impl<'a> Calls<'a> {
    pub fn of(text: &'a str) -> Self {
        // Some editors begin a file with a byte order mark.
        Self { rest: text.trim_start_matches('\u{feff}').trim() }
    }

    pub fn first(&mut self) -> Result<Call<'a>, Mistake<'a>> {
        self.call("a backoff, such as `constant(1s)` or `standard().max_retries(3)`")
    }

    pub fn next_modifier(&mut self) -> Result<Option<Call<'a>>, Mistake<'a>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let rest = self
            .rest
            .strip_prefix('.')
            .ok_or_else(|| self.expected("the end, or `.` and a modifier"))?;
        self.rest = rest.trim_start();
        self.call("a modifier, such as `max_retries(3)`").map(Some)
    }

    fn call(&mut self, wanted: &str) -> Result<Call<'a>, Mistake<'a>> {
        let (written, rest) = values::split_while(self.rest, |c| c.is_alphanumeric() || c == '_');
        if !written.starts_with(char::is_alphabetic) {
            return Err(self.expected(wanted));
        }
        self.rest = rest.trim_start();
        let arguments = self.rest.starts_with('(').then(|| self.arguments()).transpose()?;
        Ok(Call { name: written.to_lowercase(), written, arguments })
    }

    fn arguments(&mut self) -> Result<Vec<&'a str>, Mistake<'a>> {
        let (text, mut arguments) = (self.rest, Vec::new());
        let (mut depth, mut start) = (0, 1);
        for (at, character) in text.char_indices() {
            match (character, depth) {
                ('(', _) => depth += 1,
                (',', 1) => {
                    arguments.push(text[start..at].trim());
                    start = at + 1;
                }
                (')', 1) => {
                    arguments.extend(Some(text[start..at].trim()).filter(|last| !last.is_empty()));
                    self.rest = text[at + 1..].trim_start();
                    return Ok(arguments);
                }
                (')', _) => depth -= 1,
                _ => {}
            }
        }
        Err(Mistake::at(text, "this `(` is never closed; add `)`"))
    }

    fn expected(&self, wanted: &str) -> Mistake<'a> {
        let found = self.rest.split_whitespace().next().map_or("nothing".into(), quoted);
        Mistake::at(self.rest, format!("expected {wanted}, but found {found}"))
    }
}

impl<'a> Call<'a> {
    pub fn take<const N: usize>(&self, example: &str) -> Result<[&'a str; N], Mistake<'a>> {
        let given = self.arguments.as_deref();
        if let Some(arguments) = given.and_then(|given| <[&str; N]>::try_from(given).ok()) {
            return Ok(arguments.map(unbracketed));
        }
        let (name, count) = (&self.name, ["no arguments", "one argument", "two arguments"][N]);
        let may_be_one_number = |pair: &[&str]| {
            pair[0].ends_with(|c: char| c.is_ascii_digit())
                && pair[1].starts_with(|c: char| c.is_ascii_digit())
        };
        let has_comma = given.is_some_and(|given| given.windows(2).any(may_be_one_number));
        let cure = if has_comma { "; a number has no comma, so write `1.5` or `1000`" } else { "" };
        Err(Mistake::at(
            self.written,
            format!("`{name}` takes {count}, as in `{name}({example})`{cure}"),
        ))
    }

    pub fn duration(&self) -> Result<Duration, Mistake<'a>> {
        let [argument] = self.take("1s")?;
        values::duration(argument)
    }
}

fn unbracketed(mut argument: &str) -> &str {
    while let Some(inner) = argument.strip_prefix('(').and_then(|it| it.strip_suffix(')')) {
        argument = inner.trim();
    }
    argument
}
