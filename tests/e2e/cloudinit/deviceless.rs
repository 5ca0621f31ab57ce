//! Seeds on thin LVM and RBD, which a stopped VM has no device for.

use pvehatch_sandbox::Fault;
use pvehatch_tests::{Node, Sandbox, wait_until};

use crate::*;

fn add_rbd_vm(node: &Node, vmid: u32) {
    if vmid == 201 {
        node.append(
            "/etc/pve/storage.cfg",
            "rbd: ceph\n\tcontent images\n\tpool rbd\n\n",
        );
    }
    add_booted_vm(
        node,
        vmid,
        &format!("ide2: ceph:vm-{vmid}-cloudinit,media=cdrom\n"),
    );
}

fn allow_snippets(node: &Node) {
    let storages = node.read("/etc/pve/storage.cfg");
    node.write(
        "/etc/pve/storage.cfg",
        storages.replacen("content ", "content snippets,", 1),
    );
}

#[test]
fn a_vm_on_thin_lvm_is_pinned_after_a_reboot_of_the_node() {
    let sandbox = Sandbox::builder().stock().prepare(allow_snippets).start();
    let booted = status(&sandbox, 200)["booted_id"].clone();
    assert_eq!(sandbox.tool_calls(), [["qm", "showcmd", "200"]]);
    sandbox.write(RESOLV_CONF, NEW_DNS);
    sandbox.cli(["cloudinit", "pin", "200"]).ok();
    sandbox.tool(["qm", "start", "200"]).ok();
    assert!(booted.is_string() && status(&sandbox, 200)["seed_id"] == booted);
}

#[test]
fn the_boot_command_pins_a_vm_on_thin_lvm() {
    let sandbox = Sandbox::builder().stock().prepare(allow_snippets).lay_out();
    sandbox.write(RESOLV_CONF, NEW_DNS);
    sandbox.write("/etc/pvehatch/agent.toml", "[cloudinit]\nauto_pin = true\n");
    sandbox
        .agent_cli(["cloudinit", "auto-pin"])
        .ok()
        .prints("pinned VM 200");
}

#[test]
fn a_seed_on_rbd_is_exported_once_until_its_vm_starts_and_a_failure_is_not_repeated() {
    let prepare = |node: &Node| (201..=204).for_each(|vmid| add_rbd_vm(node, vmid));
    let sandbox = Sandbox::builder().prepare(prepare).start();
    sandbox.fault(
        "pvesm export ceph:vm-204-cloudinit",
        Fault::Fail("no monitors".into()),
    );
    for _ in 0..3 {
        let vms = &sandbox.cli(["cloudinit", "check", "--json"]).ok().json()["vms"];
        assert_eq!(
            each(vms, "verdict"),
            serde_json::json!(["exposed", "exposed", "exposed", "exposed", "unknown"])
        );
    }
    assert_eq!(sandbox.tool_calls().len(), 4);

    sandbox.write(RESOLV_CONF, NEW_DNS);
    let next = status(&sandbox, 201)["next_id"].clone();
    sandbox.tool(["qm", "start", "201"]).ok();
    assert_eq!(status(&sandbox, 201)["seed_id"], next);
    let booted = status(&sandbox, 202)["booted_id"].clone();
    sandbox.cli(["cloudinit", "pin", "202"]).ok();
    sandbox.tool(["qm", "start", "202"]).ok();
    assert_eq!(status(&sandbox, 202)["seed_id"], booted);
}

#[test]
fn auto_pin_saves_a_vm_whose_seed_has_no_device() {
    let prepare = |node: &Node| {
        add_rbd_vm(node, 201);
        node.write("/etc/pvehatch/agent.toml", "[cloudinit]\nauto_pin = true\n");
        node.write(RESOLV_CONF, NEW_DNS);
    };
    let sandbox = Sandbox::builder().prepare(prepare).start();
    wait_until("it is pinned", || {
        sandbox.config(201).contains("pvehatch-hold-201")
    });
}
