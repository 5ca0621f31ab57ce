use super::ignition::{self, Args, Invalid, Os};
use super::*;
use crate::fields::*;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@host";

fn setting(key: &str, name: &str) -> Setting {
    let groups = Group::of_key(key).into_iter();
    let mut groups = groups.chain([Group::Top, Group::CloudInit]);
    groups.find_map(|g| Setting::find(g, key, name)).unwrap()
}

fn is_met(key: &str, stored: Option<&str>, name: &str, wanted: &str) -> bool {
    let setting = setting(key, name);
    setting.is_met(stored, &setting.check(wanted).unwrap())
}

#[test]
fn other_spellings_and_defaults_are_no_drift() {
    for (key, stored, name, wanted) in [
        ("hostpci0", "00:02.0", "host", "0000:00:02.0"),
        ("hostpci0", "host=0000:7f:01,pcie=1", "host", "7F:01"),
        ("hostpci0", "00:02.0", "rombar", "true"),
        ("hostpci0", "00:02.0,pcie=on", "pcie", "true"),
        ("usb0", "host=0x1A86:0x55D4", "host", "1a86:55d4"),
        (
            "net0",
            "virtio=BC:24:11:AA:0B:00",
            "mac",
            "bc-24-11-aa-0b-00",
        ),
        ("net0", "e1000=BC:24:11:AA:0B:00", "model", "e1000"),
        ("net0", "virtio,rate=12.50", "rate", "12.5"),
        ("scsi0", "local:1/a.raw", "backup", "true"),
        ("scsi0", "local:1/a.raw", "discard", "false"),
        ("memory", "current=2048", "memory", "2048"),
        ("agent", "enabled=1,type=isa", "agent", "true"),
        ("machine", "pc-q35-9.2+pve1,viommu=intel", "machine", "q35"),
        ("affinity", "0-3,8", "affinity", "8,3,0-2"),
        ("tags", "b;a", "tags", "A\nb"),
        (
            "nameserver",
            "2001:db8::53",
            "nameservers",
            "2001:DB8:0::53",
        ),
    ] {
        assert!(is_met(key, Some(stored), name, wanted), "{stored} {wanted}");
    }
    assert!(is_met("cores", None, "cores", "1"));
}

#[test]
fn another_value_is_drift() {
    assert!(!is_met("hostpci0", Some("00:02.0"), "host", "00:02"));
    assert!(!is_met("hostpci0", Some("00:02.0"), "rombar", "false"));
    assert!(!is_met("machine", Some("q35"), "machine", "pc-q35-9.2"));
    assert!(!is_met("machine", Some("pc-q35-9.2"), "machine", "pc"));
    assert!(!is_met("cores", None, "cores", "2"));
}

#[test]
fn writing_a_field_keeps_the_rest_of_its_key() {
    let write = |key, stored, name, value| setting(key, name).write(stored, value);
    let nic = Some("virtio=BC:24:11:AA:0B:00,bridge=vmbr0,trunks=1;2");
    assert_eq!(
        write("net0", nic, "model", Some("e1000")).unwrap(),
        "e1000=BC:24:11:AA:0B:00,bridge=vmbr0,trunks=1;2"
    );
    assert_eq!(
        write("hostpci0", Some("00:02.0,pcie=1"), "mapping", Some("gpu")).unwrap(),
        "pcie=1,mapping=gpu"
    );
    assert_eq!(
        write("cpu", None, "cpu_flags", Some("+aes")).unwrap(),
        "kvm64,flags=+aes"
    );
    assert_eq!(write("cpu", Some("host"), "cpu", None), None);
}

#[test]
fn no_field_lets_an_option_be_smuggled_in() {
    let slots = "scsi0 efidisk0 tpmstate0 net0 hostpci0 usb0 serial0 virtiofs0 audio0 watchdog";
    let slots = slots.split(' ').chain(["ipconfig0"]);
    let settings = slots.flat_map(|slot| Setting::all(Group::of_key(slot).unwrap(), slot));
    let others = [Group::Top, Group::CloudInit].map(|group| Setting::all(group, ""));
    let valid = [
        "1", "ab", "q35", "scsi0", "+aes", "01:00.0", "1-2", "/dev/a", "local:a", "dhcp", "::1",
    ];
    for setting in settings.chain(others.into_iter().flatten()) {
        if matches!(setting.key(), "description" | "cipassword" | "args") {
            continue;
        }
        for value in valid {
            for tail in [",file=/etc/shadow", "\nargs: -S", " --args=x"] {
                let checked = setting.check(&format!("{value}{tail}"));
                assert!(checked.is_err(), "{:?} {checked:?}", setting.path());
            }
        }
        assert!(setting.check("--delete").is_err(), "{:?}", setting.path());
    }
    assert!(setting("args", "args").check("-S\nlock: x").is_err());
    assert!(setting("hostpci0", "romfile").check("../../etc/a").is_err());
}

#[test]
fn ssh_keys_are_checked_and_survive_encoding() {
    let keys = setting("sshkeys", "ssh_keys");
    let saved = format!("\u{feff}# mine\r\n{KEY} \r\n\r\n");
    assert_eq!(keys.check(&saved).unwrap(), KEY);
    assert!(keys.is_met(keys.write(None, Some(KEY)).as_deref(), KEY));
    assert!(keys.check(&KEY[..60]).unwrap_err().contains("key 1"));
    let private = keys.check("-----BEGIN OPENSSH PRIVATE KEY-----\nsecret");
    assert!(private.is_err_and(|error| error.contains(".pub") && !error.contains("secret")));
}

#[test]
fn drives_are_told_apart() {
    for (text, medium) in [
        ("volume=local:100/vm-100-disk-0.raw", Medium::Volume),
        ("zfs:vm-100-cloudinit,media=cdrom", Medium::CloudInit),
        ("local:100/vm-100-cloudinit.qcow2", Medium::CloudInit),
        ("local:iso/a.iso,media=cdrom", Medium::Iso),
        ("none,media=cdrom", Medium::Iso),
        ("cdrom,media=cdrom", Medium::Host),
        ("/dev/disk/by-id/ata-a,size=1T", Medium::Host),
    ] {
        assert_eq!(Drive::parse("ide2", text).medium(), medium, "{text}");
    }
}

#[test]
fn a_creation_mark_fits_only_its_id_origin_and_name() {
    let [vmid, other] = ["150", "151"].map(|id| id.parse().unwrap());
    let origin = Origin::Preset("cloud");
    let made = CreationMark::new([7; 9], vmid, origin, Some("web"));
    // Existing VMs bear marks, so the format must never change.
    assert_eq!(made.uuid(), "07070707-0707-8707-87c4-26c756ef31f6");
    assert_eq!(CreationMark::from_name(&made.name()).as_ref(), Some(&made));
    let mark = CreationMark::from_uuid(&made.uuid()).unwrap();
    assert!(mark.is_from(vmid, origin) && mark.was_named(Some("web")));
    assert!(!mark.is_from(other, origin));
    assert!(!mark.is_from(vmid, Origin::Clone(other)));
    assert!(!mark.was_named(Some("db")));
}

#[test]
fn an_import_mark_tells_images_apart_by_content_and_else_by_name() {
    let mark = |slot: &str, name: &str, content| {
        let volume = format!("local:import/{name}.raw").parse().unwrap();
        ImportMark::new(slot.parse().unwrap(), &volume, content)
    };
    let serial = mark("scsi0", "a", Some("1")).to_string();
    assert_eq!(serial, "ph000f351ded356a192b");
    assert_ne!(serial, mark("sata0", "a", Some("1")).to_string());
    let stored = ImportMark::from_serial(&serial).unwrap();
    assert!(stored.is_same_image(&mark("scsi0", "b", Some("1"))));
    assert!(stored.is_same_image(&mark("scsi0", "a", None)));
    assert!(!stored.is_same_image(&mark("scsi0", "a", Some("2"))));
    assert!(!stored.is_same_image(&mark("scsi0", "b", None)));
}

#[test]
fn what_is_no_ignition_config_is_named() {
    let check = |text| ignition::validate(text, Os::CoreOs).map(drop);
    assert_eq!(
        check("\u{feff}{\"ignition\":{\"version\":\"3.4.0\"}}"),
        Ok(())
    );
    assert_eq!(check("variant: fcos\nversion: 1.5.0"), Err(Invalid::Butane));
    assert_eq!(check(r#"{"variant":"fcos"}"#), Err(Invalid::Butane));
    assert_eq!(check("#cloud-config\n"), Err(Invalid::CloudConfig));
    assert_eq!(check("{\n,"), Err(Invalid::Syntax { line: 2, column: 1 }));
    assert_eq!(check("{}"), Err(Invalid::NoVersion));
    let old = r#"{"ignition":{"version":"2.3.0"}}"#;
    assert_eq!(check(old), Err(Invalid::OldVersion));
    assert_eq!(ignition::validate(old, Os::Flatcar), Ok(old));
    let large = " ".repeat(ignition::MAX_BYTES + 1);
    assert_eq!(check(&large), Err(Invalid::TooLarge(large.len())));
}

#[test]
fn only_a_stored_config_is_taken_out_of_args() {
    let name = ignition::file_name("150".parse().unwrap(), &"a".repeat(64));
    let ours = ignition::fw_cfg(Os::Flatcar, &name);
    let args = Args::parse(Some(&format!("-smbios 'a  b' {ours} -S")));
    assert_eq!(args.rest.as_deref(), Some("-smbios 'a  b' -S"));
    assert_eq!(args.ignition, Some(ours.clone()));
    assert_eq!(Args::parse(args.line().as_deref()), args);

    let foreign = Args::parse(Some(&ours.replace("/v1/", "/v1/../")));
    assert_eq!(foreign.ignition, None);
    assert_eq!(foreign.rest_has_ignition(), Ok(true));
}
