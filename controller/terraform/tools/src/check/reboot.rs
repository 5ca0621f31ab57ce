//! The updates after which bpg reboots a VM, as its `vmUpdate` decides.

use pvehatch_proto::v1::GuestDescription;
use serde_json::Value;

use super::plan::{Action, Resource, differs};
use super::{Code, Finding, drift, guest_name};
use crate::bpg::{self, blocks};

const ALWAYS: [&str; 23] = [
    "acpi",
    "agent",
    "amd_sev",
    "audio_device",
    "bios",
    "boot_order",
    "efi_disk",
    "hostpci",
    "initialization",
    "keyboard_layout",
    "kvm_arguments",
    "machine",
    "numa",
    "operating_system",
    "rng",
    "scsi_hardware",
    "serial_device",
    "tablet_device",
    "tpm_state",
    "usb",
    "vga",
    "virtiofs",
    "watchdog",
];

pub(super) fn reboot(resource: &Resource, guest: Option<&GuestDescription>) -> Option<Finding> {
    let (before, after) = (&resource.before, &resource.after);
    let running = guest.map_or(before["started"] == true, |guest| guest.running);
    let stays_up = after["started"] != false && after["template"] != true;
    if resource.kind != bpg::VM || resource.action != Action::Update || !running || !stays_up {
        return None;
    }
    if after["reboot_after_update"] == false {
        return None;
    }
    let changes = |name: &str| resource.changes(&format!("/{name}"));
    let mut causes: Vec<&str> = ALWAYS.into_iter().filter(|name| changes(name)).collect();
    if changes("cpu") && !(hotplugs(after, "cpu") && only(resource, "cpu", &["hotplugged"])) {
        causes.push("cpu");
    }
    if changes("memory") && !(hotplugs(after, "memory") && memory_only_grows(resource)) {
        causes.push("memory");
    }
    if blocks(after, "disk").any(|disk| disk_needs_reboot(resource, disk)) {
        causes.push("disk");
    }
    if causes.is_empty() {
        return None;
    }
    let (vm, names) = (guest_name(resource), causes.join(" and "));
    let message = format!("{vm} is running and will be rebooted, because {names} changes");
    let mut finding = Finding::new(Code::VmReboot, resource, message);
    let kept = drift::kept(resource);
    if !kept.is_empty() {
        finding = drift::explain(finding, &kept);
    }
    if kept.is_empty() || causes != ["initialization"] {
        finding = finding.fix("to choose the moment yourself, set reboot_after_update = false");
    }
    Some(finding)
}

fn hotplugs(vm: &Value, what: &str) -> bool {
    match vm["hotplug"].as_str() {
        None | Some("" | "1") => ["disk", "network", "usb"].contains(&what),
        Some(list) => list.split(',').any(|entry| entry.trim() == what),
    }
}

/// Whether nothing in a block changes but the attributes named.
fn only(resource: &Resource, block: &str, names: &[&str]) -> bool {
    let sides = [&resource.before, &resource.after].map(|side| side[block][0].as_object());
    let mut keys = sides.into_iter().flatten().flat_map(|block| block.keys());
    keys.all(|key| names.contains(&key.as_str()) || !resource.changes(&format!("/{block}/0/{key}")))
}

fn memory_only_grows(resource: &Resource) -> bool {
    let sizes = ["dedicated", "floating", "shared"];
    let size = |vm: &Value, name: &str| vm["memory"][0][name].as_u64().unwrap_or(0);
    let grows = |name: &&str| size(&resource.after, name) >= size(&resource.before, name);
    only(resource, "memory", &sizes) && sizes.iter().all(grows)
}

fn disk_needs_reboot(resource: &Resource, disk: &Value) -> bool {
    let mut old = blocks(&resource.before, "disk");
    old.find(|old| old["interface"] == disk["interface"])
        .is_some_and(|old| {
            let changes = |name: &str| differs(&old[name], &disk[name]);
            ["aio", "queues", "datastore_id"].into_iter().any(changes)
                || changes("size") && !hotplugs(&resource.after, "disk")
        })
}
