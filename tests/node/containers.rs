//! What a started container really has.

use crate::node::{HOST_ID, Node, on_each_storage, on_one_storage};

const OPEN_TUN: &str = "(exec 3</dev/net/tun) && echo opened";

fn manifest(node: &Node, settings: &str) -> String {
    format!("containers: {{ {}: {{ {settings} }} }}", node.id)
}

/// Makes a folder that holds its own name in the file `name`, and returns the entry that binds it.
fn bind(node: &Node, name: &str, target: &str, options: &str) -> String {
    node.write(&format!("{name}/name"), name);
    let source = format!("{}/{name}", node.scratch);
    node.sh(&format!(
        "pvehatchd client edit {} --add-bind-root {source}",
        node.name
    ));
    format!("{name}: {{ source: {source}, target: {target}, {options} }}")
}

#[track_caller]
fn assert_shows(node: &Node, target: &str, name: &str) {
    assert_eq!(
        node.sh(&format!("pct exec {} -- cat {target}/name", node.id)),
        name
    );
}

#[track_caller]
fn assert_has_tun(node: &Node) {
    node.sh(&format!("pct exec {} -- ls /dev/net/tun", node.id));
    node.assert_in_real_guest(OPEN_TUN, "opened");
}

#[test]
fn a_device_gets_a_group_that_is_named_while_the_container_is_stopped() {
    on_each_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        node.settle(
            "apply",
            &manifest(
                node,
                "devices: { tun: { path: tun, group: probe, mode: 0640 } }",
            ),
        );
        node.run(&format!("pct config {id}")).prints("gid=4242");
        node.sh(&format!("pvehatch guest start {id}"));
        assert_has_tun(node);
        node.assert_in_real_guest("stat -c %g:%a /dev/net/tun", "4242:640");
    });
}

#[test]
fn a_device_and_a_mount_are_hot_plugged() {
    on_one_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        node.sh(&format!("pct start {id}"));
        let mount = bind(node, "media", "/mnt/media", "");
        // The name is read through the container's first process, which a stand-in lacks.
        let group = if node.is_real() { "probe" } else { "4242" };
        let settings =
            format!("devices: {{ tun: {{ path: tun, group: {group} }} }}, mounts: {{ {mount} }}");
        node.settle("apply", &manifest(node, &settings));
        assert_has_tun(node);
        assert_shows(node, "/mnt/media", "media");
        node.assert_in_real_guest("stat -c %g /dev/net/tun", "4242");
    });
}

#[test]
fn a_raw_device_opens_and_still_does_after_its_conversion_in_a_running_container() {
    on_one_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        node.sh(&format!(
            "pvehatch device add {id} tun --raw; pvehatch guest start {id}"
        ));
        assert_has_tun(node);
        node.sh(&format!("pvehatch device convert {id} --restart"));
        let config = node.sh(&format!("pct config {id} --current 1"));
        assert!(
            config.contains("dev255: ") && !config.contains("lxc.mount.entry"),
            "{config}"
        );
        assert_has_tun(node);
    });
}

#[test]
fn nested_mounts_of_either_form_all_show_and_read_only_holds() {
    on_one_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        let mounts = [
            ("outer", "/mnt/a", ""),
            ("second", "/mnt/a/b", ""),
            ("third", "/mnt/a/b/c", "read_only: true"),
            ("topmost", "/mnt/a/raw", "raw: true, read_only: true"),
        ];
        let entries = mounts.map(|(name, target, options)| bind(node, name, target, options));
        node.sh("mkdir outer/raw; chmod 777 third topmost");
        node.settle(
            "apply",
            &manifest(node, &format!("mounts: {{ {} }}", entries.join(", "))),
        );
        node.sh(&format!("pvehatch guest start {id}"));
        for (name, target, _) in mounts {
            assert_shows(node, target, name);
        }
        node.assert_in_real_guest("touch /mnt/a/b/c/new", "Read-only");
        node.assert_in_real_guest("touch /mnt/a/raw/new", "Read-only");
    });
}

#[test]
fn a_bind_never_covers_a_volume_and_shows_inside_one() {
    on_each_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        node.sh(&format!(
            "pct set {id} --mp5 {}:1,mp=/mnt/a/volume",
            storage.id
        ));
        let inner = bind(node, "inner", "/mnt/a/volume/in", "");
        node.settle("apply", &manifest(node, &format!("mounts: {{ {inner} }}")));
        node.write("outer/volume/decoy", "");
        // It may go before the volume or be refused. Either way the volume must show.
        let outer = manifest(
            node,
            &format!("mounts: {{ {} }}", bind(node, "outer", "/mnt/a", "")),
        );
        if node.manifest("plan", &outer).code != 1 {
            node.settle("apply", &outer);
        }
        node.sh(&format!("pvehatch guest start {id}"));
        assert_shows(node, "/mnt/a/volume/in", "inner");
        let files = node.sh(&format!("pct exec {id} -- ls /mnt/a/volume"));
        assert!(!files.contains("decoy"), "the bind covers the volume");
    });
}

#[test]
fn a_shared_id_owns_the_same_files_on_both_sides() {
    on_one_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        let mount = bind(node, "home", "/mnt/home", "");
        let map = format!(
            "idmap: {{ uids: [{HOST_ID}], gid_pairs: [{{ guest: 4242, host: {HOST_ID} }}] }}"
        );
        node.settle(
            "apply",
            &manifest(node, &format!("{map}, mounts: {{ {mount} }}")),
        );
        node.sh(&format!(
            "[ $UID != 0 ] || chown {HOST_ID}:{HOST_ID} home/name; pvehatch guest start {id}"
        ));
        assert_shows(node, "/mnt/home", "home");
        node.assert_in_real_guest("stat -c %u:%g /mnt/home/name", &format!("{HOST_ID}:4242"));
    });
}

#[test]
fn a_mount_that_cannot_be_hot_plugged_fails_truthfully_and_writes_nothing() {
    on_one_storage("rootdir", |node, storage| {
        let id = node.create_container(storage);
        let outer = bind(node, "outer", "/mnt/a", "read_only: true");
        node.settle(
            "apply",
            &manifest(
                node,
                &format!("mounts: {{ {} }}", outer.replacen("outer", "mp0", 1)),
            ),
        );
        let before = node.sh(&format!("pct start {id} >&2; pct config {id}"));
        // Its mount point cannot be made in a read-only folder.
        let inner = bind(node, "inner", "/mnt/a/absent", "");
        let failure = node
            .manifest("apply", &manifest(node, &format!("mounts: {{ {inner} }}")))
            .exits(1);
        let message = format!("{}{}", failure.stdout, failure.stderr);
        assert!(
            message.contains("absent") && !message.contains("reported success"),
            "{failure}"
        );
        assert_eq!(node.sh(&format!("pct config {id}")), before);
        assert_shows(node, "/mnt/a", "outer");
    });
}

#[test]
fn a_change_that_stops_the_start_is_put_back_and_the_container_runs_again() {
    on_one_storage("rootdir", |node, storage| {
        let Some(snippets) = node.storage_for("snippets") else {
            return;
        };
        let (id, name) = (node.create_container(storage), &node.name);
        node.write("hook", "#!/bin/sh\n[ \"$2\" != pre-start ]\n");
        let before = node.sh(&format!(
            "pvehatchd client edit {name} --add-feature keyctl --add-hookscript $(sha256sum hook | cut -c-64) >&2
             pct start {id} >&2; pct config {id}"
        ));
        let settings = manifest(
            node,
            &format!("hookscript: {name}, features: {{ keyctl: true }}"),
        );
        let manifest =
            format!("snippets: {{ {name}: {{ file: hook, storage: {snippets} }} }}\n{settings}");
        let failure = node.manifest("apply --restart", &manifest).exits(1);
        assert!(
            failure.to_string().contains("hookscript error"),
            "{failure}"
        );
        assert_eq!(node.sh(&format!("pct config {id}")), before);
        node.run(&format!("pct status {id}")).prints("running");
    });
}
