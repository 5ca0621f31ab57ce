//! A pinned VM starts on every node.

use pvehatch_tests::{Background, Node, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::cluster;

const RECORDS: &str = "/etc/pve/priv/pvehatch/holds";
/// A hold as 0.1.0 wrote it.
const OLD_NAME: &str = "pvehatch-hold-200-b845fa6dd91d.yaml";
const OLD_ID: &str = "b68acfcac626876a138b93d6ea475f898e8181f7";

fn files(node: &Node, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(node.path(folder))
        .into_iter()
        .flatten()
        .flatten();
    let names = entries.map(|it| it.file_name().into_string().unwrap());
    names
        .filter(|name| name.starts_with("pvehatch-hold") && !name.contains(".tmp"))
        .collect()
}

fn copies(sb: &Sandbox) -> [usize; 3] {
    [0, 1, 2].map(|index| files(sb.node(index), "/var/lib/vz/snippets").len())
}

fn status(sb: &Sandbox) -> Value {
    sb.cli(["cloudinit", "check", "200", "--json"]).json()["vms"][0].clone()
}

fn pinned() -> Sandbox {
    let sb = cluster();
    sb.cli(["cloudinit", "pin", "200"]).ok();
    wait_until("every node has the hold", || copies(&sb) == [1; 3]);
    sb
}

#[test]
fn a_pinned_vm_keeps_its_id_on_another_node_and_a_release_leaves_nothing() {
    let sb = pinned();
    let before = status(&sb);
    assert_eq!(before["findings"], json!([]));
    sb.move_guest(200, 2);
    sb.node(2).tool(["qm", "start", "200"]).ok();
    assert_eq!(status(&sb)["seed_id"], before["booted_id"]);
    sb.cli(["cloudinit", "release", "200"]).ok();
    wait_until("the copies are gone", || copies(&sb) == [0; 3]);
    assert_eq!(files(&sb, RECORDS), [""; 0]);
}

#[test]
fn a_hold_from_before_there_were_records_reaches_the_node_that_its_vm_has_moved_to() {
    let sb = Sandbox::builder().nodes(3).lay_out();
    sb.write(
        format!("/var/lib/vz/snippets/{OLD_NAME}"),
        format!("instance-id: {OLD_ID}\n"),
    );
    sb.set_config(
        200,
        sb.config(200) + &format!("cicustom: meta=local:snippets/{OLD_NAME}\n"),
    );
    sb.move_guest(200, 1);
    sb.node(1).tool(["qm", "start", "200"]).exits(255);
    [1, 2, 0]
        .into_iter()
        .for_each(|index| sb.node(index).start_agent());
    wait_until("every node has the hold", || copies(&sb) == [1; 3]);
    sb.node(1).tool(["qm", "start", "200"]).ok();
}

#[test]
fn a_node_that_was_down_copies_a_hold_at_boot_once_it_has_quorum() {
    let sb = Sandbox::builder().nodes(3).lay_out();
    let record = json!({"format": 1, "content": format!("instance-id: {OLD_ID}\n"), "time": "2026-01-01T00:00:00Z"});
    sb.set_corosync(2, false);
    let mut boot = Background::start(sb.node(2).agent().command().args(["cloudinit", "auto-pin"]));
    wait_until("it waits", || boot.stderr().contains("waiting for quorum"));
    sb.write(
        format!("{RECORDS}/{OLD_NAME}@local.json"),
        record.to_string(),
    );
    sb.set_config(
        200,
        sb.config(200) + &format!("cicustom: meta=local:snippets/{OLD_NAME}\n"),
    );
    assert!(!boot.has_ended());
    sb.set_corosync(2, true);
    boot.wait().ok().prints("auto_pin is off");
    assert_eq!(copies(&sb), [0, 0, 1]);
}

#[test]
fn a_node_that_has_not_reached_corosync_changes_nothing() {
    let sb = cluster();
    sb.set_corosync(0, false);
    sb.cli(["cloudinit", "pin", "200"]).fails("no quorum");
}

#[test]
fn a_copy_that_is_removed_or_edited_is_written_anew() {
    let sb = pinned();
    let path = format!(
        "/var/lib/vz/snippets/{}",
        files(&sb, "/var/lib/vz/snippets")[0]
    );
    let content = sb.read(&path);
    sb.node(1).remove(&path);
    sb.node(2).write(&path, "instance-id: other\n");
    wait_until("both are back", || {
        [1, 2].iter().all(|it| {
            sb.node(*it)
                .files()
                .read(&path)
                .is_ok_and(|it| it == content)
        })
    });
}

#[test]
fn a_hold_stays_while_a_snapshot_names_it_or_its_pin_may_be_under_way() {
    let sb = pinned();
    let (config, name) = (sb.config(200), files(&sb, RECORDS).remove(0));
    let line = config
        .lines()
        .find(|line| line.starts_with("cicustom"))
        .unwrap();
    let unpinned = config.replace(line, "");
    let keep_up =
        || (0..3).for_each(|index| drop(sb.node(index).agent_cli(["cloudinit", "auto-pin"]).ok()));
    sb.set_config(200, &unpinned);
    keep_up();
    assert_eq!(copies(&sb), [1; 3]);

    sb.set_config(200, format!("{unpinned}\n[before]\n{line}\nsnaptime: 1\n"));
    keep_up();
    let mut record: Value = serde_json::from_str(&sb.read(format!("{RECORDS}/{name}"))).unwrap();
    record["time"] = "2020-01-01T00:00:00Z".into();
    sb.write(format!("{RECORDS}/{name}"), record.to_string());
    keep_up();
    assert_eq!((copies(&sb), files(&sb, RECORDS).len()), ([1; 3], 1));

    sb.set_config(200, unpinned);
    wait_until("it is gone", || {
        copies(&sb) == [0; 3] && files(&sb, RECORDS).is_empty()
    });
}

#[test]
fn a_hold_that_may_be_another_clusters_is_left_on_shared_storage() {
    let sb = Sandbox::builder().lay_out();
    sb.add_shared_storage("wide", "snippets");
    let folders = ["/mnt/pve/wide/snippets", "/var/lib/vz/snippets"];
    for folder in folders {
        sb.write(
            format!("{folder}/{OLD_NAME}"),
            format!("instance-id: {OLD_ID}\n"),
        );
    }
    sb.agent_cli(["cloudinit", "auto-pin"]).ok();
    assert_eq!(folders.map(|it| files(&sb, it).len()), [1, 0]);
}

#[test]
fn a_hold_goes_to_a_storage_that_every_node_has_or_the_pin_says_so() {
    let sb = cluster();
    sb.append(
        "/etc/pve/storage.cfg",
        "dir: narrow\n\tpath /srv\n\tcontent snippets\n\tshared 1\n\tnodes pve1,pve2\n\n",
    );
    sb.grant(["--add-storage", "narrow"]);
    let pin = |flags: &[&str]| sb.cli([&["cloudinit", "pin", "200"], flags].concat()).ok();
    pin(&["--storage", "narrow"]).warns("cannot start on pve3");
    assert_eq!(status(&sb)["findings"][0]["code"], "snippet_not_shared");
    pin(&[]).prints("meta=local:");
    assert_eq!(
        (&status(&sb)["findings"], files(&sb, "/srv/snippets").len()),
        (&json!([]), 0)
    );

    sb.remove("/etc/pve/priv/pvehatch/nodes/pve2.json");
    sb.cli(["cloudinit", "check", "200"])
        .prints("install pvehatch-agent on pve2");
}
