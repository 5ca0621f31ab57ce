use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use pvehatch_tests::{Run, Sandbox};

use crate::*;

const FOLDER: &str = "/etc/pve/priv/pvehatch/ignition/v1";

fn config(secret: &str) -> String {
    format!(r#"{{"ignition":{{"version":"3.4.0"}},"x":"it's, {secret}"}}"#)
}

fn set(sb: &Sandbox, vmid: &str, content: &str, flags: &[&str]) -> Run {
    sb.cli_stdin([&["ignition", "set", vmid, "-"], flags].concat(), content)
}

fn mode(sb: &Sandbox, path: &str) -> u32 {
    fs::metadata(sb.path(path)).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_config_is_stored_for_root_only_and_joins_the_other_args() {
    let sb = Sandbox::start();
    let own = "-smbios 'type=1,serial=a  b'";
    prepend(&sb, 200, &format!("args: {own}"));
    let run = set(&sb, "200", &config("hunter2"), &[]).ok();
    let path = format!("{FOLDER}/{}", files(&sb, FOLDER)[0]);
    let expected = format!("{own} -fw_cfg name=opt/com.coreos/config,file={path}");
    assert_eq!(setting(&sb, 200, "args"), Some(expected));
    assert_eq!(
        (sb.read(&path), mode(&sb, &path)),
        (config("hunter2"), 0o600)
    );
    assert!(!format!("{run:?} {} {:?}", sb.agent_log(), sb.tool_calls()).contains("hunter2"));

    sb.clear_tool_calls();
    set(&sb, "200", &config("hunter2"), &[]).ok();
    sb.remove(&path);
    set(&sb, "200", &config("hunter2"), &[]).ok();
    assert_eq!((sb.read(&path), calls(&sb)), (config("hunter2"), vec![]));

    set(&sb, "200", &config("new"), &["--os", "flatcar"]).ok();
    assert_has(
        &sb,
        200,
        "args",
        "b' -fw_cfg name=opt/org.flatcar-linux/config,file=",
    );
    assert!(!sb.exists(&path));
    sb.cli(["ignition", "remove", "200"]).ok();
    assert_eq!(setting(&sb, 200, "args").as_deref(), Some(own));
    assert_eq!(files(&sb, FOLDER), [""; 0]);
}

#[test]
fn a_file_stays_while_a_snapshot_or_a_clone_refers_to_it() {
    let sb = Sandbox::start();
    set(&sb, "200", &config("snapshot"), &[]).ok();
    let args = setting(&sb, 200, "args").unwrap();
    sb.set_config(200, sb.config(200) + &format!("\n[old]\nargs: {args}\n"));
    set(&sb, "200", &config("clone"), &[]).ok();
    sb.apply(vm(150, "create: { clone: 200 }")).ok();
    sb.cli(["ignition", "remove", "200"]).ok();
    assert_eq!(files(&sb, FOLDER).len(), 2);
}

#[test]
fn the_file_of_a_destroyed_vm_goes_once_no_apply_can_be_about_to_use_it() {
    let sb = Sandbox::start();
    sb.add_vm(300, "name: gone\n");
    set(&sb, "300", &config("a"), &[]).ok();
    let path = format!("{FOLDER}/{}", files(&sb, FOLDER)[0]);
    sb.remove(sb.config_path(300));
    set(&sb, "200", &config("b"), &[]).ok();
    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 3600);
    File::open(sb.path(&path))
        .unwrap()
        .set_modified(two_days_ago)
        .unwrap();
    set(&sb, "200", &config("c"), &[]).ok();
    assert!(!sb.exists(&path));
}

#[test]
fn a_plan_adds_up_its_configs_less_those_that_they_replace() {
    let sb = Sandbox::start();
    for vmid in [201, 202] {
        sb.add_vm(vmid, "memory: 512\n");
    }
    let manifest = |fill: &str| {
        sb.file("a.ign", config(&fill.repeat(300_000)));
        let vms = [200, 201, 202].map(|id| format!("  {id}: {{ ignition: {{ file: a.ign }} }}\n"));
        format!("vms:\n{}", vms.concat())
    };
    let leave = |room: usize| sb.write(format!("{FOLDER}/other"), vec![0; (32 << 20) - room]);
    leave(700_000);
    sb.plan(manifest("a")).fails("more than 32 MiB");
    sb.apply(manifest("a")).fails("more than 32 MiB");
    assert!(sb.tool_calls().is_empty());

    leave(1_300_000);
    sb.apply(manifest("a")).ok();
    assert!(!sb.plan(manifest("b")).stderr.contains("error"));
}

#[test]
fn a_client_that_has_filled_the_folder_leaves_room_for_another() {
    let sb = Sandbox::start();
    let other = sb.enrol("other", ["--guests", "200"]);
    let name = format!("pvehatch-ignition-201-{}.ign", "a".repeat(64));
    sb.write(format!("{FOLDER}/{name}"), vec![0; 32 << 20]);
    set(&sb, "200", &config("a"), &[]).fails("more than 32 MiB");
    sb.file("a.ign", config("a"));
    sb.cli_as(other, ["ignition", "set", "200", "a.ign"]).ok();
}

#[test]
fn on_the_cloud_init_drive_it_keeps_the_other_snippets() {
    let sb = Sandbox::start();
    sb.write("/var/lib/vz/snippets/net.yaml", "version: 2\n");
    prepend(&sb, 200, "cicustom: network=local:snippets/net.yaml");
    set(&sb, "200", &config("a"), &[]).ok();
    set(&sb, "200", &config("a"), &["--cloud-init", "local"]).ok();
    let name = &files(&sb, "/var/lib/vz/snippets")[1];
    let custom = format!("network=local:snippets/net.yaml,vendor=local:snippets/{name}");
    assert_eq!(setting(&sb, 200, "cicustom"), Some(custom));
    let path = format!("/var/lib/vz/snippets/{name}");
    assert_eq!((sb.read(&path), mode(&sb, &path)), (config("a"), 0o600));
    assert_eq!(
        (setting(&sb, 200, "args"), files(&sb, FOLDER)),
        (None, vec![])
    );

    sb.cli(["ignition", "remove", "200"]).ok();
    assert_eq!(files(&sb, "/var/lib/vz/snippets"), ["net.yaml"]);
    prepend(&sb, 200, "citype: configdrive2");
    set(&sb, "200", &config("a"), &["--cloud-init", "local"]).fails("nocloud");
}

#[test]
fn what_would_not_reach_the_guest_is_refused() {
    let sb = Sandbox::start();
    set(&sb, "200", "variant: fcos\nversion: 1.5.0\n", &[]).fails("butane --strict");
    set(&sb, "200", "{\"ignition\":", &[]).fails("not JSON");
    let base = sb.config(200);
    for (args, cause) in [
        ("-smbios 'open", "never closed"),
        ("-smbios serial=Büro", "would corrupt"),
        (
            "-fw_cfg name=opt/com.coreos/config,file=/root/a.ign",
            "already give an Ignition",
        ),
    ] {
        sb.set_config(200, format!("args: {args}\n{base}"));
        set(&sb, "200", &config("a"), &[]).fails(cause);
    }
    assert_eq!((files(&sb, FOLDER), calls(&sb)), (vec![], vec![]));
}

#[test]
fn a_vm_that_has_booted_gets_a_warning_and_a_new_one_does_not() {
    let sb = Sandbox::start();
    sb.file("a.ign", config("a"));
    sb.add_vm(300, "name: idle\n");
    let ignition = "ignition: { file: a.ign }";
    assert_eq!(warnings(&sb, &vm(300, ignition)), ["may_have_booted"]);
    sb.set_running(300, true);
    assert_eq!(warnings(&sb, &vm(300, ignition)), ["already_booted"]);
    let new = vm(150, &format!("create: {{ preset: coreos }}, {ignition}"));
    assert_eq!(warnings(&sb, &new), [""; 0]);
}

#[test]
fn each_vm_of_a_manifest_leaves_only_its_newest_file() {
    let sb = Sandbox::start();
    (300..303).for_each(|vmid| sb.add_vm(vmid, "name: a\n"));
    for secret in ["old", "new"] {
        sb.file("a.ign", config(secret));
        let vms = (300..303).map(|vmid| format!("  {vmid}: {{ignition: {{file: a.ign}}}}\n"));
        sb.apply(format!("vms:\n{}", String::from_iter(vms))).ok();
    }
    let read = |name| sb.read(format!("{FOLDER}/{name}"));
    let stored = Vec::from_iter(files(&sb, FOLDER).into_iter().map(read));
    assert_eq!(stored, vec![config("new"); 3]);
}
