//! Lengths of time in the settings.

use std::time::Duration;

use pvehatch_proto::time::parse_duration;
use serde::{Deserialize, Deserializer};

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse_duration(&text).map_err(serde::de::Error::custom)
}
