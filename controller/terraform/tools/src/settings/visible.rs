//! Which settings bpg/proxmox can see, and which it can set with a token.

use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{GuestKind, Warning};
use serde_json::Value;

use super::{Settings, entries};
use crate::bpg;

/// A JSON pointer into a VM's settings, and the attribute under which bpg reads the same.
const VM_ATTRIBUTES: [(&str, &str); 45] = [
    ("/affinity", "cpu[0].affinity"),
    ("/agent", "agent"),
    ("/arch", "cpu[0].architecture"),
    ("/args", "kvm_arguments"),
    ("/audio", "audio_device"),
    ("/balloon", "memory[0].floating"),
    ("/bios", "bios"),
    ("/boot_order", "boot_order"),
    ("/cloud_init/ip_configs", "initialization[0].ip_config"),
    ("/cloud_init/nameservers", "initialization[0].dns"),
    ("/cloud_init/password", "initialization[0].user_account"),
    ("/cloud_init/search_domains", "initialization[0].dns"),
    ("/cloud_init/ssh_keys", "initialization[0].user_account"),
    (
        "/cloud_init/ssh_keys_file",
        "initialization[0].user_account",
    ),
    ("/cloud_init/upgrade", "initialization[0].upgrade"),
    ("/cloud_init/user", "initialization[0].user_account"),
    ("/cores", "cpu[0].cores"),
    ("/cpu", "cpu[0].type"),
    ("/cpu_flags", "cpu[0].flags"),
    ("/cpu_limit", "cpu[0].limit"),
    ("/cpu_units", "cpu[0].units"),
    ("/description", "description"),
    ("/disks", "disk"),
    ("/efi_disk", "efi_disk"),
    ("/hookscript", "hook_script_file_id"),
    ("/hugepages", "memory[0].hugepages"),
    ("/machine", "machine"),
    ("/memory", "memory[0].dedicated"),
    ("/name", "name"),
    ("/nics", "network_device"),
    ("/numa", "cpu[0].numa"),
    ("/onboot", "on_boot"),
    ("/ostype", "operating_system"),
    ("/pci", "hostpci"),
    ("/scsihw", "scsi_hardware"),
    ("/serial_ports", "serial_device"),
    ("/sockets", "cpu[0].sockets"),
    ("/tags", "tags"),
    ("/template", "template"),
    ("/tpm", "tpm_state"),
    ("/usb", "usb"),
    ("/vcpus", "cpu[0].hotplugged"),
    ("/vga", "vga"),
    ("/virtiofs", "virtiofs"),
    ("/watchdog", "watchdog"),
];

pub(crate) fn lifecycle<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<String> = names.into_iter().map(|n| n.as_ref().into()).collect();
    format!("lifecycle {{ ignore_changes = [{}] }}", names.join(", "))
}

pub(super) fn ignore_changes(settings: &Settings) -> Vec<&'static str> {
    let named = |value: &Value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    };
    let any_native = |map| entries(settings.get(map)).any(|(_, entry)| entry["raw"] != true);
    let mut seen = Vec::new();
    if settings.kind == GuestKind::Container {
        seen.extend([
            ("device_passthrough", any_native("devices")),
            ("features", named(settings.get("features"))),
            ("hook_script_file_id", named(settings.get("hookscript"))),
            ("idmap", named(settings.get("idmap"))),
            ("mount_point", any_native("mounts")),
        ]);
    } else if !settings.creates() {
        let all = Value::Object(settings.keys.clone());
        seen.extend(VM_ATTRIBUTES.map(|(at, name)| (name, all.pointer(at).is_some_and(named))));
        let ignition = settings.get("ignition");
        seen.push((
            "kvm_arguments",
            named(ignition) && ignition["delivery"] != "cloud_init",
        ));
    }
    let mut names: Vec<_> = seen
        .into_iter()
        .filter_map(|(name, seen)| seen.then_some(name))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub(super) fn warning(settings: &Settings) -> Option<Warning> {
    let names = ignore_changes(settings);
    if names.is_empty() {
        return None;
    }
    let resource = match settings.kind {
        GuestKind::Container => bpg::CONTAINER,
        _ => bpg::VM,
    };
    let mut warning = WarningCode::VisibleToBpg
        .warning("bpg/proxmox can see these settings")
        .hint(format!("If a {resource} manages this guest, it needs:"))
        .hint(lifecycle(&names));
    if entries(settings.get("mounts")).any(|(_, m)| m["raw"] != true && m["source"].is_string()) {
        warning = warning.hint("Without mount_point there, its next apply DESTROYS the container.");
    }
    if names.contains(&"disk") {
        warning = warning.hint("Without disk there, its next change of any disk detaches these.");
    }
    Some(warning)
}

pub(super) fn closed_to_tokens(settings: &Settings) -> Settings {
    let is_path = |value: &Value| value.as_str().is_some_and(|text| text.starts_with('/'));
    let only = |map: &Value, keep: &dyn Fn(&str, &Value) -> bool| {
        let kept = entries(map).filter(|(key, entry)| keep(key, entry));
        let kept: Value = kept.map(|(key, entry)| (key, entry.clone())).collect();
        entries(&kept).next().is_some().then_some(kept.clone())
    };
    let closed = |(key, value): (&String, &Value)| {
        let value = match key.as_str() {
            "devices" | "idmap" | "hookscript" | "lxc" => value.clone(),
            "affinity" | "arch" | "args" | "hugepages" => value.clone(),
            "features" => only(value, &|name, _| name != "nesting")?,
            "mounts" => only(value, &|_, mount| mount["source"].is_string())?,
            "disks" | "serial_ports" => only(value, &|_, entry| is_path(&entry["device"]))?,
            "pci" | "usb" => only(value, &|_, e| e["host"].is_string() && e["host"] != "spice")?,
            _ => return None,
        };
        Some((key.clone(), value))
    };
    Settings {
        kind: settings.kind,
        keys: settings.keys.iter().filter_map(closed).collect(),
    }
}
