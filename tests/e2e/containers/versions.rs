//! What the node's own software keeps the agent from doing.

use pvehatch_tests::Sandbox;

use crate::Container;

#[test]
fn a_setting_that_pve_container_is_too_old_for_is_refused_with_the_version() {
    let sb = Sandbox::start();
    let add = |sb: &Sandbox| sb.manage("devices: { tun: { path: tun } }");
    let read_only = |sb: &Sandbox| sb.manage("devices: { tun: { path: tun, read_only: true } }");
    sb.set_package_version("pve-container", "5.0.6");
    sb.assert_refused(add, "needs pve-container 5.0.7, and the node has 5.0.6");
    sb.assert_refused(read_only, "needs pve-container 5.2.0");
    sb.set_package_version("pve-container", "5.0.7");
    add(&sb).ok();
    sb.assert_refused(read_only, "deny-write in dev255 needs pve-container 5.2.0");
    sb.set_package_version("pve-container", "5.2.0");
    read_only(&sb).ok();
}

#[test]
fn the_agents_unit_covers_no_device_node() {
    let unit = include_str!("../../../systemd/pvehatchd.service");
    // Each of these puts other nodes in the place of the host's, with other numbers.
    for setting in [
        "ProtectKernelLogs=",
        "PrivateDevices=",
        "InaccessiblePaths=",
    ] {
        assert!(!unit.lines().any(|it| it.starts_with(setting)), "{setting}");
    }
}
