use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::GuestKind::{self, Container, Vm};
use pvehatch_proto::v1::Warning;
use serde_json::{Value, json};

use super::Settings;

fn removed(kind: GuestKind, old: Value, new: Value) -> Vec<String> {
    let removals = Settings::declared(kind, old).removals(&Settings::declared(kind, new));
    removals.into_iter().map(|removal| removal.delete).collect()
}

#[test]
fn undoing_a_container_names_each_thing_once() {
    let all = json!({
        "devices": {"dev0": {"path": "/dev/net/tun", "mode": "0660"}, "gpu": {"path": "gpu"}},
        "mounts": {"media": {"source": "/srv", "target": "/mnt/media", "read_only": true}},
        "features": {"keyctl": true, "mount": []},
        "idmap": {"uids": [1000]},
        "lxc": ["lxc.a: 1", "lxc.b: 2"],
        "delete": ["dev7"],
    });
    assert_eq!(
        removed(Container, all, json!({})),
        [
            "/dev/net/tun",
            "gpu",
            "/mnt/media",
            "features.keyctl",
            "idmap",
            "lxc.a: 1",
            "lxc.b: 2"
        ]
    );
}

#[test]
fn a_volume_and_its_backup_flag_are_never_removed() {
    let volume = json!({"mounts": {"mp0": {"backup": true}}});
    assert!(removed(Container, volume, json!({})).is_empty());
}

#[test]
fn a_new_path_removes_the_old_device_only_where_it_does_not_overwrite_it() {
    let device = |key: &str, path| json!({"devices": {key: {"path": path}}});
    assert!(
        removed(
            Container,
            device("dev0", "/dev/a"),
            device("dev0", "/dev/b")
        )
        .is_empty()
    );
    assert_eq!(
        removed(Container, device("x", "/dev/a"), device("x", "/dev/b")),
        ["/dev/a"]
    );
    assert!(removed(Container, device("x", "/dev/a"), device("y", "/dev/a")).is_empty());
}

#[test]
fn an_option_dropped_from_a_slot_is_removed_alone() {
    let old = json!({"nics": {"net0": {"bridge": "vmbr1", "vlan": 7}}});
    assert_eq!(
        removed(Vm, old, json!({"nics": {"net0": {}}})),
        ["net0.vlan"]
    );
}

#[test]
fn only_a_disk_that_was_brought_is_detached() {
    let old = json!({"disks": {"scsi0": {"size": "8G"}, "scsi1": {"image": "a:b", "ssd": true}}});
    assert_eq!(removed(Vm, old.clone(), json!({})), ["scsi1"]);
    let tuned = json!({"disks": {"scsi1": {"ssd": true}}});
    assert!(removed(Vm, old, tuned).is_empty());
}

#[test]
fn a_card_or_device_that_was_only_tuned_loses_only_its_options() {
    let old = json!({
        "nics": {"net0": {"vlan": 10}, "net1": {"bridge": "vmbr0", "vlan": 10}, "net2": {}},
        "pci": {"hostpci0": {"rombar": false}, "hostpci1": {"host": "01:00"}},
    });
    let gone = ["net0.vlan", "net1", "net2", "hostpci0.rombar", "hostpci1"];
    assert_eq!(removed(Vm, old, json!({})), gone);
    let [owned, tuned] = [json!({"bridge": "vmbr0"}), json!({"vlan": 10})];
    let nic = |entry| json!({"nics": {"net0": entry}});
    assert!(removed(Vm, nic(owned), nic(tuned)).is_empty());
}

#[test]
fn cloud_init_goes_key_by_key() {
    let old = json!({"template": true, "cloud_init": {
        "storage": "local", "user": "a", "ssh_keys_file": "k", "ip_configs": {"ipconfig0": {"ip": "dhcp"}},
    }});
    let new = json!({"cloud_init": {"ssh_keys": ["ssh-ed25519 A"]}});
    assert_eq!(removed(Vm, old, new), ["cloud_init.user", "ipconfig0"]);
}

#[test]
fn a_bind_mount_is_raw_and_unseen_unless_it_says_otherwise() {
    let mount =
        |raw: Value| json!({"mounts": {"mp9": {"source": "/srv", "target": "/m", "raw": raw}}});
    let default = Settings::declared(Container, mount(Value::Null));
    assert_eq!(default.keys["mounts"]["mp9"]["raw"], true);
    assert_eq!(default.bpg_warning(), None);

    let hints = Settings::declared(Container, mount(json!(false)))
        .bpg_warning()
        .unwrap()
        .hints;
    assert_eq!(hints[1], "lifecycle { ignore_changes = [mount_point] }");
    assert!(hints[2].contains("DESTROYS"));
    assert_eq!(
        Settings::exported(Container, mount(Value::Null)).keys["mounts"]["mp9"]["raw"],
        false
    );
}

#[test]
fn bpg_sees_ignition_in_args_but_not_a_vm_that_pvehatch_creates() {
    let seen = |settings| Settings::declared(Vm, settings).ignore_changes();
    assert_eq!(
        seen(json!({"ignition": {"file": "a"}, "affinity": "0-3"})),
        ["cpu[0].affinity", "kvm_arguments"]
    );
    assert!(seen(json!({"create": {}, "affinity": "0-3"})).is_empty());
}

#[test]
fn what_a_token_can_set_is_left_to_bpg() {
    let vm = json!({
        "memory": 512,
        "args": "-x",
        "disks": {"scsi0": {"size": "8G"}},
        "pci": {"hostpci0": {"host": "01:00"}, "hostpci1": {"mapping": "gpu"}},
    });
    assert_eq!(
        Value::Object(Settings::exported(Vm, vm).closed_to_tokens().keys),
        json!({"args": "-x", "pci": {"hostpci0": {"host": "01:00"}}})
    );
}

#[test]
fn after_an_import_only_a_closed_entry_counts_as_dropped() {
    let after = |kind, old, new| {
        let removals =
            Settings::exported(kind, old).removals_after_import(&Settings::declared(kind, new));
        removals
            .into_iter()
            .map(|removal| removal.delete)
            .collect::<Vec<_>>()
    };
    let vm = json!({"memory": 512, "affinity": "0", "disks": {"scsi0": {"volume": "a:b"}}});
    assert_eq!(after(Vm, vm, json!({})), ["affinity"]);

    let devices =
        json!({"devices": {"dev0": {"path": "/dev/a", "group": "1"}, "dev1": {"path": "/dev/b"}}});
    let declared = |path| json!({"devices": {"dev0": {"path": path}}});
    assert_eq!(
        after(Container, devices.clone(), declared("/dev/a")),
        ["/dev/b"]
    );
    assert!(after(Container, devices, declared("gpu")).is_empty());
}

#[test]
fn ignition_by_cloud_init_needs_the_whole_of_initialization_ignored() {
    let vm = json!({"ignition": {"delivery": "cloud_init"}, "cloud_init": {"user": "a"}});
    assert_eq!(
        Settings::declared(Vm, vm).ignore_changes(),
        ["initialization"]
    );
}

#[test]
fn a_secret_that_an_export_left_out_is_a_blank_that_is_never_removed() {
    let left_out = |field: &[&str]| Warning {
        field: field.iter().map(|name| name.to_string()).collect(),
        ..WarningCode::SecretLeftOut.warning("")
    };
    for (kind, field, blank) in [
        (Vm, &["vms", "200", "args"][..], json!({"args": ""})),
        (Vm, &["ignition"], json!({"ignition": {}})),
        (Container, &["containers", "100", "lxc"], json!({"lxc": []})),
    ] {
        let imported = Settings::empty(kind).with_blanks(&[left_out(field)]);
        assert_eq!(json!(imported.keys), blank);
        assert_eq!(imported.without_blanks(), Settings::empty(kind));
    }
}
