//! A release, its debs and the agent's unit, on real systemd, D-Bus, journald and dpkg.

mod debs;
mod life_cycle;
mod lock_file;
mod main_job;
mod release;
mod transient_units;
mod unit;
mod worker;

use pvehatch_tests::system::{Machine, Release, require_machines};
use serde_json::Value;

const GRANT: [&str; 14] = [
    "--guests",
    "100-999",
    "--storage",
    "local",
    "--snippet",
    "*",
    "--device",
    "/dev/net/tun",
    "--bind-root",
    "/srv",
    "--host-uid",
    "1000",
    "--feature",
    "keyctl",
];

/// A stand-in node on which nothing of pvehatch is installed, or `None` where none can boot.
fn bare_node(release: Release) -> Option<Machine> {
    require_machines().then(|| Machine::builder(release).node(|_| {}).boot())
}

/// A node with the agent under its unit, and an enrolled client.
fn node_with_agent(settings: &str) -> Option<Machine> {
    let node = bare_node(Release::Trixie)?;
    node.write("/etc/pvehatch/agent.toml", settings);
    node.start_agent();
    node.enrol(GRANT);
    Some(node)
}

/// The journal's records that have these fields.
fn journal(node: &Machine, fields: &str) -> Vec<Value> {
    let records = node.sh(&format!(
        "journalctl --sync; journalctl --output=json {fields}"
    ));
    records
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A property of the agent's unit.
fn agent(node: &Machine, property: &str) -> String {
    node.sh(&format!(
        "systemctl show --value --property={property} pvehatchd"
    ))
    .trim()
    .to_owned()
}
