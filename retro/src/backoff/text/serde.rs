//! A strategy as a string in any of serde's formats.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::backoff::{BackoffStrategy, Generator};

/// It fails for a [`custom`](crate::custom) generator, which could not be read back.
impl Serialize for BackoffStrategy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.generator {
            Generator::Custom(_) | Generator::Started => {
                Err(ser::Error::custom("a `custom` backoff is code, and has no text"))
            }
            _ => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for BackoffStrategy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
