//! An export names what it leaves out, and a restore from it makes nothing else.

use pvehatch_tests::Sandbox;

use crate::*;

#[test]
fn what_a_manifest_cannot_hold_is_named_and_a_restore_puts_nothing_in_its_place() {
    let sb = Sandbox::start();
    let new = sb.config(200);
    let lines = "ide0: local:iso/loader.iso,size=4M\nsata0: local:iso/loader.iso,media=disk,size=4M\n\
        ide1: /dev/sr0,media=cdrom\nnet1: e1000=BC:24:11:00:02:01\nhotplug: 0\nvga: qxl,memory=32\n\
        net2: virtio=BC:24:11:00:02:02,bridge=vmbr0,trunks=5\nscsi3: local:200/vm-200-disk-9.raw";
    sb.set_config(
        200,
        format!(
            "{lines}\n{}",
            new.replace("order=scsi0", "order=sata0;scsi0")
        ),
    );
    let mut export = sb.cli(["export", "200"]).ok();
    for what in [
        "disks.ide0 is",
        "disks.sata0 is",
        "disks.ide1 is",
        "disks.scsi3 is",
        "nics.net1 is",
        "boot_order is",
        "hotplug of VM 200 is",
        "the option memory in vga of VM 200 is",
        "the option trunks in net2 of VM 200 is",
    ] {
        export = export.warns(&format!("{what} left out"));
    }
    assert_settled(&sb, &export.stdout);

    sb.set_config(200, new);
    sb.apply(&export.stdout).ok();
    assert_has(&sb, 200, "net2", "BC:24:11:00:02:02");
    for slot in ["ide0", "sata0", "ide1", "scsi3", "net1"] {
        assert_eq!(setting(&sb, 200, slot), None);
    }
}

#[test]
fn a_restore_attaches_another_vms_disk_and_keeps_the_old_firmware_formats() {
    let sb = Sandbox::start();
    let new = sb.config(200);
    sb.add_vm(300, "name: other\n");
    sb.add_volume("local:300/vm-300-disk-0.raw", 8 << 20);
    prepend(
        &sb,
        200,
        "scsi1: local:300/vm-300-disk-0.raw,size=8M\nefidisk0: local:200/vm-200-disk-7.raw,size=128K",
    );
    let export = sb.cli(["export", "200"]).ok();
    assert_settled(&sb, &export.stdout);
    sb.set_config(200, new);
    sb.apply(&export.stdout).ok();
    assert_has(&sb, 200, "scsi1", "local:300/vm-300-disk-0.raw");
    assert_has(&sb, 200, "efidisk0", "efitype=2m");
}

#[test]
fn a_stopped_vms_pending_changes_are_named() {
    let sb = Sandbox::start();
    assert_eq!(sb.cli(["export", "200"]).ok().stderr, "");
    sb.set_config(200, format!("{}\n[PENDING]\nbios: ovmf\n", sb.config(200)));
    sb.cli(["export", "200"])
        .ok()
        .prints("ovmf")
        .warns("pending changes");
}
