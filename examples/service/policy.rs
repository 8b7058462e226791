//! The numbers of the retry policy, from a file.

use std::path::Path;

use anyhow::Context;
use retro::BackoffStrategy;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub busy: BackoffStrategy,
    pub unreachable: BackoffStrategy,
}

impl Policy {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).context("cannot read the policy")?;
        toml::from_str(&text).context("the policy is not valid")
    }
}
