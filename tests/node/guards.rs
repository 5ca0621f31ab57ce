//! The suite's own promises to a node's owner. These always run in the sandbox.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::node::{HOST_ID, Node};
use crate::shell::{Shell, parse_ids};

const STATE: &str = r#"cd "$ROOT"; cat etc/subuid etc/subgid
    find srv var/lib/vz/snippets var/lib/vz/import/* var/lib/sandbox/pools etc/pve/nodes -type f 2>/dev/null | sort"#;

#[test]
fn a_real_node_needs_a_range_of_ids() {
    for text in [
        None,
        Some("9000"),
        Some("9009-9000"),
        Some("9000-9001"),
        Some("1-999"),
        Some("a-b"),
    ] {
        assert!(
            parse_ids(text).unwrap_err().contains("PVEHATCH_TEST_IDS"),
            "{text:?}"
        );
    }
    assert_eq!(parse_ids(Some("9000-9002")), Ok(9000..=9002));
}

#[test]
fn a_range_with_a_guest_in_it_is_refused_and_nothing_changes() {
    let mut shell = Shell::sandbox();
    let before = shell.run(STATE).stdout;
    for (ids, taken) in [
        (100..=109, "guest 100 exists"),
        (190..=200, "guest 200 exists"),
    ] {
        shell.ids = ids;
        assert!(Node::claim(&shell).err().unwrap().contains(taken));
    }
    assert_eq!(shell.run(STATE).stdout, before);
}

#[test]
fn a_second_run_on_the_same_ids_is_refused_and_leaves_the_first_alone() {
    let shell = Shell::sandbox();
    let first = Node::claim(&shell).unwrap();
    assert!(Node::claim(&shell).err().unwrap().contains("another run"));
    first.sh("pvehatch status");
}

#[test]
fn a_test_that_fails_leaves_nothing_behind() {
    let shell = Shell::sandbox();
    let before = shell.run(STATE).stdout;
    let failure = catch_unwind(AssertUnwindSafe(|| {
        let node = Node::claim(&shell).unwrap();
        let (name, id) = (
            &node.name,
            node.create_container(&shell.storages("rootdir")[0]),
        );
        node.settle(
            "apply",
            &format!("containers: {{ {id}: {{ idmap: {{ uids: [{HOST_ID}] }} }} }}"),
        );
        node.sh(&format!(
            "pct start {id}; qm create {vm} --scsi0 local-lvm:1 --lock backup
             echo text >{name}; pvehatch snippet put {name} --storage local
             chmod +x $ROOT/var/lib/vz/snippets/{name}",
            vm = id + 1
        ));
        crate::vms::store_image(&node).unwrap();
        panic!("on purpose");
    }));
    assert_eq!(failure.unwrap_err().downcast_ref(), Some(&"on purpose"));
    assert_eq!(shell.run(STATE).stdout, before);
    shell
        .run("pvehatchd client show test-node-9000")
        .prints("revoked");
}
