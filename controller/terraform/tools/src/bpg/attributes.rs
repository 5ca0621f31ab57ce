//! Which of Proxmox's config keys each attribute of a guest's resource stands for.
//!
//! Whether a token may set that key is for the key table to say.

use pvehatch_proto::v1::GuestKind;
use pvehatch_pve::qemu::Entry;
use serde_json::Value;

use super::{UNKNOWN, blocks, is_set};
use crate::token::{self, Refusal};

pub(crate) struct Attribute {
    kind: GuestKind,
    /// `NAME` or `BLOCK.NAME`.
    path: &'static str,
    /// Separated by spaces. `netN` stands for each slot of that family.
    keys: &'static str,
    text: Text,
}

/// How an attribute's value is written in the config, as far as that decides who may write it.
#[derive(Clone, Copy)]
enum Text {
    Whole,
    Property(&'static str),
    /// The names of a block's attributes, each with its property.
    Properties(&'static [(&'static str, &'static str)]),
    From(fn(&Value) -> String),
}

pub(crate) fn attributes(kind: GuestKind) -> impl Iterator<Item = Attribute> {
    let rows = match kind {
        GuestKind::Container => CONTAINER,
        _ => VM,
    };
    rows.iter().map(move |&(path, keys, text)| Attribute {
        kind,
        path,
        keys,
        text,
    })
}

impl Attribute {
    /// The block that it is in, if any, and its own name.
    pub fn place(&self) -> (Option<&'static str>, &'static str) {
        match self.path.split_once('.') {
            Some((block, name)) => (Some(block), name),
            None => (None, self.path),
        }
    }

    /// The top-level attribute or block that it is part of.
    pub fn top(&self) -> &'static str {
        let (block, name) = self.place();
        block.unwrap_or(name)
    }

    /// The entry for `ignore_changes` with which bpg leaves it alone.
    pub fn ignore(&self) -> String {
        self.path.replace('.', "[0].")
    }

    /// Its config key, or the first slot of its family.
    pub fn key(&self) -> String {
        let first = self.keys.split(' ').next();
        first.unwrap_or_default().replace('N', "0")
    }

    /// Its property, where it is only one part of its key's value.
    pub fn property(&self) -> Option<&'static str> {
        match self.text {
            Text::Property(name) => Some(name),
            _ => None,
        }
    }

    /// Whether bpg reads this line of a config into it.
    pub fn reads(&self, key: &str, value: &str) -> bool {
        let family = format!("{}N", key.trim_end_matches(|c: char| c.is_ascii_digit()));
        let has = |property| Entry::parse(key, value).get(property).is_some();
        self.keys.split(' ').any(|it| it == key || it == family) && self.property().is_none_or(has)
    }

    /// Its values in a resource: one for each block, or the plain one.
    pub fn values<'a>(&self, resource: &'a Value) -> Vec<&'a Value> {
        let (block, name) = self.place();
        let parents = block.map_or(vec![resource], |block| blocks(resource, block).collect());
        let of_parent = |parent: &'a Value| match blocks(parent, name).any(Value::is_object) {
            true => blocks(parent, name).collect(),
            false => Vec::from_iter(parent.get(name)),
        };
        parents.into_iter().flat_map(of_parent).collect()
    }

    /// Why a token cannot give it this value.
    pub fn refusal(&self, value: &Value) -> Option<Refusal> {
        if !is_set(value) || value == 0 {
            return None;
        }
        let text = match self.text {
            Text::Whole => text(value),
            Text::Property(name) => format!("{name}={}", text(value)),
            Text::Properties(names) => {
                let set = names.iter().filter(|(name, _)| is_set(&value[name]));
                let pair = |(name, property): &(_, _)| format!("{property}={}", text(&value[name]));
                set.map(pair).collect::<Vec<_>>().join(",")
            }
            Text::From(write) => write(value),
        };
        token::refusal(self.kind, &self.key(), &text)
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) if text != UNKNOWN => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(";"),
        _ => String::new(),
    }
}

/// Where bpg takes either a storage's volume or a path of the node: the path, or else nothing.
pub(super) fn host_path(value: &Value) -> String {
    Some(text(value))
        .filter(|text| text.starts_with('/'))
        .unwrap_or_default()
}

fn mount(block: &Value) -> String {
    host_path(&block["volume"])
}

fn disk(block: &Value) -> String {
    host_path(&block["path_in_datastore"]) + &host_path(&block["file"])
}

/// Without a file, bpg asks for the node's own drive.
fn cdrom(block: &Value) -> String {
    match is_set(&block["file_id"]) && block["file_id"] != "cdrom" {
        true => host_path(&block["file_id"]),
        false => "cdrom".into(),
    }
}

fn serial(block: &Value) -> String {
    text(&block["device"])
}

use Text::{From, Properties, Property, Whole};

#[rustfmt::skip]
const CONTAINER: &[(&str, &str, Text)] = &[
    ("console",               "console cmode tty",      Whole),
    ("cpu",                   "cores arch cpulimit cpuunits", Whole),
    ("description",           "description",            Whole),
    ("device_passthrough",    "devN",                   Properties(&[("path", "path")])),
    ("disk",                  "rootfs",                 Whole),
    ("environment_variables", "env",                    Whole),
    ("features.fuse",         "features",               Property("fuse")),
    ("features.keyctl",       "features",               Property("keyctl")),
    ("features.mknod",        "features",               Property("mknod")),
    ("features.mount",        "features",               Property("mount")),
    ("features.nesting",      "features",               Property("nesting")),
    ("hook_script_file_id",   "hookscript",             Whole),
    ("idmap",                 "lxc.idmap",              Whole),
    ("initialization",        "hostname entrypoint nameserver searchdomain", Whole),
    ("memory",                "memory swap",            Whole),
    ("mount_point",           "mpN",                    From(mount)),
    ("network_interface",     "netN",                   Whole),
    ("operating_system",      "ostype",                 Whole),
    ("protection",            "protection",             Whole),
    ("start_on_boot",         "onboot",                 Whole),
    ("startup",               "startup",                Whole),
    ("tags",                  "tags",                   Whole),
    ("template",              "template",               Whole),
];

#[rustfmt::skip]
const VM: &[(&str, &str, Text)] = &[
    ("acpi",                        "acpi",          Whole),
    ("agent",                       "agent",         Whole),
    ("amd_sev",                     "amd-sev",       Whole),
    ("audio_device",                "audioN",        Whole),
    ("bios",                        "bios",          Whole),
    ("boot_order",                  "boot",          Whole),
    ("cdrom",                       "ide3",          From(cdrom)),
    ("cpu.affinity",                "affinity",      Whole),
    ("cpu.architecture",            "arch",          Whole),
    ("cpu.cores",                   "cores",         Whole),
    ("cpu.flags",                   "cpu",           Property("flags")),
    ("cpu.hotplugged",              "vcpus",         Whole),
    ("cpu.limit",                   "cpulimit",      Whole),
    ("cpu.numa",                    "numa",          Whole),
    ("cpu.sockets",                 "sockets",       Whole),
    ("cpu.type",                    "cpu",           Property("cputype")),
    ("cpu.units",                   "cpuunits",      Whole),
    ("description",                 "description",   Whole),
    ("disk",                        "scsiN ideN sataN virtioN", From(disk)),
    ("efi_disk",                    "efidiskN",      Whole),
    ("hook_script_file_id",         "hookscript",    Whole),
    ("hostpci",                     "hostpciN",
        Properties(&[("id", "host"), ("mapping", "mapping"), ("rom_file", "romfile")])),
    ("hotplug",                     "hotplug",       Whole),
    ("initialization.dns",          "nameserver searchdomain", Whole),
    ("initialization.ip_config",    "ipconfigN",     Whole),
    ("initialization.upgrade",      "ciupgrade",     Whole),
    ("initialization.user_account", "ciuser cipassword sshkeys", Whole),
    ("keyboard_layout",             "keyboard",      Whole),
    ("kvm_arguments",               "args",          Whole),
    ("machine",                     "machine",       Whole),
    ("memory.dedicated",            "memory",        Whole),
    ("memory.floating",             "balloon",       Whole),
    ("memory.hugepages",            "hugepages",     Whole),
    ("memory.keep_hugepages",       "keephugepages", Whole),
    ("memory.shared",               "ivshmem",       Whole),
    ("name",                        "name",          Whole),
    ("network_device",              "netN",          Whole),
    ("on_boot",                     "onboot",        Whole),
    ("operating_system",            "ostype",        Whole),
    ("protection",                  "protection",    Whole),
    ("rng",                         "rngN",          Properties(&[("source", "source")])),
    ("scsi_hardware",               "scsihw",        Whole),
    ("serial_device",               "serialN",       From(serial)),
    ("smbios",                      "smbios1",       Whole),
    ("startup",                     "startup",       Whole),
    ("tablet_device",               "tablet",        Whole),
    ("tags",                        "tags",          Whole),
    ("template",                    "template",      Whole),
    ("tpm_state",                   "tpmstateN",     Whole),
    ("usb",                         "usbN",          Properties(&[("host", "host"), ("mapping", "mapping")])),
    ("vga",                         "vga",           Whole),
    ("virtiofs",                    "virtiofsN",     Properties(&[("mapping", "dirid")])),
    ("watchdog",                    "watchdog",      Whole),
];

#[cfg(test)]
mod tests {
    use pvehatch_pve::keys;

    use super::*;

    #[test]
    fn the_key_table_knows_every_key() {
        use pvehatch_pve::GuestKind::{Container, Vm};
        for (kind, rows) in [(Container, CONTAINER), (Vm, VM)] {
            for key in rows.iter().flat_map(|(_, keys, _)| keys.split(' ')) {
                assert!(keys::find(kind, &key.replace('N', "0")).is_some(), "{key}");
            }
        }
    }
}
