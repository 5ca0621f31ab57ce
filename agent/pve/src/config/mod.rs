//! Guest configs, read as Proxmox reads them and edited without losing a byte.

mod parse;
mod raw;
mod section;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::ops::Range;

pub use raw::RawLine;
pub use section::Section;
use sha1::{Digest, Sha1};

use crate::GuestKind;

/// The config file of a container or a VM: its bytes, and what Proxmox makes of them.
#[derive(Clone, PartialEq, Eq)]
pub struct GuestConfig {
    kind: GuestKind,
    bytes: Vec<u8>,
    main: Section,
    pending: Section,
    snapshots: BTreeMap<String, Section>,
    special: BTreeMap<String, Section>,
    rejected: Vec<Rejected>,
    /// Where each of the main section's raw lines lies, with its line break.
    raw_spans: Vec<Range<usize>>,
    /// Just past the main section's last line that is not blank.
    main_end: usize,
}

/// A line that Proxmox ignores, and deletes when it next writes the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    /// Counted from 1.
    pub number: usize,
    pub text: String,
}

impl GuestConfig {
    /// Never fails: as in Proxmox, a line that makes no sense is [passed over](Self::rejected).
    pub fn parse(kind: GuestKind, bytes: &[u8]) -> Self {
        parse::parse(kind, bytes)
    }

    pub fn kind(&self) -> GuestKind {
        self.kind
    }

    /// The file, exactly as it was read.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What `--digest` takes: the file's SHA-1, in hex.
    pub fn digest(&self) -> String {
        hex::encode(Sha1::digest(&self.bytes))
    }

    /// The settings in force.
    pub fn main(&self) -> &Section {
        &self.main
    }

    /// The settings that wait for a restart, and under `delete` the keys that will go.
    pub fn pending(&self) -> &Section {
        &self.pending
    }

    /// The keys that the next start deletes.
    pub fn pending_deletes(&self) -> impl Iterator<Item = &str> {
        // A leading ! also destroys the volume; the key goes either way.
        crate::props::split_list(self.pending.get("delete").unwrap_or_default())
            .map(|key| key.trim_start_matches('!'))
    }

    /// Whether a change to `key` waits for a restart.
    pub fn is_pending(&self, key: &str) -> bool {
        self.pending.get(key).is_some() || self.pending_deletes().any(|gone| gone == key)
    }

    /// By name.
    pub fn snapshots(&self) -> impl Iterator<Item = (&str, &Section)> {
        self.snapshots
            .iter()
            .map(|(name, section)| (&**name, section))
    }

    /// Every section that a start or a rollback can bring into force, with its snapshot's name.
    pub fn sections(&self) -> impl Iterator<Item = (Option<&str>, &Section)> {
        let snapshots = self
            .snapshots()
            .map(|(name, section)| (Some(name), section));
        [(None, &self.main), (None, &self.pending)]
            .into_iter()
            .chain(snapshots)
    }

    /// A VM's `[special:NAME]`: `cloudinit` or `fleecing`.
    pub fn special(&self, name: &str) -> Option<&Section> {
        self.special.get(name)
    }

    /// The settings after the next start: the main section, with what is pending applied.
    pub fn effective(&self) -> Section {
        let mut section = self.main.clone();
        for key in self.pending_deletes() {
            section.remove(key);
        }
        for (key, value) in self.pending.iter().filter(|(key, _)| *key != "delete") {
            section.set(key, value);
        }
        section
    }

    /// Whether a VM's next start resumes it from saved memory.
    pub fn is_hibernated(&self) -> bool {
        self.main.get("lock") == Some("suspended") || self.main.get("vmstate").is_some()
    }

    /// [`effective`](Self::effective), unless the next start is a resume, which applies nothing.
    pub fn at_next_start(&self) -> Section {
        match self.is_hibernated() {
            true => self.main.clone(),
            false => self.effective(),
        }
    }

    /// A VM's `name` or a container's `hostname`.
    pub fn name(&self) -> Option<&str> {
        self.main.get(match self.kind {
            GuestKind::Container => "hostname",
            GuestKind::Vm => "name",
        })
    }

    pub fn rejected(&self) -> &[Rejected] {
        &self.rejected
    }
}

/// A config can hold a password hash, so its text stays out of logs.
impl std::fmt::Debug for GuestConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GuestConfig({}, {})", self.kind, self.digest())
    }
}
