//! The values that a client sends: each is refused, or stays one value of one key.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use pvehatch_pve::access::{BridgeName, TokenId};
use pvehatch_pve::config::RawLine;
use pvehatch_pve::fields::{Group, Setting};
use pvehatch_pve::lxc::{Account, DeviceSet, IdMap};
use pvehatch_pve::qemu::{CreationMark, Entry, ImportMark, PciAddress, UsbDevice};
use pvehatch_pve::version::Version;
use pvehatch_pve::{DevicePath, HostPath, NodeName, Slot, Vmid, VolumeId, props};

use crate::{Target, literal};

pub const TARGET: Target = Target {
    name: "values",
    check,
    seeds: || {
        literal(&[
            "1",
            "32G",
            "0-3,8",
            "q35",
            "scsi0\nnet0",
            "+aes\n-pcid",
            "web.example",
            "00:02.0",
            "0000:01:00",
            "046d:c52b",
            "1-2.3",
            "usb:1a6e:089a",
            "BC:24:11:AA:0B:00",
            "192.0.2.21/24",
            "2001:db8::1/64",
            "local:snippets/a.yaml",
            "/dev/dri/card0",
            "lxc.cap.drop: mknod",
            "tf@pve!ci",
            "9.2.6",
            "u:1000:1000:1",
            "-device 'a b'",
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me",
        ])
    },
};

const SLOTS: &[&str] = &[
    "scsi0",
    "efidisk0",
    "tpmstate0",
    "net0",
    "hostpci0",
    "usb0",
    "serial0",
    "virtiofs0",
    "audio0",
    "ipconfig0",
    "watchdog",
];

fn check(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else {
        return;
    };
    let slots = SLOTS
        .iter()
        .map(|slot| (Group::of_key(slot).unwrap(), *slot));
    for (group, slot) in slots.chain([(Group::Top, ""), (Group::CloudInit, "")]) {
        Setting::all(group, slot).for_each(|it| setting(&it, text));
    }
    for name in [
        name::<Account>,
        name::<BridgeName>,
        name::<DevicePath>,
        name::<DeviceSet>,
        name::<HostPath>,
        name::<NodeName>,
        name::<PciAddress>,
        name::<RawLine>,
        name::<Slot>,
        name::<TokenId>,
        name::<UsbDevice>,
        name::<Version>,
        name::<Vmid>,
        name::<VolumeId>,
    ] {
        name(text);
    }
    let _ = (props::parse_size(text), IdMap::from_mount_option(text));
    let _ = (CreationMark::from_uuid(text), CreationMark::from_name(text));
    ImportMark::from_serial(text);
}

fn setting(setting: &Setting, text: &str) {
    let Ok(value) = setting.check(text) else {
        return;
    };
    let (name, key) = (setting.name(), setting.key());
    assert_eq!(setting.check(&value).as_ref(), Ok(&value), "{name}");
    let stored = setting.write(None, Some(&value)).unwrap();
    assert!(setting.is_met(Some(&stored), &value), "{name}: {stored:?}");
    // Proxmox encodes a description, and a password is hashed.
    if !["description", "cipassword"].contains(&key) {
        assert!(!stored.contains(['\n', '\r', '\0']), "{name}: {stored:?}");
    }
    // A property is removed by its name, so no second one may have come in with its value.
    if let Some(rest) = setting.write(Some(&stored), None) {
        let added = ["cputype", "enabled"];
        let rest = Entry::parse(key, &rest);
        let is_added = |(prop, _)| added.contains(&prop);
        assert!(rest.iter().all(is_added), "{name}: {stored:?}");
    }
}

fn name<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(name) = text.parse::<T>() {
        let written = name.to_string();
        assert!(!written.contains(['\n', '\r', '\0']), "{name:?}");
        assert_eq!(written.parse().ok(), Some(name));
    }
}
