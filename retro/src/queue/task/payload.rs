//! A task's parameters as a JSON object keyed by name.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Outcome;
use crate::queue::{DeadReason, Job, faithful};

/// The members written so far, or why one could not be.
pub struct Payload(Result<String, String>);

impl Payload {
    pub const NEW: Self = Self(Ok(String::new()));

    /// `name` is an identifier, so it needs no escaping.
    pub fn field<T: Serialize + DeserializeOwned>(self, name: &str, value: &T) -> Self {
        Self(self.0.and_then(|members| {
            let json = faithful::to_json(value)
                .map_err(|error| format!("`{name}` does not encode: {error}"))?;
            faithful::from_json::<T>(&json).map_err(|mismatch| {
                format!("`{name}` could not be read back: its JSON {mismatch}")
            })?;
            let comma = if members.is_empty() { "" } else { "," };
            Ok(members + comma + "\"" + name + "\":" + &json)
        }))
    }

    pub fn into_job<T>(self, task: &str) -> Job<T> {
        Job::new(task.to_owned(), self.0.map(|members| format!("{{{members}}}")))
    }
}

pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub(super) fn parse(payload: &'a str) -> Result<Self, Outcome> {
        serde_json::from_str(payload)
            .map(Self)
            .map_err(|_| undecodable(format_args!("it is not a JSON object")))
    }

    /// A missing member reads as `null`, so that a later release can add an `Option` parameter.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Outcome> {
        let member = self.0.get(name);
        faithful::from_json(member.map_or("null", |json| json.get())).map_err(|mismatch| {
            match member {
                Some(_) => undecodable(format_args!("`{name}` {mismatch}")),
                None => undecodable(format_args!("`{name}` is missing")),
            }
        })
    }
}

fn undecodable(cause: std::fmt::Arguments<'_>) -> Outcome {
    Outcome::dead(DeadReason::BadPayload, format!("the payload does not decode: {cause}"))
}
