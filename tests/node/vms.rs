//! Disks on each kind of storage, as QEMU's own tool reads them back.

use pvehatch_tests::require;

use crate::node::{Node, on_each_storage};

/// Stores `disk.raw`, whose boot sector halts, and returns its volume id.
pub fn store_image(node: &Node) -> Option<String> {
    let storage = node.storage_for("import")?;
    if !require(
        node.run("command -v qemu-img").code == 0,
        "qemu-img is not installed",
    ) {
        return None;
    }
    let mut disk = vec![0; 4 << 20];
    disk[..3].copy_from_slice(&[0xf4, 0xeb, 0xfd]);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    disk[3 << 20..].fill(0xa5);
    node.write("disk.raw", disk);
    let name = &node.name;
    node.sh(&format!(
        "gzip -k disk.raw; pvehatch image put disk.raw.gz --name {name}.raw --storage {storage}"
    ));
    Some(format!("{storage}:import/{name}.raw"))
}

/// A manifest that makes the first VM of the range from `image`.
pub fn new_vm(node: &Node, image: &str, storage: &str, settings: &str) -> String {
    format!(
        "vms:\n  {}: {{ create: {{ preset: cloud }}, name: first, memory: 128, cores: 1, \
         disks: {{ scsi0: {{ image: '{image}', storage: {storage}, size: 64M }} }}, {settings} }}\n",
        node.id
    )
}

/// In software emulation, because a node for tests is often a VM itself.
pub fn start(node: &Node, id: u32) {
    node.sh(&format!(
        "qm set {id} --kvm 0 --cpu qemu64; pvehatch guest start {id}"
    ));
    node.run(&format!("qm status {id}")).prints("running");
}

/// Copies the volume on the first line of a running VM's config that matches, to `copy.raw`.
pub fn copy_volume(node: &Node, id: u32, pattern: &str) {
    node.sh(&format!(
        r#"volume=$(qm config {id} | grep -m1 '{pattern}' | cut -d' ' -f2 | cut -d, -f1)
           qemu-img convert --force-share -O raw "$ROOT$(pvesm path "$volume")" copy.raw"#
    ));
}

#[track_caller]
fn assert_starts_with_the_image(node: &Node, id: u32) {
    start(node, id);
    copy_volume(node, id, "^scsi0:");
    assert_eq!(
        node.sh("cmp -n 4M disk.raw copy.raw; stat -c %s copy.raw"),
        (64 << 20).to_string()
    );
}

#[test]
fn an_image_becomes_a_vms_disk_once_and_is_grown() {
    on_each_storage("images", |node, storage| {
        let Some(image) = store_image(node) else {
            return;
        };
        node.settle("apply", &new_vm(node, &image, &storage.id, ""));
        assert_starts_with_the_image(node, node.id);
        let exported = node.sh(&format!("pvehatch export {}", node.id));
        let before = node.sh(&format!("qm config {}", node.id));
        node.settle("apply", &exported);
        assert_eq!(node.sh(&format!("qm config {}", node.id)), before);
    });
}

#[test]
fn a_templates_clones_have_its_content_unless_the_plan_refuses_a_linked_one() {
    on_each_storage("images", |node, storage| {
        let Some(image) = store_image(node) else {
            return;
        };
        let template = node.id;
        node.settle(
            "apply",
            &new_vm(node, &image, &storage.id, "template: true"),
        );
        for (id, full) in [(template + 1, true), (template + 2, false)] {
            let clone = format!(
                "vms: {{ {id}: {{ create: {{ clone: {template}, full: {full} }}, name: clone }} }}"
            );
            // Thick LVM has no linked clones.
            if !full && storage.kind == "lvm" {
                node.manifest("plan", &clone).fails("full");
                continue;
            }
            node.settle("apply", &clone);
            assert_starts_with_the_image(node, id);
        }
    });
}
