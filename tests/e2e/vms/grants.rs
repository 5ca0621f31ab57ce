//! The ways in which a VM could lead to root on the node, or to another's data.

use pvehatch_tests::Sandbox;
use sha2::{Digest, Sha256};

use crate::*;

#[test]
fn what_the_grant_does_not_list_is_refused_with_the_command_that_allows_it() {
    let sb = Sandbox::start();
    sb.append(
        "/etc/pve/storage.cfg",
        "zfspool: tank\n\tpool tank\n\tcontent images\n\n",
    );
    for (settings, flag) in [
        ("args: -no-reboot", "--add-args=-no-reboot"),
        ("affinity: 0-1", "--add-feature affinity"),
        ("numa: true, hugepages: any", "--add-feature hugepages"),
        ("arch: aarch64", "--add-feature arch"),
        ("nics: { net0: { bridge: vmbr1 } }", "--add-bridge vmbr1"),
        (
            "pci: { hostpci0: { host: '00:02.0' } }",
            "--add-pci 0000:00:02.0",
        ),
        ("pci: { hostpci0: { mapping: gpu } }", "--add-mapping gpu"),
        ("usb: { usb0: { host: 1-2 } }", "--add-usb 1-2"),
        (
            "virtiofs: { virtiofs0: { mapping: root } }",
            "--add-mapping root",
        ),
        (
            "serial_ports: { serial0: { device: /dev/ttyS0 } }",
            "--add-device /dev/ttyS0",
        ),
        (
            "disks: { scsi1: { storage: tank, size: 1G } }",
            "--add-storage tank",
        ),
        ("efi_disk: { storage: tank }", "--add-storage tank"),
    ] {
        assert_refused(&sb, &vm(200, settings), flag);
    }
    assert_refused(&sb, &vm(5000, "create: {}"), "--add-guests 5000");
    assert_refused(
        &sb,
        &vm(150, "create: { pool: admins }"),
        "--add-pool admins",
    );
}

#[test]
fn what_a_change_replaces_or_removes_must_be_granted_too() {
    let sb = Sandbox::builder().grant(["--args=-S"]).start();
    sb.append(
        "/etc/pve/storage.cfg",
        "zfspool: tank\n\tpool tank\n\tcontent images\n\n",
    );
    let owners = "args: -no-reboot\nhostpci0: 00:02.0\nnet1: virtio=BC:24:11:00:00:09,bridge=vmbr9\n\
        scsi1: tank:vm-200-disk-0,size=1G\nscsi2: /srv/disk.raw";
    prepend(&sb, 200, owners);
    for (settings, cause) in [
        ("args: -S", "--add-args sha256:"),
        ("delete: [args]", "--add-args sha256:"),
        ("delete: [hostpci0]", "--add-pci"),
        ("nics: { net1: { bridge: vmbr0 } }", "--add-bridge vmbr9"),
        ("delete: [scsi1]", "--add-storage tank"),
        ("disks: { scsi1: { size: 2G } }", "--add-storage tank"),
        ("template: true", "--add-storage tank"),
        ("delete: [scsi2]", "no grant can cover"),
    ] {
        assert_refused(&sb, &vm(200, settings), cause);
    }
    sb.apply(vm(200, "cores: 4")).ok();
}

#[test]
fn only_the_approved_args_and_hookscript_are_attached() {
    let script = "#!/bin/sh\nexit 0\n";
    let sha256 = hex::encode(Sha256::digest(script));
    let sb = Sandbox::builder()
        .grant(["--args=-no-reboot", "--snippet", "*.sh"])
        .start();
    assert_refused(&sb, &vm(200, "args: -no-reboot -S"), "--add-args=");
    let manifest = format!(
        "snippets: {{ hook.sh: {{ storage: local, content: {script:?} }} }}\n{}",
        vm(200, "hookscript: hook.sh")
    );
    assert_refused(&sb, &manifest, &format!("--add-hookscript {sha256}"));
    sb.grant(["--add-hookscript", &sha256]);
    sb.apply(&manifest).ok();
    assert_has(&sb, 200, "hookscript", "local:snippets/hook.sh");
    assert_settled(&sb, &manifest);
}

#[test]
fn a_disk_of_the_node_needs_its_exact_name_and_that_of_what_it_leads_to() {
    let sb = Sandbox::builder().grant(["--device", "/dev/sd*"]).start();
    sb.add_device("/dev/sda", "block", 8, 0);
    sb.link("/dev/disk/by-id/ata-root", "/dev/sda");
    let as_disk = |path: &str| vm(200, &format!("disks: {{ scsi1: {{ device: {path} }} }}"));
    assert_refused(&sb, &as_disk("/dev/sda"), "--add-device /dev/sda");
    let as_serial = vm(200, "serial_ports: { serial0: { device: /dev/sda } }");
    assert_refused(&sb, &as_serial, "--add-device /dev/sda");
    sb.grant(["--add-device", "/dev/disk/by-id/ata-root"]);
    assert_refused(
        &sb,
        &as_disk("/dev/disk/by-id/ata-root"),
        "--add-device /dev/sda",
    );
    sb.grant(["--add-device", "/dev/sda"]);
    sb.apply(as_disk("/dev/disk/by-id/ata-root")).ok();
}

#[test]
fn another_guests_disk_template_or_snippet_is_no_source() {
    let sb = Sandbox::start();
    let volume = "local:5000/vm-5000-disk-0.raw";
    sb.add_vm(5000, format!("scsi0: {volume},size=2M\n"));
    sb.write("/var/lib/vz/images/5000/vm-5000-disk-0.raw", disk(7));
    sb.write("/var/lib/vz/snippets/theirs.yaml", "#cloud-config\n");
    sb.write("/var/lib/vz/dump/vzdump-qemu-5000-x.vma", disk(7));
    let from =
        |field: &str, id: &str| vm(200, &format!("disks: {{ scsi1: {{ {field}: '{id}' }} }}"));
    for field in ["image", "volume", "iso"] {
        assert_refused(&sb, &from(field, volume), "--add-guests 5000");
    }
    let linked = "local:5000/base-5000-disk-0.raw/200/vm-200-disk-9.qcow2";
    assert_refused(&sb, &from("volume", linked), "--add-template 5000");
    for id in [
        "local:backup/vzdump-qemu-5000-x.vma",
        "local:snippets/theirs.yaml",
    ] {
        assert_refused(&sb, &from("iso", id), "no grant can allow");
    }
    assert_refused(
        &sb,
        &vm(150, "create: { clone: 5000 }"),
        "--add-template 5000",
    );
    let theirs = vm(
        200,
        "cloud_init: { user_data: 'local:snippets/theirs.yaml' }",
    );
    let narrow = sb.enrol("narrow", ["--guests", "200", "--storage", "local"]);
    sb.file("m.yaml", theirs);
    sb.cli_as(narrow, ["apply", "-f", "m.yaml"])
        .fails("--add-snippet theirs.yaml");

    sb.grant(["--add-guests", "5000"]);
    sb.apply(from("image", volume)).ok();
    assert_settled(&sb, &from("image", volume));
}

#[test]
fn an_image_that_points_at_a_file_of_the_node_is_not_imported() {
    let sb = Sandbox::start();
    let mut image = pvehatch_tests::qcow2();
    image[8..20].copy_from_slice(&[0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 11]);
    image[512..523].copy_from_slice(b"/etc/shadow");
    sb.write("/var/lib/vz/import/overlay.qcow2", image);
    let manifest = vm(
        200,
        "disks: { scsi1: { image: 'local:import/overlay.qcow2' } }",
    );
    assert_refused(&sb, &manifest, "backing file");
}

#[test]
fn no_value_smuggles_in_an_option() {
    let sb = Sandbox::start();
    for (settings, field) in [
        ("name: \"a\\nargs: -S\"", "name"),
        ("cpu: --args=-S", "cpu"),
        ("nics: { net0: { bridge: 'vmbr0,trunks=1' } }", "bridge"),
        (
            "disks: { scsi1: { storage: 'local:0,import-from=/etc/shadow', size: 1G } }",
            "storage id",
        ),
        (
            "disks: { scsi1: { image: 'local:import/a.raw,file=/dev/sda' } }",
            "volume id",
        ),
        (
            "pci: { hostpci0: { host: '00:02.0', romfile: ../../../etc/shadow } }",
            "romfile",
        ),
        ("delete: ['cores,unused0']", "is nothing"),
    ] {
        assert_refused(&sb, &vm(200, settings), field);
    }
}
