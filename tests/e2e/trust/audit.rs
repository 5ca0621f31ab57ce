//! `pvehatch log`.

use std::path::Path;

use pvehatch_tests::{CLIENT, Sandbox, wait_until};
use serde_json::Value;

fn records(sb: &Sandbox, identity: &Path, flags: &[&str]) -> Vec<Value> {
    let log = sb
        .cli_as(identity, ["log", "--json"].iter().chain(flags))
        .ok()
        .json();
    log["records"].as_array().unwrap().clone()
}

#[test]
fn a_client_reads_what_anyone_did_to_its_guests_and_nothing_of_the_others() {
    let sb = Sandbox::start();
    let reader = sb.enrol("reader", ["--guests", "100", "--read-only"]);
    sb.apply("{containers: {100: {devices: {dev0: {path: /dev/net/tun}}}}, vms: {200: {cores: 3}}, snippets: {a.yaml: {storage: local, content: a}}}").ok();
    sb.apply("containers: {100: {mounts: {mp0: {source: /opt/theirs, target: /a}}}}")
        .exits(1);

    let seen = records(&sb, &reader, &["--client", CLIENT]);
    let results = Vec::from_iter(seen.iter().map(|it| it["result"].as_str().unwrap()));
    assert_eq!(results, ["started", "changed", "refused"]);
    assert!(
        seen.iter()
            .all(|it| it["vmid"] == 100 && it["peer"].is_null() && it["message"].is_null())
    );
    let text = sb
        .cli_as(&reader, ["log"])
        .ok()
        .prints("container 100: dev0: /dev/net/tun")
        .stdout;
    for hidden in [
        "started",
        "cores",
        "a.yaml",
        "/opt/theirs",
        "client sandbox",
    ] {
        assert!(!text.contains(hidden), "{text}");
    }
    sb.cli_as(&reader, ["log", "--guest", "200"])
        .fails("may not use guest 200");
    sb.cli(["log"]).ok().prints("/opt/theirs").prints("a.yaml");
}

#[test]
fn secrets_are_masked() {
    let sb = Sandbox::builder().grant(["--exec"]).start();
    sb.set_running(100, true);
    sb.apply("vms: {200: {cloud_init: {password: hunter2}}}")
        .ok();
    sb.cli(["exec", "100", "--", "echo", "hunter2"]);
    let log = sb
        .cli(["log", "--json"])
        .ok()
        .prints("cipassword")
        .prints("echo (arguments masked)")
        .stdout;
    assert!(!log.contains("hunter2") && !log.contains("$5$"), "{log}");
}

#[test]
fn every_nodes_records_come_in_order_and_a_node_that_is_down_is_named() {
    let sb = Sandbox::builder().nodes(2).start();
    let set = |cores| sb.apply(format!("vms: {{200: {{cores: {cores}}}}}")).ok();
    set(3);
    sb.move_guest(200, 1);
    set(4);
    let since = jiff::Timestamp::now().to_string();
    sb.move_guest(200, 0);
    set(5);
    let changes = |flags: &[&str]| {
        let all = records(&sb, &sb.identity(), &[&["--guest", "200"], flags].concat());
        let ended = all.iter().filter(|it| it["result"] == "changed");
        Vec::from_iter(ended.map(|it| format!("{} {}", it["node"], it["after"]).replace('"', "")))
    };
    assert_eq!(changes(&["--since", "1h"]), ["pve1 3", "pve2 4", "pve1 5"]);
    assert_eq!(changes(&["--since", &since]), ["pve1 5"]);
    assert_eq!(changes(&["--limit", "3"]), ["pve2 4", "pve1 5"]);
    sb.cli(["log", "--limit", "1"]).ok().warns("older records");
    sb.stop_node(1);
    sb.cli(["log"]).fails("pve2").prints("cores: 4 → 5");
}

#[test]
fn each_edit_of_a_grant_is_recorded_once_with_how_it_was_made() {
    let sb = Sandbox::builder().nodes(2).start();
    let path = format!("/etc/pve/priv/pvehatch/grants/{CLIENT}.toml");
    let by_hand = |line: &str| sb.write(&path, format!("{}{line} = true\n", sb.read(&path)));
    by_hand("unlock");
    wait_until("an agent sees it unasked", || {
        (0..2).any(|it| sb.node(it).agent_log().contains("unlock: (none) → true"))
    });
    by_hand("exec");
    sb.grant(["--power"]);
    let edits = records(&sb, &sb.identity(), &["--client", "(owner)"]);
    let edits = edits.iter().filter(|it| it["call"] != "client add");
    let edits = Vec::from_iter(edits.map(|it| [&it["key"], &it["call"]]));
    assert_eq!(
        edits,
        [
            ["unlock", "edit by hand"],
            ["exec", "edit by hand"],
            ["power", "client edit"]
        ]
    );
}
