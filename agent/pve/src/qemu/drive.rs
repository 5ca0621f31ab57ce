//! What sits in a drive slot.

use super::{Entry, ImportMark};
use crate::config::Section;
use crate::props::parse_size;
use crate::{Slot, VolumeId};

/// Whether a key is a slot for a disk or a CD-ROM drive.
pub fn is_drive(key: &str) -> bool {
    key.parse::<Slot>()
        .is_ok_and(|slot| matches!(slot.family(), "ide" | "sata" | "scsi" | "virtio"))
}

/// Each disk and CD-ROM drive of a section, by key.
pub fn drives(section: &Section) -> impl Iterator<Item = (&str, Drive)> {
    section
        .iter()
        .filter(|(key, _)| is_drive(key))
        .map(|(key, text)| (key, Drive::parse(key, text)))
}

/// A section's cloud-init drive, with its key.
pub fn seed_drive(section: &Section) -> Option<(&str, Drive)> {
    drives(section).find(|(_, drive)| drive.medium() == Medium::CloudInit)
}

/// The kinds of thing that a drive can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// A disk on one of Proxmox's storages.
    Volume,
    /// A path on the node, or the node's own CD-ROM drive.
    Host,
    /// An ISO image on a storage, or an empty CD-ROM drive.
    Iso,
    /// The seed that Proxmox generates.
    CloudInit,
}

/// A disk, a CD-ROM drive, an EFI disk or a TPM's state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Drive(pub Entry);

impl Drive {
    pub fn parse(key: &str, text: &str) -> Self {
        Self(Entry::parse(key, text))
    }

    /// A volume id, a path, `none` or `cdrom`.
    pub fn file(&self) -> &str {
        self.0.get("file").unwrap_or_default()
    }

    pub fn volume(&self) -> Option<VolumeId> {
        self.file().parse().ok()
    }

    /// In bytes, as Proxmox last noted it.
    pub fn size(&self) -> Option<u64> {
        self.0.get("size").and_then(parse_size)
    }

    /// Which image it came from, if pvehatch imported it.
    pub fn import_mark(&self) -> Option<ImportMark> {
        self.0.get("serial").and_then(ImportMark::from_serial)
    }

    /// Whether its volume is an ISO image, whatever `media` says.
    pub fn holds_iso_file(&self) -> bool {
        self.volume()
            .is_some_and(|id| id.name().starts_with("iso/"))
    }

    pub fn medium(&self) -> Medium {
        let file = self.file();
        if file.starts_with('/') || file == "cdrom" {
            Medium::Host
        } else if is_seed(file) {
            Medium::CloudInit
        } else if file == "none" || self.0.get("media") == Some("cdrom") {
            Medium::Iso
        } else {
            Medium::Volume
        }
    }
}

/// `local:100/vm-100-cloudinit.qcow2`, or `local:cloudinit`, which asks for one.
fn is_seed(file: &str) -> bool {
    let name = file.rsplit([':', '/']).next().unwrap_or_default();
    let stem = name.split('.').next().unwrap_or_default();
    let vmid = stem
        .strip_prefix("vm-")
        .and_then(|rest| rest.strip_suffix("-cloudinit"));
    file.ends_with(":cloudinit") || vmid.is_some_and(crate::props::is_digits)
}
