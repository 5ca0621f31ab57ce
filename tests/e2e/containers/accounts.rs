//! Names of users and groups, for a stopped container whose root is a volume.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use pvehatch_tests::{Fault, Sandbox, find_on_path, require_tool, run, wait_until};

use crate::Container;

const ROOT: &str = "local-lvm:vm-100-disk-0";
const ADD: &str = "device add 100 /dev/dri/renderD128 --group render";
const ADDED: &str = "dev255: /dev/dri/renderD128,gid=104";

fn stock() -> Sandbox {
    Sandbox::builder().stock().capped().start()
}

/// The verbs of `pct` since this was last asked.
fn verbs(sb: &Sandbox) -> Vec<String> {
    let calls = sb.tool_calls();
    sb.clear_tool_calls();
    calls.into_iter().map(|argv| argv[1].clone()).collect()
}

#[test]
fn a_root_without_a_device_is_mounted_by_an_apply_and_never_by_a_plan() {
    let sb = stock();
    let before = sb.config(100);
    sb.run(&format!("{ADD} --dry-run"))
        .ok()
        .warns("render is not looked up");
    assert_eq!((verbs(&sb).len(), sb.config(100)), (0, before));

    sb.run(ADD).ok();
    assert_eq!(verbs(&sb), ["mount", "unmount", "set"]);
    sb.assert_line(ADDED);
    assert!(!sb.config(100).contains("lock:"));
}

#[test]
fn another_group_is_applied_although_the_plan_could_not_tell() {
    let sb = stock();
    sb.run(ADD).ok();
    sb.run(&ADD.replace("group render", "group video")).ok();
    sb.assert_line("dev255: /dev/dri/renderD128,gid=44");
}

#[test]
fn a_name_that_is_not_found_leaves_no_lock_and_no_stand_in_number() {
    let sb = stock();
    sb.assert_refused(
        |sb| sb.run(&ADD.replace("group render", "group wheel")),
        "has no group wheel",
    );
    sb.write_in_volume(ROOT, "/etc/group", "render:x:104:\n".repeat(1 << 17));
    sb.assert_refused(|sb| sb.run(ADD), "at most 1 MiB");
}

#[test]
fn a_mount_that_fails_leaves_no_lock() {
    let sb = stock();
    sb.add_lines("mp0: /srv/gone,mp=/data");
    sb.run(ADD).fails("pct mount 100");
    assert_eq!(verbs(&sb), ["mount", "unmount"]);
    assert!(!sb.config(100).contains("lock:"));
}

#[test]
fn an_unmount_that_fails_is_an_error() {
    let sb = stock();
    sb.run(ADD).ok();
    sb.fault("pct unmount 100", Fault::Fail("target is busy".into()));
    sb.run(ADD).fails("is locked (mounted)");
}

#[test]
fn the_owners_own_mount_is_left_alone() {
    let sb = stock();
    sb.run(ADD).ok();
    sb.tool(["pct", "mount", "100"]).ok();
    sb.clear_tool_calls();
    sb.run(ADD).ok().warns("gid 104 is kept");
    assert!(verbs(&sb).is_empty());
    sb.assert_line("lock: mounted");
}

#[test]
fn the_root_is_unmounted_although_the_agent_dies() {
    let sb = stock();
    sb.fault("pct unmount 100", Fault::Hang);
    let _client = sb.spawn_cli(ADD.split(' '));
    wait_until("it unmounts", || sb.tool_calls().len() == 2);
    sb.assert_line("lock: mounted");
    sb.kill_agent();
    sb.clear_faults();
    wait_until("the lock is gone", || !sb.config(100).contains("lock:"));
}

#[test]
fn a_privileged_container_is_not_mounted_without_the_grant_for_it() {
    let sb = stock();
    sb.run(ADD).ok();
    sb.set_config(100, sb.config(100).replace("unprivileged: 1\n", ""));
    sb.clear_tool_calls();
    sb.run(ADD).ok().warns("gid 104 is kept");
    assert!(verbs(&sb).is_empty());
}

/// A node with the real `debugfs`, whose container has a real ext4 on an active volume.
fn with_ext4(fill: impl FnOnce(&Path)) -> Option<Sandbox> {
    if !require_tool("debugfs") || !require_tool("mkfs.ext4") {
        return None;
    }
    let sb = stock();
    symlink(find_on_path("debugfs")?, sb.path("/usr/sbin/debugfs")).unwrap();
    let tree = sb.work_dir().join("tree");
    fs::create_dir_all(tree.join("other")).unwrap();
    fs::write(tree.join("other/group"), "render:x:107:\n").unwrap();
    fill(&tree);
    let device = sb.path("/dev/pve/vm-100-disk-0");
    fs::create_dir_all(device.with_file_name("")).unwrap();
    let mut mkfs = sb.command(find_on_path("mkfs.ext4")?);
    run(mkfs
        .args(["-q", "-O", "mmp", "-d"])
        .args([tree, device])
        .arg("8M"))
    .ok();
    Some(sb)
}

#[test]
fn a_root_with_a_device_is_read_without_mounting_it() {
    let Some(sb) = with_ext4(|tree| fs::rename(tree.join("other"), tree.join("etc")).unwrap())
    else {
        return;
    };
    sb.run(&format!("{ADD} --dry-run")).ok().prints("gid=107");
    sb.run(ADD).ok();
    assert_eq!(verbs(&sb), ["set"]);
    sb.assert_line("dev255: /dev/dri/renderD128,gid=107");
}

#[test]
fn links_and_large_files_in_a_disk_are_not_read() {
    let fills: [fn(&Path); 3] = [
        |tree| symlink("other", tree.join("etc")).unwrap(),
        |tree| {
            fs::create_dir(tree.join("etc")).unwrap();
            symlink("../other/group", tree.join("etc/group")).unwrap();
        },
        |tree| {
            fs::create_dir(tree.join("etc")).unwrap();
            fs::write(tree.join("etc/group"), "render:x:107:\n".repeat(1 << 17)).unwrap();
        },
    ];
    for sb in fills.into_iter().filter_map(with_ext4) {
        sb.run(&format!("{ADD} --dry-run"))
            .ok()
            .warns("render is not looked up");
    }
}
