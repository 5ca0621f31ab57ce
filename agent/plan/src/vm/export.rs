//! Describes a VM as a manifest whose plan is empty, without its secrets.

use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{self, Warning};
use pvehatch_pve::DevicePath;
use pvehatch_pve::config::Section;
use pvehatch_pve::fields::Group;
use pvehatch_pve::qemu::ignition::{self, Args};
use pvehatch_pve::qemu::{Drive, Entry, Medium, seed_drive};

use super::MIN_DISK_BYTES;
use crate::export::Export;

pub fn export(settings: &Section) -> (v1::Vm, Vec<Warning>) {
    let mut export = Export::<v1::Vm>::new(settings);
    export.message.template = settings.flag("template").then_some(true);
    export.copy(Group::Top, "");
    // Naming cloud_init would give a drive to a VM that has none.
    let seed = seed_drive(settings);
    if let Some((_, drive)) = &seed {
        export.message.cloud_init.get_or_insert_default().storage = storage(drive);
        export.copy(Group::CloudInit, "");
    }
    for (key, value) in settings.iter() {
        match Group::of_key(key) {
            Some(Group::IpConfigs) if seed.is_none() => {}
            Some(group @ (Group::Disks | Group::EfiDisk | Group::Tpm)) => {
                export.drive(group, key, &Drive::parse(key, value));
            }
            Some(group) => export.copy(group, key),
            None => {}
        }
    }
    let custom = Entry::parse("cicustom", settings.get("cicustom").unwrap_or_default());
    if Args::parse(settings.get("args")).ignition.is_some()
        || ignition::snippets(&custom).next().is_some()
    {
        export.leave_out(
            &["ignition"],
            WarningCode::SecretLeftOut,
            "it may hold secrets",
        );
    }
    (export.message, export.warnings)
}

fn storage(drive: &Drive) -> Option<String> {
    Some(drive.volume()?.storage().to_string())
}

impl Export<'_, v1::Vm> {
    /// A disk is given by its storage and size, so that the manifest also fits a VM that lacks it.
    fn drive(&mut self, group: Group, key: &str, drive: &Drive) {
        let file = Some(drive.file().to_owned());
        let mut disk = v1::VmDisk::default();
        match (group, drive.medium(), storage(drive)) {
            (_, Medium::CloudInit, _) => return,
            (Group::EfiDisk, _, storage) => {
                self.message.efi_disk.get_or_insert_default().storage = storage
            }
            (Group::Tpm, _, storage) => self.message.tpm.get_or_insert_default().storage = storage,
            (_, Medium::Volume, storage @ Some(_)) => {
                disk.storage = storage;
                disk.size = drive.size().filter(|size| *size >= MIN_DISK_BYTES);
            }
            (_, Medium::Iso, storage) if storage.is_some() || drive.file() == "none" => {
                disk.iso = file
            }
            (_, Medium::Host, _)
                if drive
                    .file()
                    .parse()
                    .is_ok_and(|path: DevicePath| path.as_str() == drive.file()) =>
            {
                disk.device = file;
            }
            _ => {
                let why = "a manifest cannot name what it holds";
                return self.leave_out(&group.path(key), WarningCode::ValueLeftOut, why);
            }
        }
        if group == Group::Disks {
            self.message.disks.insert(key.to_owned(), disk);
        }
        self.copy(group, key);
    }
}
