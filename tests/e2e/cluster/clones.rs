//! Clones onto another node.

use pvehatch_tests::{Fault, Sandbox};
use serde_json::json;

use crate::{cluster, tool_counts};

fn template(storage: &str) -> String {
    format!(
        "300: {{create: {{preset: cloud, storage: {storage}, node: pve1}}, template: true,
               disks: {{scsi0: {{size: 64M, format: qcow2}}}}}}"
    )
}

fn with_shared_storage() -> Sandbox {
    let sb = cluster();
    sb.add_shared_storage("wide", "images");
    sb.grant(["--add-storage", "wide"]);
    sb
}

fn with_template() -> Sandbox {
    let sb = with_shared_storage();
    sb.apply(format!("vms: {{{}}}", template("wide"))).ok();
    sb.clear_tool_calls();
    sb
}

const CLONE: &str = r##"
snippets: {user.yaml: {content: "#cloud-config\n{}\n", storage: local}}
vms:
  301:
    create: {clone: 300, node: pve2}
    name: copy
    cores: 3
    cloud_init: {user_data: user.yaml}
    disks: {scsi0: {size: 128M}}"##;

#[test]
fn one_apply_clones_on_the_sources_node_and_configures_on_the_target() {
    let sb = with_template();
    let run =
        |verb| sb.cli_stdin([verb, "-f", "-", "--json"], CLONE).ok().json()["reports"].clone();
    let planned = run("plan");
    assert_eq!(tool_counts(&sb), [0; 3]);
    let applied = run("apply");
    for reports in [planned, applied] {
        let vm = &reports[1];
        let keys = Vec::from_iter(
            vm["changes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["key"].clone()),
        );
        assert_eq!(keys, ["create", "cicustom", "cores", "name", "scsi0.size"]);
        assert_eq!(
            (&vm["node"], &vm["warnings"], &reports[2]),
            (&json!("pve2"), &json!([]), &json!(null))
        );
    }
    let calls = sb.tool_calls();
    assert!(
        calls.len() == 1 && calls[0].join(" ").contains("--target pve2"),
        "{calls:?}"
    );
    assert!(sb.node(1).config(301).contains("size=128M"));
    sb.node(1).tool(["qm", "start", "301"]).ok();
    sb.apply(CLONE).ok().prints("No changes");
}

#[test]
fn a_template_its_clones_and_theirs_are_made_across_nodes_in_one_apply() {
    let sb = with_shared_storage();
    let manifest = format!(
        "vms: {{{}, 301: {{create: {{clone: 300, node: pve2}}, cores: 3}},
          302: {{create: {{clone: 301, node: pve3}}, memory: 512}}, 303: {{create: {{clone: 301}}}}}}",
        template("wide")
    );
    sb.plan(&manifest)
        .warns("once the clone is there")
        .prints("VM 302 on pve3");
    sb.apply(&manifest).ok().prints("4 changed");
    assert!(sb.node(2).config(302).contains("cores: 3"));
    assert!(sb.node(1).config(303).contains("cores: 3"));
    sb.apply(&manifest).ok().prints("No changes");
}

#[test]
fn storage_that_is_not_shared_is_refused_before_any_change() {
    let sb = with_template();
    let clone = |create: &str| format!("401: {{create: {{node: pve2, {create}}}}}");
    let new_template = template("local").replace("300", "400");
    for (vms, cause) in [
        (
            clone("clone: 200"),
            "the source's ide2 is on local, which is not shared",
        ),
        (
            clone("clone: 300, full: true, storage: local"),
            "the clone's ide2 is on local",
        ),
        (
            format!("{new_template}, {}", clone("clone: 400")),
            "the source's ide2 is on local",
        ),
    ] {
        sb.apply(format!("vms: {{{vms}}}"))
            .fails(cause)
            .warns("qm migrate");
    }
    sb.append(
        "/etc/pve/storage.cfg",
        "dir: narrow\n\tpath /srv\n\tcontent images\n\tshared 1\n\tnodes pve1\n\n",
    );
    sb.grant(["--add-storage", "narrow"]);
    sb.apply(format!(
        "vms: {{{}}}",
        clone("clone: 300, full: true, storage: narrow")
    ))
    .fails("not available on pve2");
    assert_eq!(tool_counts(&sb), [0; 3]);
}

#[test]
fn what_the_target_or_the_grant_refuses_stops_the_clone() {
    let sb = with_template();
    sb.apply(format!("{CLONE}\n    affinity: 0-1"))
        .fails("affinity");
    let identity = sb.enrol("narrow", ["--guests", "301", "--storage", "wide"]);
    sb.file("m.yaml", "vms: {301: {create: {clone: 300, node: pve2}}}");
    sb.cli_as(identity, ["apply", "-f", "m.yaml"])
        .fails("guest 300");
    sb.stop_node(1);
    sb.apply(CLONE).fails("pve2");
    assert_eq!(tool_counts(&sb), [0; 3]);
}

#[test]
fn a_failure_on_either_node_is_reported_and_a_rerun_finishes() {
    let sb = with_template();
    let manifest = format!("{CLONE}\n  302: {{create: {{clone: 301}}}}");
    sb.fault("qm clone", Fault::DoNothing);
    sb.apply(&manifest)
        .fails("reading back")
        .fails("its source was not made");
    sb.clear_faults();
    sb.node(1)
        .fault("qm set", Fault::Fail("out of order".into()));
    sb.apply(&manifest).fails("out of order");
    sb.node(1).clear_faults();
    sb.apply(&manifest).ok();
    assert!(sb.node(1).config(302).contains("cores: 3"));
}

#[test]
fn one_rerun_finishes_a_clone_that_died_on_the_sources_node() {
    let sb = with_template();
    sb.fault("qm clone", Fault::DieAtVolume(2));
    sb.apply(CLONE).fails("died before VM 301 was complete");
    sb.clear_faults();
    let rerun = sb.apply(CLONE).ok();
    assert!(
        !rerun.to_string().contains("once the clone is there"),
        "{rerun}"
    );
    let config = sb.node(1).config(301);
    assert!(
        config.contains("cores: 3\n") && config.contains("size=128M"),
        "{config}"
    );
}

#[test]
fn a_clone_that_was_unlocked_before_qm_died_still_reaches_its_node() {
    let sb = with_template();
    sb.write("/etc/pve/user.cfg", "pool:lab::::\n");
    sb.grant(["--add-pool", "lab"]);
    let manifest = "vms: {301: {create: {clone: 300, node: pve2, pool: lab}, cores: 3}}";
    sb.fault("qm clone", Fault::DieUnlocked);
    sb.fault("pveum pool", Fault::Fail("out of order".into()));
    sb.apply(manifest).fails("out of order");
    sb.clear_faults();
    let path = "/etc/pve/nodes/pve2/qemu-server/301.conf";
    assert!(!sb.exists(path));
    sb.apply(manifest).ok();
    assert!(sb.read(path).contains("cores: 3\n"));
    assert!(sb.read("/etc/pve/user.cfg").contains("pool:lab::301:"));
}
