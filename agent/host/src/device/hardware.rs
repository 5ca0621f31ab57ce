//! USB devices and PCI functions, as sysfs describes them.

use std::fs;
use std::path::Path;

use pvehatch_model::device::{Bus, Hardware};

use super::names_in;
use crate::Host;

impl Host {
    pub fn pci_functions(&self) -> Vec<Hardware> {
        let bus = self.path("/sys/bus/pci/devices");
        let names = names_in(&bus).into_iter();
        names
            .filter_map(|name| hardware_at(&bus.join(name)))
            .collect()
    }

    /// The text of the PCI id database, which Proxmox installs; empty without it.
    pub fn pci_names(&self) -> String {
        let text = self.read_text("/usr/share/misc/pci.ids");
        text.ok().flatten().unwrap_or_default()
    }
}

/// The nearest at or above a folder of sysfs.
pub(super) fn hardware_above(host: &Host, folder: &str) -> Option<Hardware> {
    let folder = host.path(folder).canonicalize().ok()?;
    let mut within = folder
        .ancestors()
        .take_while(|it| !it.ends_with("sys/devices"));
    within.find_map(hardware_at)
}

fn hardware_at(folder: &Path) -> Option<Hardware> {
    let link = |name: &str| {
        let target = fs::read_link(folder.join(name)).ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    };
    // A USB device chooses its own texts.
    let text = |name: &str| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        let printable = text.chars().filter(|c| matches!(c, ' '..='~'));
        Some(printable.take(100).collect::<String>().trim().to_owned())
    };
    let (bus, vendor, product) = match link("subsystem")?.as_str() {
        "pci" => (Bus::Pci, text("vendor")?, text("device")?),
        "usb" => (Bus::Usb, text("idVendor")?, text("idProduct")?),
        _ => return None,
    };
    Some(Hardware {
        bus,
        is_disk_input_or_nic: bus == Bus::Usb && is_disk_input_or_nic(folder),
        address: folder.file_name()?.to_str()?.to_owned(),
        id: format!("{vendor}:{product}").replace("0x", ""),
        vendor: text("manufacturer"),
        product: text("product"),
        driver: link("driver"),
        iommu_group: link("iommu_group").and_then(|group| group.parse().ok()),
    })
}

fn is_disk_input_or_nic(device: &Path) -> bool {
    let is_one = |folder: &Path, prefix: &str| {
        let code =
            |name| fs::read_to_string(folder.join(format!("{prefix}{name}"))).unwrap_or_default();
        // HID, mass storage, CDC's Ethernet, EEM, NCM and MBIM, and RNDIS.
        matches!(
            (
                code("Class").trim(),
                code("SubClass").trim(),
                code("Protocol").trim()
            ),
            ("03" | "08", ..)
                | ("02", "06" | "0c" | "0d" | "0e", _)
                | ("02", "02", "ff")
                | ("e0", "01", "03")
                | ("ef", "04", _)
        )
    };
    // With a class of its maker's, only what the driver has made of it tells.
    let has_driver = |folder: &Path| {
        names_in(folder)
            .iter()
            .any(|it| it == "net" || it == "input" || it.starts_with("host"))
    };
    let interfaces = names_in(device)
        .into_iter()
        .filter(|name| name.contains(':'));
    is_one(device, "bDevice")
        || interfaces
            .map(|it| device.join(it))
            .any(|it| is_one(&it, "bInterface") || has_driver(&it))
}
