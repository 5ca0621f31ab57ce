//! Snippets on every node.

use pvehatch_tests::Sandbox;

use crate::cluster;

const VOLUME: &str = "local:snippets/user.yaml";

fn holders(sb: &Sandbox) -> [bool; 3] {
    [0, 1, 2].map(|index| sb.node(index).exists("/var/lib/vz/snippets/user.yaml"))
}

#[test]
fn a_vm_whose_snippet_is_on_all_nodes_starts_after_a_move_and_keeps_every_copy() {
    let sb = cluster();
    let manifest = r##"
snippets: {user.yaml: {content: "#cloud-config\n{}\n", storage: local, all_nodes: true}}
vms: {200: {cloud_init: {user_data: user.yaml}}}"##;
    sb.apply(manifest).ok();
    sb.move_guest(200, 2);
    sb.node(2).tool(["qm", "start", "200"]).ok();
    sb.apply(manifest).ok().prints("No changes");
    sb.cli(["snippet", "remove", VOLUME, "--all-nodes"])
        .fails("in use by VM 200");
    assert_eq!(holders(&sb), [true; 3]);
}

#[test]
fn put_and_remove_reach_all_nodes_or_none() {
    let sb = cluster();
    sb.add_shared_storage("wide", "snippets");
    sb.grant(["--add-storage", "wide"]);
    sb.file("user.yaml", "a");
    let put = |storage| {
        sb.cli([
            "snippet",
            "put",
            "user.yaml",
            "--all-nodes",
            "--storage",
            storage,
        ])
    };
    sb.stop_node(2);
    put("local").fails("pve3");
    assert_eq!(holders(&sb), [false; 3]);
    sb.start_node(2);
    assert_eq!(put("local").ok().stdout.trim(), VOLUME);
    sb.cli(["snippet", "remove", VOLUME, "--all-nodes", "--dry-run"])
        .ok();
    assert_eq!(holders(&sb), [true; 3]);
    sb.cli(["snippet", "remove", VOLUME, "--all-nodes"]).ok();
    assert_eq!(holders(&sb), [false; 3]);

    assert_eq!(put("wide").ok().stderr.matches("unchanged").count(), 2);
    sb.cli([
        "snippet",
        "remove",
        "wide:snippets/user.yaml",
        "--all-nodes",
    ])
    .ok()
    .prints("1 changed");
}
