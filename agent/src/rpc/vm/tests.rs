use pvehatch_model::error::Reason;
use pvehatch_plan::fields::GuestMessage;
use pvehatch_proto::v1::{Vm, VmCloudInit, VmDisk, VmNic};
use pvehatch_pve::fields::Setting;

use super::*;

fn refusal(vm: Vm) -> Error {
    check(vm).map(drop).unwrap_err()
}

fn with_disk(slot: &str, disk: VmDisk) -> Vm {
    Vm {
        disks: [(slot.to_owned(), disk)].into(),
        ..Vm::default()
    }
}

fn deleting(entry: &str) -> Vm {
    Vm {
        delete: vec![entry.to_owned()],
        ..Vm::default()
    }
}

#[test]
fn every_plain_field_of_the_api_has_a_place_in_the_config_and_can_be_deleted() {
    let slots = "scsi0 efidisk0 tpmstate0 net0 hostpci0 usb0 serial0 virtiofs0 audio0 watchdog";
    let slots = slots.split(' ').chain(["ipconfig0"]);
    let parts = slots.map(|key| (Group::of_key(key).unwrap(), key));
    for (group, key) in parts.chain([(Group::Top, ""), (Group::CloudInit, "")]) {
        let mut vm = Vm::default();
        let fields = vm.part(group, key).fields();
        let names: Vec<&str> = fields.iter().map(|(name, _)| *name).collect();
        let mut settings: Vec<Setting> = Setting::all(group, key).collect();
        assert_eq!(names.len(), settings.len(), "{group:?}");
        settings.retain(|setting| names.contains(&setting.name()));
        assert_eq!(names.len(), settings.len(), "{group:?}");
        for setting in settings {
            let path = setting.path().join(".");
            assert!(check(deleting(&path)).is_ok(), "{path}");
        }
    }
}

#[test]
fn an_error_leads_to_its_field() {
    let nic = VmNic {
        bridge: Some("vmbr0,trunks=1-4094".into()),
        ..VmNic::default()
    };
    let error = refusal(Vm {
        nics: [("net0".to_owned(), nic)].into(),
        ..Vm::default()
    });
    assert_eq!(error.wire().field, ["nics", "net0", "bridge"]);
    assert!(error.message().starts_with("nics.net0.bridge: "), "{error}");
}

#[test]
fn a_disk_that_cannot_be_is_refused() {
    let text = |text: &str| Some(text.to_owned());
    let blank = VmDisk::default;
    for (slot, disk, cause) in [
        ("net0", blank(), "another kind"),
        ("unused0", blank(), "another kind"),
        ("scsi31", blank(), "higher than"),
        (
            "sata0",
            VmDisk {
                iothread: Some(true),
                ..blank()
            },
            "has no iothread",
        ),
        (
            "scsi0",
            VmDisk {
                size: Some(32),
                ..blank()
            },
            "32 bytes",
        ),
        (
            "scsi0",
            VmDisk {
                volume: text("local:32"),
                ..blank()
            },
            "names no volume",
        ),
        (
            "scsi0",
            VmDisk {
                device: text("/etc/shadow"),
                ..blank()
            },
            "beneath /dev",
        ),
        (
            "scsi0",
            VmDisk {
                image: text("a"),
                iso: text("none"),
                ..blank()
            },
            "only one of",
        ),
    ] {
        let error = refusal(with_disk(slot, disk));
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn delete_takes_nothing_that_destroys_or_is_unknown_or_is_also_set() {
    assert_eq!(refusal(deleting("unused0")).reason(), Reason::Forbidden);
    for entry in [
        "lock",
        "vmstate",
        "scsi0,unused0",
        "nics.scsi0",
        "net0.x",
        "",
        "disks",
    ] {
        assert!(
            refusal(deleting(entry)).message().contains("is nothing"),
            "{entry}"
        );
    }
    let both = Vm {
        cores: Some(2),
        ..deleting("cores")
    };
    assert!(check(both).unwrap().removals.is_empty());
    let both = Vm {
        nics: [("net0".to_owned(), VmNic::default())].into(),
        ..deleting("net0")
    };
    assert!(refusal(both).message().contains("both set and"));
}

#[test]
fn another_vms_ignition_config_cannot_be_named() {
    let name = ignition::file_name("151".parse().unwrap(), &"a".repeat(64));
    let by_args = Vm {
        args: Some(ignition::fw_cfg(Os::CoreOs, &name)),
        ..Vm::default()
    };
    let by_snippet = Vm {
        cloud_init: Some(VmCloudInit {
            vendor_data: Some(format!("local:snippets/{name}")),
            ..VmCloudInit::default()
        }),
        ..Vm::default()
    };
    for vm in [by_args, by_snippet] {
        assert!(refusal(vm).message().contains("only through `ignition`"));
    }
}
