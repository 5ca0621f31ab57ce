//! The options that passthrough VMs and NAS appliances use.

use pvehatch_tests::Sandbox;

use crate::*;

const BY_ID: &str = "/dev/disk/by-id/ata-EXAMPLE_1";

fn sandbox() -> Sandbox {
    let grant = format!(
        "--feature ivshmem,keephugepages,startup --pci 0000:00:02.0 --device /dev/sdb --device {BY_ID}"
    );
    let sb = Sandbox::builder().grant(grant.split(' ')).start();
    sb.add_device("/dev/sdb", "block", 8, 16);
    sb.link(BY_ID, "/dev/sdb");
    sb
}

#[test]
fn they_are_set_and_come_back_from_an_export() {
    let sb = sandbox();
    let new = sb.config(200);
    let settings = format!(
        "cpu: host, cpu_hidden: true, cpu_hv_vendor_id: example, vga: none, ivshmem: 32,
         keep_hugepages: true, startup_order: 1, startup_delay: 60,
         disks: {{ scsi1: {{ device: {BY_ID}, serial: EX0001, wwn: 0x5000C500A1B2C3D4 }} }},
         pci: {{ hostpci0: {{ host: '00:02.0', legacy_igd: true, device_id: 0x0412, vendor_id: 8086 }} }}"
    );
    sb.apply(vm(200, &settings)).ok();
    let export = sb.cli(["export", "200"]).ok();
    assert_eq!(export.stderr, "");
    sb.set_config(200, new);
    sb.apply(&export.stdout).ok();
    assert_settled(&sb, &vm(200, &settings));
    for (key, part) in [
        ("cpu", "hidden=1,hv-vendor-id=example"),
        ("ivshmem", "size=32"),
        ("keephugepages", "1"),
        ("startup", "1,up=60"),
        ("scsi1", "serial=EX0001"),
        ("scsi1", "wwn=0x5000c500a1b2c3d4"),
        ("hostpci0", "legacy-igd=1,vendor-id=0x8086,device-id=0x0412"),
    ] {
        assert_has(&sb, 200, key, part);
    }
    sb.tool(["qm", "start", "200"]).ok();
}

#[test]
fn bad_values_are_refused() {
    let sb = sandbox();
    for (settings, cause) in [
        ("disks: { scsi0: { serial: 'a%2Cb' } }", "serial number"),
        (
            "disks: { scsi0: { serial: a12345678901234567890 } }",
            "at most 20",
        ),
        (
            "disks: { virtio0: { size: 8M, wwn: 0x5000c500a1b2c3d4 } }",
            "has no wwn",
        ),
        (
            "disks: { scsi1: { image: 'local:import/a.raw', serial: A } }",
            "no serial with an image",
        ),
        (
            "pci: { hostpci0: { host: '00:02.0', device_id: 0x12 } }",
            "4 hex digits",
        ),
        (
            "pci: { hostpci0: { host: '00:02.0', legacy_igd: true } }",
            "vga: none",
        ),
        ("ivshmem: 48", "power of two"),
    ] {
        assert_refused(&sb, &vm(200, settings), cause);
    }
}

#[test]
fn shared_memory_needs_its_feature_and_is_the_owners_if_it_has_a_name() {
    let sb = Sandbox::start();
    assert_refused(&sb, &vm(200, "ivshmem: 64"), "--add-feature ivshmem");
    sb.grant(["--add-feature", "ivshmem"]);
    sb.apply(vm(200, "ivshmem: 32")).ok();
    sb.set_config(200, sb.config(200).replace("size=32", "size=32,name=5000"));
    assert_refused(&sb, &vm(200, "ivshmem: 64"), "ivshmem");
}

#[test]
fn a_disk_by_its_kernel_name_draws_a_warning_with_its_stable_one() {
    let sb = sandbox();
    let disk = |path| vm(200, &format!("disks: {{ scsi1: {{ device: {path} }} }}"));
    assert_eq!(warnings(&sb, &disk(BY_ID)), [""; 0]);
    sb.cli_stdin(["plan", "-f", "-", "--json"], disk("/dev/sdb"))
        .ok()
        .prints(BY_ID);
}

#[test]
fn a_running_disks_new_serial_asks_for_a_restart() {
    let sb = sandbox();
    let manifest = vm(200, "disks: { scsi0: { serial: EX0001 } }");
    assert_eq!(warnings(&sb, &manifest), [""; 0]);
    sb.set_running(200, true);
    sb.grant(["--power"]);
    sb.cli_stdin(["apply", "-f", "-", "--restart"], manifest)
        .ok();
    assert_eq!(
        calls(&sb),
        ["qm set 200", "qm shutdown 200", "qm start 200"]
    );
}
