//! `check` and `tidy` on what the real bpg/proxmox wrote.

use std::fs;

use pvehatch_tests::Sandbox;
use serde_json::Value;

use crate::project::repository;

/// A plan, the codes of all its findings, and what they must say.
#[rustfmt::skip]
const VERDICTS: [(&str, &[&str], &[&str]); 18] = [
    ("good-gpu-example", &[], &[]),
    ("good-pinned-user-change", &[], &[]),
    ("adopt-first-plan", &["dns_not_pinned", "dns_not_pinned"], &["pin 200", "pin 401"]),
    ("bind-replaces-container", &["guest_replaced"], &["settings mp255", "[mount_point]"]),
    ("cloned-vm-replace", &["guest_replaced"], &["pvehatch_vm.app is not applied again"]),
    ("device-drift", &["token_refused"], &["ignore_changes = [device_passthrough]"]),
    ("features-fix-without-block", &["token_refused"], &["ignore_changes = [features]"]),
    ("disk-detached", &["disk_detached"], &["scsi1"]),
    ("pin-without-dns-running", &["vm_reboot"], &["every apply", "dns block", "[initialization[0].dns]"]),
    ("dns-block-dropped", &["endless_drift"], &["dns block", "[initialization[0].dns]"]),
    ("clone-inherits-dns", &[], &[]),
    ("ignition-without-initialization", &["endless_drift"], &["initialization block", "[initialization]"]),
    ("backup-flag-undone", &["backup_dropped"], &["mp0 (/data) of container 515"]),
    ("resource-renamed", &["guest_destroyed", "renamed_without_moved"], &["VM 520 will be destroyed", "moved"]),
    ("container-privileged-by-default", &["token_refused"], &["Sys.Modify", "unprivileged = true"]),
    ("vm-startup-order", &["token_refused"], &["startup", "Sys.Modify"]),
    ("download-iso", &["token_refused"], &["Datastore.AllocateTemplate and Sys.AccessNetwork"]),
    ("mapped-devices-removed", &["token_refused", "token_refused"], &["/mapping/pci/gpu", "/mapping/usb/stick"]),
];

fn recording(name: &str) -> String {
    fs::read_to_string(repository().join("tests/recordings/bpg").join(name)).unwrap()
}

#[test]
fn each_recorded_plan_gets_its_verdict() {
    let index: Vec<Value> = serde_json::from_str(&recording("index.json")).unwrap();
    let names: Vec<_> = index.iter().map(|plan| &plan["name"]).collect();
    assert_eq!(names, VERDICTS.map(|(name, ..)| name));

    // What the node had when the plans were made, where a plan does not show it.
    let sb = Sandbox::start();
    let dns = "nameserver: 192.0.2.53\nsearchdomain: lab.test\n";
    sb.add_container(301, "mp255: /srv/media,mp=/mnt/m\n");
    sb.add_vm(317, "scsi0: local:317/a.raw\nscsi1: local:317/b.raw\n");
    sb.add_vm(320, dns);
    sb.add_vm(323, dns);
    sb.set_running(323, true);
    sb.add_vm(900, dns);
    for (name, codes, says) in VERDICTS {
        let hold = match name {
            "good-pinned-user-change" => "cicustom: meta=local:snippets/id.yaml\n",
            _ => "",
        };
        sb.set_config(320, format!("{hold}{dns}"));
        let plan = recording(&format!("{name}.json"));
        let run = sb.cli_stdin(["terraform", "check", "--json", "-"], plan);
        let findings = run.json()["findings"].clone();
        let all = findings.as_array().unwrap().iter();
        let found: Vec<_> = all.map(|finding| &finding["code"]).collect();
        assert_eq!(found, codes, "{name}: {findings:#}");
        run.exits(if codes.is_empty() { 0 } else { 2 });
        let text = findings.to_string();
        assert!(says.iter().all(|it| text.contains(it)), "{name}: {text}");
        assert!(!text.contains("reboot_after_update"), "{name}: {text}");
    }
}

#[test]
fn a_refusal_is_no_finding_for_a_token_with_all_the_privileges_that_it_names() {
    let sb = Sandbox::builder().lay_out();
    let check = |name: &str, privileges| {
        let args = [
            "terraform",
            "check",
            "--offline",
            "--token-has",
            privileges,
            "-",
        ];
        sb.cli_stdin(args, recording(&format!("{name}.json")))
    };
    check("download-iso", "Sys.AccessNetwork").exits(2);
    check(
        "download-iso",
        "Sys.AccessNetwork,Datastore.AllocateTemplate",
    )
    .ok();
    check("device-drift", "Sys.Modify").exits(2);
}

#[test]
fn tidy_hides_the_defaults_that_the_first_apply_wrote_and_warns_of_the_guest_agent() {
    let sb = Sandbox::builder().lay_out();
    let path = sb.file("generated.tf", recording("adopt-first-plan.tf"));
    sb.cli(["terraform", "tidy", "generated.tf"])
        .ok()
        .prints("vm.web: added scsi_hardware, operating_system[0].type to ignore_changes")
        .warns("vm.hand has the guest agent on");
    let tidied = fs::read_to_string(path).unwrap();
    assert_eq!(tidied.matches("[scsi_hardware").count(), 1);
}
