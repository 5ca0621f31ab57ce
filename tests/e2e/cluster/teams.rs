//! Two teams on one storage and one template, which is on another node than the one that they call.

use std::path::{Path, PathBuf};

use pvehatch_tests::{CLIENT, Run, Sandbox, qcow2};

fn teams() -> (Sandbox, [PathBuf; 2]) {
    let sb = crate::cluster();
    sb.apply(
        r##"snippets: {vendor.yaml: {content: "#cloud-config\n{}\n", storage: local, node: pve2}}
vms: {900: {create: {preset: cloud, storage: local, node: pve2}, template: true,
            disks: {scsi0: {size: 64M, format: qcow2}}, cloud_init: {vendor_data: vendor.yaml}}}"##,
    )
    .ok();
    let teams = [("a", "300-399"), ("b", "400-499")].map(|(name, guests)| {
        let flags = format!("--guests {guests} --storage local --template 900 --image {name}-* --snippet * --api --power");
        sb.enrol(name, flags.split(' '))
    });
    (sb, teams)
}

fn apply(sb: &Sandbox, team: &Path, manifest: &str) -> Run {
    sb.file("m.yaml", manifest);
    sb.cli_as(team, ["apply", "-f", "m.yaml"])
}

#[test]
fn both_clone_the_template_and_neither_can_do_more_with_it() {
    let (sb, [a, b]) = teams();
    let before = sb.node(1).config(900);
    let api = |call: &str| sb.cli_as(&b, format!("run -- pvehatch-sandbox api {call}").split(' '));
    apply(
        &sb,
        &a,
        "vms: {300: {create: {clone: 900}, cores: 3, disks: {scsi0: {size: 128M}}}}",
    )
    .ok();
    apply(&sb, &b, "vms: {400: {create: {clone: 900, full: true}}}").ok();
    api("POST /nodes/pve2/qemu/900/clone newid=401").ok();
    assert!(sb.node(1).config(401).contains("vendor.yaml"));

    apply(&sb, &b, "vms: {402: {create: {clone: 300}}}").fails("--add-template 300");
    apply(&sb, &a, "vms: {900: {cores: 3}}").fails("may not use guest 900");
    sb.agent_cli(["client", "revoke", CLIENT]).ok();
    apply(&sb, &a, "vms: {900: {cores: 3}}").fails("900 is in another client's grant");
    apply(
        &sb,
        &a,
        "snippets: {vendor.yaml: {content: a, storage: local, node: pve2, replace: true}}",
    )
    .fails("every guest that uses it");
    for words in ["export 900", "guest start 900", "log --guest 900"] {
        sb.cli_as(&a, words.split(' '))
            .fails("may not use guest 900");
    }
    for call in [
        "PUT /nodes/pve2/qemu/900/config cores=3",
        "DELETE /nodes/pve2/qemu/900",
    ] {
        api(call).fails("may not use guest 900");
    }
    assert_eq!(sb.node(1).config(900), before);
}

#[test]
fn each_uses_the_others_images_and_replaces_only_its_own() {
    let (sb, [a, b]) = teams();
    sb.file("a-os.qcow2", qcow2());
    let image = |team: &Path, words: &str| sb.cli_as(team, format!("image {words}").split(' '));
    image(&a, "put a-os.qcow2 --storage local").ok();
    sb.file("raw", [1; 4096]);
    image(&b, "put raw --storage local --name a-os.qcow2 --replace")
        .fails("--add-image a-os.qcow2");
    image(&b, "remove local:import/a-os.qcow2")
        .fails("--add-image a-os.qcow2")
        .warns("is in another client's grant");
    apply(&sb, &b, "vms: {400: {create: {storage: local}, disks: {scsi0: {image: 'local:import/a-os.qcow2'}}}}").ok();
    image(&a, "remove local:import/a-os.qcow2").ok();
}
