//! `pvehatch terraform check` for a plan that `pvehatch run` will apply.

use pvehatch_tests::{Run, Sandbox, run_with_stdin};
use serde_json::{Value, json};

/// Each resource is a short type, and its values before and after.
fn plan(resources: &[(&str, Value, Value)]) -> String {
    let changes = resources.iter().map(|(kind, before, after)| {
        let kind = format!("proxmox_virtual_environment_{kind}");
        let action = if before.is_null() { "create" } else { "update" };
        let unknown = json!({"hook_script_file_id": after["hook_script_file_id"] == true});
        json!({"address": format!("{kind}.a"), "mode": "managed", "type": kind,
            "change": {"actions": [action], "before": before, "after": after, "after_unknown": unknown}})
    });
    let hook = json!({"references": ["proxmox_virtual_environment_file.a.id", "proxmox_virtual_environment_file.a"]});
    let written = json!({"address": "proxmox_virtual_environment_container.a", "expressions": {"hook_script_file_id": hook}});
    json!({"format_version": "1.2", "resource_changes": Vec::from_iter(changes), "configuration": {"root_module": {"resources": [written]}}}).to_string()
}

fn check(sb: &Sandbox, plan: &str) -> Run {
    run_with_stdin(
        sb.command("pvehatch")
            .env("PVEHATCH_RUN", "1")
            .args(["terraform", "check", "-"]),
        plan,
    )
}

#[test]
fn the_one_edit_at_the_end_allows_the_whole_plan() {
    let sb = Sandbox::builder().equipped().start();
    let range = |kind, guest, host, size| json!({"type": kind, "container_id": guest, "host_id": host, "size": size});
    let plan = plan(&[
        (
            "file",
            Value::Null,
            json!({"content_type": "snippets", "datastore_id": "local", "source_raw": [{"file_name": "hook.sh", "data": "#!/bin/sh"}]}),
        ),
        (
            "download_file",
            Value::Null,
            json!({"content_type": "import", "datastore_id": "local", "url": "https://127.0.0.1:1/a.qcow2.xz"}),
        ),
        (
            "container",
            Value::Null,
            json!({"unprivileged": true, "hook_script_file_id": true, "device_passthrough": [{"path": "/dev/kvm"}], "features": [{"mknod": true}],
            "mount_point": [{"volume": "/var/log", "path": "/m"}], "idmap": [range("uid", 0, 100_000, 7), range("uid", 7, 7, 1), range("gid", 0, 100_000, 65_536)]}),
        ),
        (
            "vm",
            json!({"vm_id": 200}),
            json!({"vm_id": 200, "usb": [{"host": "0bda:8153"}], "kvm_arguments": "-S", "startup": [{"order": 1, "up_delay": -1}]}),
        ),
    ]);
    let found = check(&sb, &plan).exits(2).stdout;
    let edit = found.lines().last().unwrap();
    for flag in [
        "download-host 127.0.0.1",
        "download-network 127.0.0.1",
        "hookscript",
        "device /dev/kvm",
        "feature mknod",
        "bind-root /var/log",
        "host-uid 7",
        "usb 0bda:8153",
        "args=-S",
    ] {
        assert!(edit.contains(&format!("--add-{flag}")), "{flag}: {found}");
    }
    sb.agent_cli(&shlex::split(edit).unwrap()[1..]).ok();
    check(&sb, &plan).ok().prints("Nothing found");
    sb.cli_stdin(["terraform", "check", "-"], &plan)
        .exits(2)
        .prints("token_refused")
        .prints("pvehatch run --");
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn a_container_that_is_privileged_by_default_is_explained_beside_its_other_refusals() {
    let sb = Sandbox::builder().equipped().start();
    let container = json!({"vm_id": 110, "unprivileged": false, "features": [{"mknod": true}]});
    check(&sb, &plan(&[("container", Value::Null, container)]))
        .exits(2)
        .prints("only bpg's default")
        .prints("unprivileged = true")
        .prints("--add-feature mknod");
}

#[test]
fn a_read_only_identity_is_told_what_its_client_lacks_and_no_more() {
    let sb = Sandbox::builder().equipped().start();
    let reader = sb
        .cli(["identity", "issue", "--ttl", "1h", "--read-only"])
        .ok()
        .stdout;
    let container = json!({"unprivileged": true, "device_passthrough": [{"path": "/dev/kvm"}]});
    let plan = plan(&[("container", Value::Null, container)]);
    let mut command = sb.command("pvehatch");
    command
        .env("PVEHATCH_RUN", "1")
        .env("PVEHATCH_IDENTITY", reader)
        .args(["terraform", "check", "-"]);
    let found = run_with_stdin(command, &plan)
        .exits(2)
        .prints("--add-device /dev/kvm");
    assert_eq!(found.stdout, check(&sb, &plan).stdout);
}
