//! The installer's storages and Ceph, as Proxmox's source has them.

use crate::{Lab, text};

const SEED: &str = "/dev/pve/vm-200-cloudinit";

#[test]
fn a_thin_volume_has_no_device_until_it_is_activated_and_then_keeps_it() {
    for activation in ["qm start 200", "qm showcmd 200"] {
        let lab = Lab::stock();
        let export = "pvesm export local-lvm:vm-200-cloudinit raw+size -";
        assert_eq!(lab.ok("pvesm path local-lvm:vm-200-cloudinit").trim(), SEED);
        assert!(!lab.node.path(SEED).exists());
        lab.fails(export, "blockdev --getsize64");

        lab.ok(activation);
        lab.ok("qm stop 200");
        let stream = lab.run(export).stdout;
        assert_eq!(stream[..8], (4u64 << 20).to_le_bytes());
        assert!(stream[8..] == std::fs::read(lab.node.path(SEED)).unwrap());
        assert!(text(&stream).contains("instance-id: "));
    }
}

#[test]
fn a_ceph_volume_is_exported_without_a_device() {
    let lab = Lab::stock();
    lab.node
        .append(
            "/etc/pve/storage.cfg",
            "rbd: ceph\n\tpool vms\n\tcontent images\n",
        )
        .unwrap();
    lab.ok("qm create 201 --ide2 ceph:cloudinit");
    assert!(
        lab.ok("pvesm path ceph:vm-201-cloudinit")
            .starts_with("rbd:vms/vm-201-cloudinit:")
    );
    let stream = lab
        .run("pvesm export ceph:vm-201-cloudinit raw+size -")
        .stdout;
    assert!(stream.len() == 8 + (4 << 20) && stream[8..].iter().all(|byte| *byte == 0));
    lab.ok("qm cloudinit update 201");
    assert!(
        lab.ok("pvesm export ceph:vm-201-cloudinit raw+size -")
            .contains("hostname: VM201")
    );
}

#[test]
fn the_installers_storages_refuse_what_they_cannot_hold() {
    let lab = Lab::stock();
    lab.fails("qm set 200 --scsi1 local:1", "does not support vm images");
    lab.fails(
        "qm clone 200 201 --storage local",
        "does not support vm images",
    );
    lab.fails("pct set 100 --mp0 local:1,mp=/m", "content type 'rootdir'");
    lab.fails(
        "qm set 200 --scsi1 local-lvm:1,format=qcow2",
        "unsupported format 'qcow2'",
    );
    lab.fails(
        "qm clone 200 201 --full 0",
        "Linked clone feature is not supported for 'local-lvm:vm-200-disk-0' (scsi0)",
    );
    assert!(
        lab.ok("qm clone 200 201 --format qcow2")
            .contains("using 'raw' instead")
    );
    lab.ok("qm template 201");
    lab.ok("qm clone 201 202");
    assert!(
        lab.config(202)
            .contains("scsi0: local-lvm:vm-202-disk-0,size=64M\n")
    );
    lab.ok("qm start 202");

    // A seed is allocated on any storage, and only the start objects.
    lab.ok("qm create 203 --ide2 local:cloudinit");
    lab.fails(
        "qm start 203",
        "storage 'local' does not support content-type 'images'",
    );
}

#[test]
fn a_mounted_container_shows_its_files_and_is_locked_even_if_the_mount_failed() {
    let lab = Lab::stock();
    let (group, before) = ("/var/lib/lxc/100/rootfs/etc/group", lab.config(100));
    assert_eq!(
        lab.ok("pct mount 100"),
        "mounted CT 100 in '/var/lib/lxc/100/rootfs'\n"
    );
    assert!(lab.node.read(group).unwrap().contains("render:x:104:"));
    lab.fails("pct set 100 --cores 3", "CT is locked (mounted)");
    lab.ok("pct unmount 100");
    assert!(!lab.node.path(group).exists() && lab.config(100) == before);

    lab.ok("pct set 100 --mp0 /srv/absent,mp=/m");
    lab.fails("pct mount 100", "directory '/srv/absent' does not exist");
    assert!(lab.config(100).contains("lock: mounted\n"));
    lab.ok("pct unmount 100");
    lab.ok("pct set 100 --delete mp0");
    lab.ok("pct start 100");
    assert!(
        lab.ok("pct exec 100 -- cat /etc/group")
            .contains("render:x:104:")
    );
}
