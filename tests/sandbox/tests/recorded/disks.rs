//! The real `qemu-img` judges the disks that the stand-ins write without it.

use std::os::unix::fs::FileExt;

use crate::{Lab, has_qemu_img};

/// A node with `source.raw`: 600 MiB, with data at odd places on both sides of a table's end.
fn lab() -> Lab {
    let lab = Lab::with_guests();
    let file = std::fs::File::create(lab.node.path("source.raw")).unwrap();
    file.set_len(600 << 20).unwrap();
    let data: Vec<u8> = (0..200_000u32)
        .map(|index| (index * 7 % 251) as u8)
        .collect();
    for offset in [0, 1_000_003, (512 << 20) - 77_777, (600 << 20) - 200_000] {
        file.write_all_at(&data, offset).unwrap();
    }
    lab
}

#[test]
fn an_import_is_identical_to_its_source_in_every_format() {
    if !has_qemu_img() {
        return;
    }
    let lab = lab();
    let sources = [
        "raw",
        "qcow2",
        "qcow2 -c",
        "qcow2 -c -o compression_type=zstd",
        "qcow2 -o compat=0.10,cluster_size=4096",
        "vmdk",
        "vmdk -o subformat=streamOptimized",
    ];
    let mut disk = 0;
    for source in sources {
        let name = format!("import/source.{}", source.split(' ').next().unwrap());
        lab.qemu_img(&format!("convert -O {source} source.raw var/lib/vz/{name}"));
        for format in ["raw", "qcow2"] {
            disk += 1;
            lab.ok(&format!(
                "qm set 200 --scsi{disk} local:0,import-from=local:{name},format={format}"
            ));
            let path = format!("var/lib/vz/images/200/vm-200-disk-{disk}.{format}");
            lab.qemu_img(&format!("compare -F {format} source.raw {path}"));
            if format == "qcow2" {
                lab.qemu_img(&format!("check {path}"));
            }
        }
    }
}

#[test]
fn a_grown_disk_and_its_clones_keep_their_content() {
    if !has_qemu_img() {
        return;
    }
    let lab = lab();
    lab.ok("qm create 300 --scsi0 local:0,import-from=/source.raw,format=qcow2");
    lab.ok("qm disk resize 300 scsi0 2G");
    lab.ok("qm template 300");
    lab.ok("qm clone 300 301");
    lab.ok("qm clone 300 302 --full 1");
    for disk in [
        "300/base-300-disk-0",
        "301/vm-301-disk-0",
        "302/vm-302-disk-0",
    ] {
        let path = format!("var/lib/vz/images/{disk}.qcow2");
        assert!(
            lab.qemu_img(&format!("info {path}"))
                .contains("(2147483648 bytes)")
        );
        lab.qemu_img(&format!("check {path}"));
        lab.qemu_img(&format!("compare source.raw {path}"));
    }
}

#[test]
fn block_storage_gets_raw_volumes_with_plain_names() {
    let lab = lab();
    lab.node
        .append(
            "/etc/pve/storage.cfg",
            "zfspool: tank\n\tpool tank/data\n\tcontent images\n",
        )
        .unwrap();
    lab.fails(
        "qm set 200 --scsi1 tank:1,format=qcow2",
        "unsupported format",
    );
    lab.ok("qm set 200 --scsi1 tank:0,import-from=/source.raw,format=qcow2");
    assert!(
        lab.config(200)
            .contains("scsi1: tank:vm-200-disk-0,size=600M\n")
    );
    assert_eq!(
        lab.ok("pvesm path tank:vm-200-disk-0"),
        "/dev/zvol/tank/data/vm-200-disk-0\n"
    );
}
