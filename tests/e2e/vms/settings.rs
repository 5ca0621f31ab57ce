use pvehatch_tests::{Fault, Sandbox};

use crate::*;

const EVERYTHING: &str = "description: \"Büro, #1\\nsecond line\", tags: [Web, db], onboot: true,
    cpu: host, cpu_flags: [+aes, -pcid], sockets: 2, vcpus: 3, cpu_units: 200, cpu_limit: 1.5,
    numa: true, balloon: 1024, bios: ovmf, machine: q35, vga: virtio, agent: true,
    affinity: '3,0-2', hugepages: 2, arch: x86_64, args: -no-reboot,
    efi_disk: { pre_enrolled_keys: true }, tpm: {}, audio: { driver: none },
    watchdog: { action: reset },
    disks: { scsi0: { cache: none, discard: true, backup: false }, ide0: { iso: none },
             virtio1: { device: /dev/sdb, read_only: true } },
    nics: { net0: { vlan: 20, firewall: true }, net1: { model: e1000e, mac: 'bc:24:11:00:00:01' } },
    pci: { hostpci0: { host: '00:02.0', pcie: true, rombar: false }, hostpci1: { mapping: gpu } },
    usb: { usb0: { host: 1-2.3, usb3: true }, usb1: { host: spice } },
    serial_ports: { serial0: {}, serial1: { device: /dev/ttyUSB0 } },
    virtiofs: { virtiofs0: { mapping: media, cache: never } }";

fn allowing_everything() -> Sandbox {
    let grant = "--feature affinity --feature hugepages --feature arch --args=-no-reboot \
        --device /dev/sdb --device /dev/ttyUSB* --pci 0000:00:02.0 --usb 1-2.3 --mapping gpu \
        --mapping media";
    let sb = Sandbox::builder().grant(grant.split(' ')).start();
    sb.add_device("/dev/sdb", "block", 8, 16);
    sb.add_device("/dev/ttyUSB0", "tty", 188, 0);
    sb
}

#[test]
fn every_kind_of_setting_goes_into_one_call_and_can_be_deleted_again() {
    let sb = allowing_everything();
    let before = sb.config(200);
    sb.apply(vm(200, EVERYTHING)).ok();
    assert_eq!(calls(&sb), ["qm set 200"]);
    assert_has(
        &sb,
        200,
        "net0",
        "virtio=BC:24:11:00:02:00,bridge=vmbr0,firewall=1,tag=20",
    );
    assert_has(&sb, 200, "hostpci0", "0000:00:02.0,pcie=1,rombar=0");
    assert_has(&sb, 200, "cpu", "host,flags=+aes;-pcid");
    assert_has(&sb, 200, "affinity", "0-3");
    assert_has(&sb, 200, "virtiofs0", "media,cache=never");
    assert_settled(&sb, &vm(200, EVERYTHING));

    let delete = vm(
        200,
        "delete: [description, tags, onboot, cpu, cpu_flags, sockets, vcpus, cpu_units, cpu_limit,
         numa, balloon, bios, machine, vga, agent, affinity, hugepages, arch, args, efi_disk, tpm,
         audio, watchdog, scsi0.cache, scsi0.discard, disks.scsi0.backup, ide0, virtio1, net0.vlan,
         net0.firewall, net1, hostpci0, hostpci1, usb0, usb1, serial0, serial1, virtiofs0]",
    );
    sb.apply(&delete).ok();
    let after = sb.config(200);
    let (unused, rest): (Vec<_>, Vec<_>) =
        after.lines().partition(|line| line.starts_with("unused"));
    assert_eq!((unused.len(), rest), (2, before.lines().collect()));
    assert_settled(&sb, &delete);
}

#[test]
fn an_export_has_an_empty_plan_and_no_secrets() {
    let sb = allowing_everything();
    let secrets = format!(
        "cloud_init: {{ password: hunter2, ssh_keys: ['{KEY}'], nameservers: [192.0.2.1, '::1'] }},
         ignition: {{ content: '{{\"ignition\":{{\"version\":\"3.4.0\"}},\"x\":\"hunter2\"}}' }}"
    );
    sb.apply(vm(200, &format!("{EVERYTHING}, {secrets}"))).ok();
    prepend(&sb, 200, "ide1: cdrom,media=cdrom");
    let export = sb
        .cli(["export", "200"])
        .ok()
        .warns("password is left out")
        .warns("ide1 is left out");
    for secret in ["hunter2", "$6$", "ignition"] {
        assert!(!export.stdout.contains(secret), "{}", export.stdout);
    }
    let export = export
        .prints(KEY)
        .prints("0000:00:02.0")
        .prints("/dev/sdb")
        .warns("args is left out");
    assert_settled(&sb, &export.stdout);
}

#[test]
fn spellings_and_defaults_are_no_drift_and_need_no_grant() {
    let sb = Sandbox::start();
    prepend(&sb, 200, "hostpci0: host=00:02.0\nusb0: 0x1A86:55d4");
    let manifest = "bios: seabios, sockets: 1, agent: false, disks: { scsi0: { backup: true } },
        pci: { hostpci0: { host: '0000:00:02.0', rombar: true } }, usb: { usb0: { host: '1a86:55d4' } }";
    assert_settled(&sb, &vm(200, manifest));
}

#[test]
fn a_pci_device_must_exist_and_its_group_driver_and_users_are_reported() {
    let sb = Sandbox::builder()
        .grant(["--pci", "10de:2484", "--pci", "0000:09:00.0"])
        .start();
    sb.add_pci_device("0000:01:00.0", "10de:2484", "030000", "nouveau", 14);
    sb.add_pci_device("0000:01:00.1", "10de:228b", "040300", "snd_hda_intel", 14);
    sb.add_vm(300, "hostpci3: 01:00\n");
    sb.add_vm(5000, "hostpci0: 0000:01:00.0\n");
    let pass = |host: &str| vm(200, &format!("pci: {{ hostpci0: {{ host: '{host}' }} }}"));
    assert_refused(
        &sb,
        &pass("09:00.0"),
        "0000:09:00.0, which is not on the node",
    );
    assert_refused(&sb, &pass("01:00"), "--add-pci 0000:01:00.1");

    let plan = sb
        .cli_stdin(["plan", "-f", "-", "--json"], pass("01:00.0"))
        .ok();
    assert!(!plan.stdout.contains("5000"));
    plan.prints("has the driver nouveau, and is in IOMMU group 14")
        .prints("rest of the group: 0000:01:00.1")
        .prints("also given to VM 300")
        .prints("a VM outside the grant");
}

#[test]
fn what_would_stop_a_start_is_refused() {
    let sb = allowing_everything();
    for (settings, cause) in [
        (
            "pci: { hostpci0: { host: '00:02.0', pcie: true } }",
            "machine: q35",
        ),
        (
            "pci: { hostpci0: { rombar: false } }",
            "needs a host or a mapping",
        ),
        ("hugepages: any", "numa: true"),
        ("vcpus: 3", "more than its 2 cores"),
        ("balloon: 4096", "more than the memory"),
        ("vga: serial0", "no such port"),
        ("boot_order: [scsi5]", "scsi5, which is empty"),
        ("args: \"-smbios 'a\"", "silently drop"),
        (
            "serial_ports: { serial0: { device: /dev/ttyUSB1 } }",
            "no character device",
        ),
        (
            "cloud_init: { ip_configs: { ipconfig0: { ip: dhcp } } }",
            "delete its gateway",
        ),
        (
            "cloud_init: { user_data: nowhere.yaml }",
            "no snippet named",
        ),
    ] {
        assert_refused(&sb, &vm(200, settings), cause);
    }
}

#[test]
fn a_running_vm_is_restarted_only_when_asked_and_allowed() {
    let sb = Sandbox::start();
    sb.set_running(200, true);
    let manifest = vm(200, "cores: 4, onboot: true");
    let apply =
        |flags: &[&str]| sb.cli_stdin([&["apply", "-f", "-", "--json"], flags].concat(), &manifest);
    let report = apply(&[]).ok().json()["reports"][0].clone();
    assert_eq!(report["outcome"], "pending_restart");
    let waits = |index: usize| report["changes"][index]["needs_restart"].as_bool();
    assert_eq!((waits(0), waits(1)), (Some(true), Some(false)));
    assert_eq!(calls(&sb), ["qm set 200"]);

    assert_settled(&sb, &manifest);
    assert_eq!(warnings(&sb, &manifest), ["pending_restart"]);
    apply(&["--restart"]).exits(1);
    assert_eq!(calls(&sb), [""; 0]);
    sb.grant(["--power"]);
    assert_eq!(
        apply(&["--restart"]).ok().json()["reports"][0]["outcome"],
        "changed"
    );
    assert_has(&sb, 200, "cores", "4");
    assert!(sb.is_running(200));
}

#[test]
fn a_vm_that_does_not_start_gets_its_settings_back_and_runs_again() {
    let sb = Sandbox::builder().grant(["--power"]).start();
    sb.set_running(200, true);
    let before = sb.config(200);
    sb.fault(
        "qm start 200",
        Fault::Times(1, Box::new(Fault::Fail("kvm: no".into()))),
    );
    let apply = sb.cli_stdin(["apply", "--restart", "-f", "-"], vm(200, "cores: 7"));
    apply
        .fails("put back, and it is running again")
        .warns("kvm: no");
    assert_eq!((sb.config(200), sb.is_running(200)), (before, true));
}

#[test]
fn a_set_without_effect_and_a_locked_vm_are_errors() {
    let sb = Sandbox::start();
    sb.fault("qm set", Fault::DoNothing);
    sb.apply(vm(200, "cores: 4"))
        .fails("reading back shows cores");
    prepend(&sb, 200, "lock: backup");
    assert_refused(&sb, &vm(200, "cores: 4"), "locked (backup)");
    assert_settled(&sb, &vm(200, "cores: 2"));
}
