//! Starts that fail, as the sources of Proxmox and LXC have them.

use crate::{Lab, text};

/// Each config's extra lines must stop the start, with the cause on stdout or on stderr.
#[track_caller]
fn assert_none_starts(lab: &Lab, tool: &str, vmid: u32, cases: &[(&str, &str)]) {
    let (path, sound) = (lab.node.config_path(vmid).unwrap(), lab.config(vmid));
    for (lines, cause) in cases {
        lab.node.write(&path, format!("{sound}{lines}\n")).unwrap();
        let output = lab.run(&format!("{tool} start {vmid}"));
        let said = format!("{}stderr: {}", text(&output.stdout), text(&output.stderr));
        assert!(
            output.status.code() == Some(255) && said.contains(cause),
            "{lines}: {said}"
        );
        assert!(!lab.node.is_running(vmid));
        let tasks = lab.node.read("/var/log/pve/tasks/index").unwrap();
        assert!(!tasks.ends_with(" OK\n"), "{tasks}");
    }
    lab.node.write(&path, sound).unwrap();
}

#[test]
fn a_container_does_not_start_with_a_config_that_lxc_cannot_set_up() {
    let lab = Lab::with_guests();
    lab.node.link("/srv/link", "/srv/media").unwrap();
    lab.node
        .write_script("/var/lib/vz/snippets/no.sh", "#!/bin/sh\nexit 3\n")
        .unwrap();
    #[rustfmt::skip]
    assert_none_starts(&lab, "pct", 100, &[
        ("dev0: /dev/dri", "stderr: /dev/dri is not a device"),
        ("dev0: /dev/kvm\ndev1: /dev/kvm", "status 17\nlxc_init"),
        ("dev0: /dev/kvm\nlxc.mount.entry: /dev/kvm dev/kvm none bind,create=file", "autodev hooks"),
        ("dev0: /dev/kvm\nlxc.mount.entry: /dev/no dev/kvm none bind,optional,create=file", "dev/kvm\"\nrun_buffer"),
        ("mp0: /srv/absent,mp=/m", "status 2\nlxc_init"),
        ("mp0: /srv/link,mp=/m", "status 20\nlxc_init"),
        ("mp0: /srv/media,mp=/m,ro=1\nmp1: /srv,mp=/m/new", "status 2\nlxc_init"),
        ("mp0: /srv/media,mp=/m,quota=1", "stderr: Quotas are not supported"),
        ("mp0: local:100/vm-100-disk-7.raw,mp=/m", "disk-7.raw' does not exist"),
        ("net1: name=eth1,bridge=vmbr9", "stderr: bridge 'vmbr9' does not exist"),
        ("hookscript: local:snippets/no.sh", "stderr: hookscript error for 100 on pre-start"),
        ("lock: backup", "stderr: CT is locked (backup)"),
        ("lxc.mount.entry: /srv/absent m none bind,create=dir", "No such file or directory - Failed to mount"),
        ("lxc.mount.entry: /dev/kvm dev/kvm none bind", "No such file or directory - Failed to mount"),
        ("lxc.mount.entry: /dev/kvm dev/kvm none bind,create=dir", "Not a directory"),
        ("lxc.mount.entry: /dev/dri dev/dri none bind,create=file", "Not a directory"),
        ("mp0: /srv/media,mp=/m\nlxc.mount.entry: /srv m/new none bind,create=dir", "Permission denied - Failed to create"),
        ("lxc.idmap: u 0 100000 65536", "cgfsng_chown"),
        ("lxc.idmap: u 0 100000", "lxc.idmap: failed to parse idmap"),
        ("lxc.idmap: u 0 100000 9\nlxc.idmap: g 0 100000 9\nlxc.idmap: g 9 100008 1", "write to gid_map failed"),
    ]);
    lab.node.write("/etc/subgid", "").unwrap();
    assert_none_starts(
        &lab,
        "pct",
        100,
        &[("", "gid range [0-65536) -> [100000-165536) not allowed")],
    );
}

#[test]
fn a_file_system_beneath_a_source_is_shown_only_by_a_recursive_bind() {
    let lab = Lab::with_guests();
    lab.node.add_mount("/srv/pool/child").unwrap();
    lab.node.write("/srv/pool/child/FILE", "").unwrap();
    let lines = "mp0: /srv/pool,mp=/slot\nlxc.mount.entry: /srv/pool raw none rbind,create=dir\n\
                 lxc.mount.entry: /srv/absent gone none bind,optional,create=dir\n";
    lab.node.append("/etc/pve/lxc/100.conf", lines).unwrap();
    lab.ok("pct start 100");
    assert_eq!(lab.ok("pct exec 100 -- ls /slot/child"), "");
    assert_eq!(lab.ok("pct exec 100 -- ls /raw/child"), "FILE\n");
    let sockets = lab.node.read("/proc/net/unix").unwrap();
    assert!(sockets.ends_with(" @/var/lib/lxc/100/command\n"));
}

#[test]
fn a_vm_does_not_start_with_a_device_that_it_cannot_have() {
    let lab = Lab::with_guests();
    lab.node
        .write("/var/lib/vz/template/iso/a.iso", [0; 512])
        .unwrap();
    #[rustfmt::skip]
    assert_none_starts(&lab, "qm", 200, &[
        ("ide0: local:iso/a.iso", "stderr: ide0: explicit media parameter is required"),
        ("scsi1: /dev/sdz", "stderr: stat for '/dev/sdz' failed"),
        ("hostpci0: 7f:00", "stderr: no PCI device found for '7f:00'"),
        ("hostpci0: 00:02.0,pcie=1", "stderr: q35 machine model is not enabled"),
        ("hostpci0: 00:02.0,legacy-igd=1", "requires VGA mode to be 'none'"),
        ("hostpci0: 00:02.0,legacy-igd=1\nvga: none\nmachine: q35", "not compatible with q35"),
        ("hostpci0: 00:02.0,romfile=igd.rom", "\"\nstderr: start failed: QEMU exited with code 1"),
        ("args: -fw_cfg name=opt/a,file=/absent", "can't load /absent\nstderr: start failed"),
        ("rng0: /dev/hwrng", "stderr: cannot create VirtIO RNG device"),
        ("amd-sev: std", "stderr: Your CPU does not support AMD SEV"),
    ]);

    lab.ok("qm create 201 --hostpci0 00:02,legacy-igd=1 --vga none --start 1");
    assert_none_starts(
        &lab,
        "qm",
        200,
        &[("hostpci0: 00:02.0", "already in use by VMID '201'")],
    );
    lab.ok("qm stop 201");
    lab.node.remove_iommu().unwrap();
    assert_none_starts(&lab, "qm", 201, &[("", "IOMMU not present")]);
}
