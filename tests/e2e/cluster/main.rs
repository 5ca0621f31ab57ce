//! End-to-end tests of a three-node cluster on loopback.

mod clones;
mod holds;
mod outages;
mod routing;
mod snippets;
mod teams;
mod trust;

use pvehatch_tests::Sandbox;

/// The container that each node starts with.
const CONTAINERS: [u32; 3] = [100, 101, 102];

/// Three nodes with one container each.
fn cluster() -> Sandbox {
    let sb = Sandbox::builder().nodes(3).grant(["--power"]).start();
    for (index, vmid) in CONTAINERS.into_iter().enumerate().skip(1) {
        sb.add_container(vmid, sb.config(100).replace("100", &vmid.to_string()));
        sb.add_volume(&format!("local:{vmid}/subvol-{vmid}-disk-0.subvol"), 0);
        sb.move_guest(vmid, index);
    }
    sb
}

fn invite(sb: &Sandbox, name: &str) -> String {
    let added = sb.agent_cli(["client", "add", name, "--guests", "100-199"]);
    added.ok().stdout.trim().to_owned()
}

/// A manifest that passes TUN into each of the containers.
fn tun(vmids: &[u32]) -> String {
    let entry = |vmid| format!("  {vmid}: {{devices: {{dev0: {{path: /dev/net/tun}}}}}}\n");
    format!(
        "containers:\n{}",
        String::from_iter(vmids.iter().map(entry))
    )
}

/// How many of Proxmox's tools each node's agent has started.
fn tool_counts(sb: &Sandbox) -> [usize; 3] {
    [0, 1, 2].map(|index| sb.node(index).tool_calls().len())
}
