//! The stand-ins in a cluster.

use std::os::unix::fs::PermissionsExt;

use pvehatch_tests::{Node, Run, Sandbox};

#[track_caller]
fn tool(node: &Node, line: &str) -> Run {
    node.tool(line.split(' '))
}

fn ha_status(sb: &Sandbox, id: &str) -> String {
    let status: serde_json::Value =
        serde_json::from_str(&sb.read("/etc/pve/ha/manager_status")).unwrap();
    let own = &status["service_status"][id];
    format!(
        "{} on {}",
        own["state"].as_str().unwrap(),
        own["node"].as_str().unwrap()
    )
}

#[test]
fn quorum_is_the_write_bit_of_local() {
    let sb = Sandbox::builder().nodes(3).lay_out();
    let quorate = || {
        [0, 1, 2].map(|index| {
            let local = sb
                .node(index)
                .path("/etc/pve/local")
                .symlink_metadata()
                .unwrap();
            local.permissions().mode() & 0o200 != 0
        })
    };
    sb.set_quorum(false);
    assert_eq!(quorate(), [false; 3]);
    sb.set_quorum(true);
    sb.set_corosync(0, false);
    assert_eq!(quorate(), [false, true, true]);
    assert!(!sb.read("/etc/pve/.members").contains("cluster"));
    tool(&sb, "qm start 200").exits(255).warns("no quorum");
    sb.set_corosync(0, true);
    tool(&sb, "qm start 200").ok();
}

#[test]
fn ha_moves_a_guest_whose_start_fails_and_then_gives_up() {
    let sb = Sandbox::builder().stock().nodes(3).lay_out();
    sb.write("/etc/pve/ha/resources.cfg", "ct: 100\n\tstate stopped\n");
    tool(&sb, "pct set 100 --dev0 /dev/kvm").ok();
    sb.remove("/dev/kvm");
    tool(&sb, "pct start 100")
        .ok()
        .prints("Requesting HA start");
    assert_eq!(ha_status(&sb, "ct:100"), "started on pve2");
    tool(sb.node(1), "pct exec 100 -- cat /etc/group")
        .ok()
        .prints("render");

    tool(sb.node(1), "pct shutdown 100").ok();
    assert_eq!(ha_status(&sb, "ct:100"), "stopped on pve2");
    sb.node(1).remove("/dev/kvm");
    tool(sb.node(1), "pct start 100").ok();
    assert_eq!(ha_status(&sb, "ct:100"), "error on pve1");
    tool(&sb, "pct start 100")
        .exits(255)
        .prints("in error state");
}

#[test]
fn a_vm_is_cloned_onto_another_node_only_from_and_to_shared_storage() {
    let sb = Sandbox::builder().stock().nodes(2).lay_out();
    sb.add_shared_storage("nas", "images");
    let refused = |line, cause| _ = tool(&sb, line).exits(255).warns(cause);
    refused(
        "qm clone 200 202 --target pve2 --storage nas",
        "VM uses local storage",
    );
    tool(&sb, "qm clone 200 201 --storage nas").ok();
    refused(
        "qm clone 201 202 --target pve9",
        "no such cluster node 'pve9'",
    );
    refused(
        "qm clone 201 202 --target pve2 --storage local-lvm",
        "non-shared storage",
    );
    tool(&sb, "qm clone 201 202 --target pve2").ok();
    assert!(!sb.exists("/etc/pve/qemu-server/202.conf"));
    tool(sb.node(1), "qm start 202").ok();
}
