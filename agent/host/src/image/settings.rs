//! The `[images]` section.

use pvehatch_pve::props::parse_size;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageSettings {
    /// The most that one image may have, as sent and as unpacked.
    pub max_size: Size,
    /// What a transfer leaves free on its storage. Unset: a twentieth of it, but at most 1 GiB.
    pub keep_free: Option<Size>,
    /// Hosts, with those beneath them, that are dialled without the datacenter's `http_proxy`.
    pub no_proxy: Vec<String>,
}

impl Default for ImageSettings {
    fn default() -> Self {
        Self {
            max_size: Size(128 << 30),
            keep_free: None,
            no_proxy: Vec::new(),
        }
    }
}

/// Bytes, written as "32G" or "32GiB".
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?.replace(' ', "");
        let size = parse_size(&text).map(Self);
        size.ok_or_else(|| D::Error::custom("expected a size such as \"32G\""))
    }
}
