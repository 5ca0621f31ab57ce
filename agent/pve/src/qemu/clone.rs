//! What `qm clone` gives a new VM.

use super::{Drive, Entry, Medium, is_drive};
use crate::config::Section;
use crate::{StorageId, Vmid, VolumeId};

/// Stands in a plan for the name of a volume that a clone will get.
const CLONED_VOLUME: &str = "to-be-cloned";

/// Whether an id asks for a new volume: `STORAGE:SIZE`, `STORAGE:cloudinit`, or a clone's disk.
pub fn is_new_volume(id: &VolumeId) -> bool {
    is_allocation(id) || id.name() == CLONED_VOLUME
}

/// Whether an id is `STORAGE:SIZE` or `STORAGE:cloudinit`.
pub fn is_allocation(id: &VolumeId) -> bool {
    let name = id.name();
    name == "cloudinit" || name.bytes().all(|b| b.is_ascii_digit() || b == b'.')
}

/// Whether a key holds a disk, a CD-ROM drive, an EFI disk or a TPM's state.
pub fn holds_volume(key: &str) -> bool {
    is_drive(key) || matches!(key, "efidisk0" | "tpmstate0")
}

/// The settings of the clone `vmid`. Without `storage`, each volume stays on that of its source.
pub fn cloned(source: &Section, vmid: Vmid, storage: Option<&StorageId>) -> Section {
    let mut clone = Section::default();
    for (key, value) in source.iter() {
        let mut drive = Drive::parse(key, value);
        match (key, drive.medium(), drive.volume()) {
            ("template" | "parent" | "lock" | "vmstate" | "snaptime", ..) => {}
            _ if key.starts_with("unused") || key.starts_with("running") => {}
            (_, medium @ (Medium::Volume | Medium::CloudInit), Some(volume))
                if holds_volume(key) =>
            {
                let storage = storage.cloned().unwrap_or_else(|| volume.storage());
                let name = match medium {
                    Medium::CloudInit => format!("vm-{vmid}-cloudinit"),
                    _ => CLONED_VOLUME.to_owned(),
                };
                drive.0.remove("import-from");
                drive.0.set("file", format!("{storage}:{name}"));
                clone.set(key, &drive.0.to_string());
            }
            _ if key.starts_with("net") => {
                let mut nic = Entry::parse(key, value);
                nic.remove("macaddr");
                clone.set(key, &nic.to_string());
            }
            _ => clone.set(key, value),
        }
    }
    clone
}
