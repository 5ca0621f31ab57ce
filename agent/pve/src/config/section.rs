//! One section of a config.

use std::collections::BTreeMap;

use super::RawLine;
use crate::Slot;
use crate::props::parse_bool;

/// Settings by key, and a container's raw lines in their order.
///
/// Comments are under `description`, decoded. Of a repeated key the last value counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Section {
    pub(super) settings: BTreeMap<String, String>,
    pub(super) raw: Vec<RawLine>,
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// Whether a boolean setting is present and on.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(parse_bool).unwrap_or(false)
    }

    /// Every setting, by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The filled slots of one family, such as `mp`, lowest first.
    pub fn slots(&self, family: &str) -> Vec<(Slot, &str)> {
        let mut slots: Vec<(Slot, &str)> = self
            .iter()
            .filter(|(key, _)| key.starts_with(family))
            .filter_map(|(key, value)| Some((key.parse::<Slot>().ok()?, value)))
            .filter(|(slot, _)| slot.family() == family)
            .collect();
        slots.sort_unstable();
        slots
    }

    /// The `lxc.*` lines, as key and value.
    pub fn raw_lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.raw.iter().map(|line| (line.key(), line.value()))
    }

    /// The `lxc.*` lines.
    pub fn raw(&self) -> &[RawLine] {
        &self.raw
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.raw.is_empty()
    }

    /// Changes this copy only, to work out what a change would lead to.
    pub fn set(&mut self, key: &str, value: &str) {
        self.settings.insert(key.to_owned(), value.to_owned());
    }

    /// [`set`](Self::set), or without a value [`remove`](Self::remove).
    pub fn put(&mut self, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.set(key, value),
            None => drop(self.remove(key)),
        }
    }

    /// Changes this copy only.
    pub fn raw_mut(&mut self) -> &mut Vec<RawLine> {
        &mut self.raw
    }

    /// Changes this copy only. Returns the value that was there.
    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.settings.remove(key)
    }
}
