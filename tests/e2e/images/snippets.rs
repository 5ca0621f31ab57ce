//! `snippet put`, `list` and `remove`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use pvehatch_tests::{Run, Sandbox};

use crate::fixtures::{outcome, sha256};

const PATH: &str = "/var/lib/vz/snippets/user.yaml";
const VOLUME: &str = "local:snippets/user.yaml";
const CONFIG: &str = "#cloud-config\npackages: [vim]\n";

fn put(sb: &Sandbox, content: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    sb.file("user.yaml", content);
    sb.cli(
        [
            &["snippet", "put", "user.yaml", "--storage", "local"],
            flags,
        ]
        .concat(),
    )
}

fn remove(sb: &Sandbox) -> Run {
    sb.cli(["snippet", "remove", VOLUME, "--json"])
}

fn warnings(run: Run) -> Vec<String> {
    let warnings = run.ok().json()["reports"][0]["warnings"].clone();
    let codes = warnings.as_array().unwrap().iter();
    codes
        .map(|warning| warning["code"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_snippet_is_stored_byte_for_byte_under_a_stable_id_and_replaced_by_rename() {
    let sb = Sandbox::start();
    put(&sb, CONFIG, &["--dry-run"]).ok();
    assert!(!sb.path(PATH).exists());
    assert_eq!(put(&sb, CONFIG, &[]).ok().stdout, format!("{VOLUME}\n"));
    let first = fs::metadata(sb.path(PATH)).unwrap();
    assert_eq!(first.mode() & 0o777, 0o600);
    assert_eq!(outcome(put(&sb, CONFIG, &["--json"])), "unchanged");

    let binary = b"\x1f\x8b\r\n\xff\0";
    assert_eq!(put(&sb, binary, &[]).ok().stdout, format!("{VOLUME}\n"));
    assert_eq!(fs::read(sb.path(PATH)).unwrap(), binary);
    assert_ne!(fs::metadata(sb.path(PATH)).unwrap().ino(), first.ino());

    let list = sb.cli(["snippet", "list", "--json"]).ok().json();
    assert_eq!(list["snippets"][0]["sha256"], sha256(binary));
    assert_eq!(outcome(remove(&sb)), "changed");
    assert_eq!(outcome(remove(&sb)), "unchanged");
    assert!(!sb.path(PATH).exists() && sb.tool_calls().is_empty());
}

#[test]
fn the_folder_comes_from_storage_cfg_and_a_storage_without_snippets_says_how_to_enable_them() {
    let sb = Sandbox::start();
    sb.write("/etc/pve/storage.cfg", "dir: local\n\tcontent iso\n");
    put(&sb, CONFIG, &[]).fails("--enable-content local:snippets");
    let moved = "dir: local\n\tcontent snippets\n\tcontent-dirs snippets=cloud/init\n";
    sb.write("/etc/pve/storage.cfg", moved);
    sb.apply("snippets:\n  a.txt: { storage: local, content: \"é, $(x)\" }\n")
        .ok();
    assert_eq!(sb.read("/var/lib/vz/cloud/init/a.txt"), "é, $(x)");
}

#[test]
fn cloud_config_that_cloud_init_would_not_read_draws_a_warning_without_its_content() {
    let sb = Sandbox::start();
    assert_eq!(warnings(put(&sb, CONFIG, &["--json"])), [""; 0]);
    for content in [
        "#cloud-config\npassword: hunter2\nusers: [\n",
        "\u{feff}#cloud-config\npassword: hunter2\n",
    ] {
        let run = put(&sb, content, &["--json"]);
        assert!(!run.stdout.contains("hunter2"));
        assert_eq!(warnings(run), ["cloud_config_invalid"]);
    }
    assert!(!sb.agent_log().contains("hunter2"));
}

#[test]
fn proxmoxs_size_limits_are_enforced() {
    let sb = Sandbox::start();
    let mebibyte = "#".repeat(1 << 20);
    put(&sb, format!("{mebibyte}#"), &[]).fails("1 MiB");
    put(&sb, &mebibyte, &[]).ok();
}

#[test]
fn a_snippet_is_removed_by_its_name_only_with_its_storage() {
    let sb = Sandbox::start();
    put(&sb, CONFIG, &[]).ok();
    sb.cli(["snippet", "remove", "user.yaml"])
        .fails("add --storage");
    sb.cli(["snippet", "remove", "user.yaml", "--storage", "local"])
        .ok();
    assert!(!sb.exists(PATH));
}

#[test]
fn a_snippet_in_use_is_not_removed_even_if_only_a_snapshot_uses_it() {
    let sb = Sandbox::start();
    put(&sb, CONFIG, &[]).ok();
    sb.add_vm(
        300,
        format!("name: a\n\n[old]\ncicustom: user={VOLUME}\nsnaptime: 1\n"),
    );
    remove(&sb).fails("300");
    let list = sb.cli(["snippet", "list", "--json"]).ok().json();
    assert_eq!(list["snippets"][0]["used_by"][0], 300);
    assert_eq!(sb.read(PATH), CONFIG);
}

#[test]
fn a_snippet_that_a_guest_outside_the_grant_uses_is_neither_created_nor_overwritten() {
    let sb = Sandbox::start();
    sb.add_vm(5000, format!("cicustom: vendor={VOLUME}\n"));
    put(&sb, CONFIG, &[]).fails("every guest that uses it");
    sb.write(PATH, "theirs");
    put(&sb, CONFIG, &[]).fails("every guest that uses it");
    assert_eq!(sb.read(PATH), "theirs");
}

#[test]
fn an_unapproved_script_that_root_runs_is_never_written_or_removed() {
    let sb = Sandbox::start();
    let alias = "\ndir: alias\n\tpath /srv/alias\n\tcontent snippets\n";
    sb.write(
        "/etc/pve/storage.cfg",
        sb.read("/etc/pve/storage.cfg") + alias,
    );
    symlink("../var/lib/vz", sb.path("/srv/alias")).unwrap();
    for config in [
        format!("hookscript: {VOLUME}\n"),
        "hookscript: alias:snippets/user.yaml\n".into(),
        format!("arch: amd64\n\n[old]\nhookscript: {VOLUME}\nsnaptime: 1\n"),
        format!("lxc.include: {PATH}\n"),
        format!("lxc.hook.pre-start: sh {PATH}\n"),
    ] {
        sb.add_container(300, format!("unprivileged: 1\n{config}"));
        put(&sb, "#!/bin/sh\n", &[]).fails("as root");
        assert!(!sb.path(PATH).exists());
    }
    sb.add_container(300, "arch: amd64\n");
    sb.write(PATH, "theirs");
    fs::set_permissions(sb.path(PATH), Permissions::from_mode(0o700)).unwrap();
    put(&sb, "#!/bin/sh\n", &[]).fails("executable");
    remove(&sb).fails("executable");
    assert_eq!(outcome(put(&sb, "theirs", &["--json"])), "unchanged");
}

#[test]
fn a_link_is_not_written_through() {
    let sb = Sandbox::start();
    sb.write("/var/lib/vz/snippets/other", "theirs");
    symlink("other", sb.path(PATH)).unwrap();
    put(&sb, CONFIG, &[]).fails("regular file");
    assert_eq!(sb.read(PATH), "theirs");
}

#[test]
fn names_outside_the_grant_and_pvehatchs_own_are_refused_and_not_listed() {
    let sb = Sandbox::start();
    sb.write("/var/lib/vz/snippets/pvehatch-ignition-1.ign", "{}");
    sb.write(PATH, CONFIG);
    put(&sb, CONFIG, &["--name", "pvehatch-x"]).fails("reserved");
    for name in ["../x", ".hidden", "a b", &"x".repeat(201)] {
        put(&sb, CONFIG, &["--name", name]).fails("up to 200 letters");
    }
    let listed = || {
        sb.cli(["snippet", "list", "--json"]).ok().json()["snippets"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(listed(), 1);

    sb.grant(["--remove-snippet", "*", "--add-snippet", "web-*"]);
    assert_eq!(listed(), 0);
    put(&sb, CONFIG, &[]).fails("--add-snippet user.yaml");
    remove(&sb).fails("--add-snippet user.yaml");
    put(&sb, CONFIG, &["--name", "web-1.yaml"]).ok();
}

#[test]
fn a_change_that_gives_a_vm_a_new_instance_id_says_so_in_the_plan() {
    let sb = Sandbox::start();
    put(&sb, CONFIG, &[]).ok();
    put(&sb, CONFIG, &["--name", "vendor.yaml"]).ok();
    let parts = format!("user={VOLUME},vendor=local:snippets/vendor.yaml");
    sb.tool(["qm", "set", "200", "--cicustom", &parts]).ok();
    sb.tool(["qm", "cloudinit", "update", "200"]).ok();
    let plan = |name| {
        put(
            &sb,
            "#cloud-config\n{}\n",
            &["--name", name, "--dry-run", "--json"],
        )
    };
    assert!(plan("user.yaml").stdout.contains("VM 200"));
    assert_eq!(warnings(plan("vendor.yaml")), [""; 0]);
}

#[test]
fn on_cifs_a_snippet_is_judged_by_its_uses_in_any_case_and_not_by_its_mode() {
    let sb = Sandbox::builder().grant(["--storage", "nas"]).start();
    sb.append(
        "/etc/pve/storage.cfg",
        "cifs: nas\n\tpath /mnt/pve/nas\n\tcontent snippets\n\n",
    );
    sb.append("/proc/self/mounts", "//nas/pve /mnt/pve/nas cifs rw 0 0\n");
    let manifest = |name| format!("snippets: {{ {name}: {{ storage: nas, content: new }} }}");
    for name in ["a.yaml", "hook.sh", "theirs.yaml"] {
        sb.write_script(format!("/mnt/pve/nas/snippets/{name}"), "old");
    }
    sb.add_vm(5000, "cicustom: user=nas:snippets/THEIRS.yaml\n");
    sb.add_vm(150, "hookscript: nas:snippets/Hook.sh\n");

    sb.apply(manifest("a.yaml")).ok();
    sb.cli(["snippet", "remove", "nas:snippets/a.yaml"]).ok();
    sb.apply(manifest("hook.sh")).fails("a guest's hookscript");
    sb.apply(manifest("theirs.yaml"))
        .fails("every guest that uses it");
}

#[test]
fn neither_a_list_nor_a_plan_tells_of_a_snippet_that_a_guest_outside_the_grant_uses() {
    let sb = Sandbox::start();
    sb.write("/var/lib/vz/snippets/payroll.yaml", "guess");
    sb.cli(["snippet", "list"]).ok().prints("payroll");
    sb.add_vm(5000, "cicustom: user=local:snippets/payroll.yaml\n");
    assert!(!sb.cli(["snippet", "list"]).ok().stdout.contains("payroll"));
    let plan = |content| {
        sb.plan(format!(
            "snippets: {{ payroll.yaml: {{ storage: local, content: {content} }} }}"
        ))
    };
    assert_eq!(plan("guess").exits(1).stderr, plan("wrong").stderr);
}

#[test]
fn a_file_that_the_owner_made_is_replaced_only_when_asked() {
    let sb = Sandbox::start();
    let set_mode = |mode| fs::set_permissions(sb.path(PATH), Permissions::from_mode(mode)).unwrap();
    sb.write(PATH, "mine");
    set_mode(0o644);
    put(&sb, CONFIG, &[]).fails("pvehatch did not write it");
    assert_eq!(fs::read_to_string(sb.path(PATH)).unwrap(), "mine");
    put(&sb, CONFIG, &["--replace"]).ok();
    put(&sb, "now its own", &[]).ok();

    // The mark goes with the file.
    remove(&sb).ok();
    sb.write(PATH, "mine");
    set_mode(0o644);
    put(&sb, CONFIG, &[]).fails("pvehatch did not write it");

    // As an earlier release left it.
    set_mode(0o600);
    put(&sb, CONFIG, &[]).ok();
}
