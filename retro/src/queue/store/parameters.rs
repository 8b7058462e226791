//! The parameters of a queue's URL. A refusal names the key, and never the value.

use std::borrow::Cow;

use crate::queue::Error;

pub struct Parameter<'a> {
    pub key: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

/// Reads what follows the `?`.
pub fn parse(query: &str) -> Result<Vec<Parameter<'_>>, Error> {
    // A password that was not percent-encoded can leave a piece of itself where a key belongs.
    let is_name = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c));
    let has_values = query.split('&').all(|pair| pair.is_empty() || pair.contains('='));
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let parameters: Vec<_> = pairs.map(|(key, value)| Parameter { key, value }).collect();
    match has_values && parameters.iter().all(|parameter| is_name(&parameter.key)) {
        true => Ok(parameters),
        false => Err(strayed()),
    }
}

pub fn strayed() -> Error {
    Error::BadUrl(
        "a parameter or a password has strayed into another part; write `?` before the first \
         parameter and `&` before each other, and percent-encode the password"
            .into(),
    )
}

impl Parameter<'_> {
    /// `problem` goes on from the key.
    pub fn refuse(&self, problem: &str) -> Error {
        Error::BadUrl(format!("`{}` {problem}", self.key))
    }

    pub fn one_of(&self, values: &[&'static str]) -> Result<&'static str, Error> {
        let known = values.iter().find(|value| value.eq_ignore_ascii_case(&self.value));
        known.copied().ok_or_else(|| self.refuse(&format!("must be one of: {}", values.join(", "))))
    }

    pub fn flag(&self) -> Result<bool, Error> {
        self.one_of(&["true", "false", "1", "0"]).map(|value| matches!(value, "true" | "1"))
    }
}
