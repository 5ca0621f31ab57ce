use pvehatch_tests::{Fault, Sandbox, wait_until};

use crate::{Container, TUN_LINES};

fn running() -> Sandbox {
    let sb = Sandbox::builder()
        .grant(["--power", "--unlock", "--feature", "keyctl"])
        .start();
    sb.tool(["pct", "start", "100"]).ok();
    sb
}

fn outcome(sb: &Sandbox, command: &str) -> serde_json::Value {
    sb.run(&format!("{command} --json")).ok().json()["reports"][0]["outcome"].clone()
}

fn actions(sb: &Sandbox) -> String {
    let calls = sb.tool_calls();
    sb.clear_tool_calls();
    calls
        .iter()
        .map(|call| &*call[1])
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn hot_plugged_is_told_from_pending_in_the_plan_and_after() {
    let sb = running();
    for (command, expected) in [
        ("device add 100 tun", "changed"),
        ("device add 100 tun --mode 0666", "pending_restart"),
        ("mount add 100 /srv/media /m", "changed"),
        ("mount remove 100 /m", "pending_restart"),
        ("device add 100 /dev/dri", "pending_restart"),
    ] {
        assert_eq!(
            outcome(&sb, &format!("{command} --dry-run")),
            expected,
            "{command}"
        );
        assert_eq!(outcome(&sb, command), expected, "{command}");
    }
    sb.allow("--add-device /dev/kvm");
    sb.set_package_version("pve-container", "5.2.7");
    assert_eq!(
        outcome(&sb, "device add 100 /dev/kvm --dry-run"),
        "pending_restart"
    );
    assert_eq!(actions(&sb), "set set set set");
}

#[test]
fn a_restart_happens_only_when_asked_for_and_needed() {
    let sb = running();
    sb.run("device add 100 gpu --restart").ok();
    assert_eq!(actions(&sb), "set");
    for settings in [
        "features: { keyctl: true }",
        "devices: { a: { path: tun, raw: true } }",
    ] {
        sb.manage(settings).ok();
        sb.clear_tool_calls();
        sb.manage(settings).ok().warns("still running without");
        assert_eq!(actions(&sb), "");
        sb.manage_and_restart(settings)
            .ok()
            .prints("running → restarted");
        assert_eq!(actions(&sb), "shutdown start");
        sb.manage_and_restart(settings).ok();
        assert_eq!(actions(&sb), "");
    }
    assert!(sb.is_running(100) && !sb.config(100).contains("pending"));
}

#[test]
fn a_restart_without_the_grant_is_refused_before_any_change() {
    let sb = Sandbox::start();
    sb.set_running(100, true);
    sb.assert_refused(|sb| sb.run("device add 100 tun --raw --restart"), "--power");
    for command in ["start", "shutdown", "restart"] {
        sb.run(&format!("guest {command} 100")).fails("--power");
    }
    sb.run("guest unlock 100 --lock backup").fails("--unlock");
    assert_eq!(actions(&sb), "");
}

#[test]
fn a_container_that_does_not_start_gets_its_settings_back_and_runs_again() {
    let sb = running();
    let line = "lxc.apparmor.profile: absent";
    sb.grant(["--add-lxc-line", line]);
    sb.fault(
        "pct start 100",
        Fault::Times(1, Box::new(Fault::Fail("no such profile".into()))),
    );
    sb.add_lines(TUN_LINES);
    let before = sb.config(100);
    let settings = format!(
        "lxc: ['{line}'], features: {{ keyctl: true }}, devices: {{ a: {{ path: gpu }} }}, \
         delete: [tun]"
    );
    let failed = sb
        .manage_and_restart(&settings)
        .fails("put back, and it is running again");
    failed.warns("no such profile");
    assert_eq!((sb.config(100), sb.is_running(100)), (before, true));
}

#[test]
fn what_an_earlier_apply_left_pending_is_put_back_too() {
    let sb = running();
    let line = "lxc.apparmor.profile: absent";
    sb.grant(["--add-lxc-line", line]);
    sb.fault(
        "pct start 100",
        Fault::Times(1, Box::new(Fault::Fail("no such profile".into()))),
    );
    let before = sb.config(100);
    let settings = format!("lxc: ['{line}'], features: {{ keyctl: true }}");
    sb.manage(&settings).ok();
    sb.restart_agent();
    sb.manage_and_restart(&settings).fails("running again");
    assert_eq!((sb.config(100), sb.is_running(100)), (before, true));
}

#[test]
fn a_container_that_does_not_shut_down_is_left_running() {
    let sb = running();
    sb.fault(
        "pct shutdown 100",
        Fault::Fail("container did not stop".into()),
    );
    sb.manage_and_restart("features: { keyctl: true }")
        .fails("wait for a restart");
    assert_eq!(actions(&sb), "set shutdown");
    assert!(sb.is_running(100));
}

#[test]
fn containers_and_vms_start_restart_and_shut_down_once() {
    let sb = Sandbox::builder().grant(["--power"]).start();
    for vmid in [100, 200] {
        sb.set_running(vmid, false);
        for (command, expected, runs) in [
            ("start --dry-run", "", false),
            ("start", "start", true),
            ("start", "", true),
            ("restart", "shutdown start", true),
            ("shutdown --timeout 5", "shutdown", false),
            ("shutdown", "", false),
        ] {
            sb.run(&format!("guest {command} {vmid}")).ok();
            assert_eq!(
                (&*actions(&sb), sb.is_running(vmid)),
                (expected, runs),
                "{command}"
            );
        }
    }
    sb.fault("pct start 100", Fault::DoNothing);
    sb.run("guest start 100").fails("had no effect");
    sb.run("guest shutdown 100 --timeout 0").fails("1 to 3600");
}

#[test]
fn a_guest_under_ha_is_waited_for_and_a_disabled_one_is_not_started() {
    let sb = running();
    sb.write("/etc/pve/ha/resources.cfg", "ct: 100\n\tstate started\n");
    // Under HA the tool only files a request.
    sb.fault("pct shutdown 100", Fault::DoNothing);
    let restart = sb.spawn_cli(["guest", "restart", "100"]);
    wait_until("the request", || !sb.tool_calls().is_empty());
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(actions(&sb), "shutdown");
    sb.set_running(100, false);
    restart.wait().ok().warns("HA manages container 100");
    assert_eq!(actions(&sb), "start");
    sb.write("/etc/pve/ha/resources.cfg", "ct: 100\n\tstate disabled\n");
    sb.run("guest restart 100").fails("disabled in HA");
}

#[test]
fn unlock_clears_only_the_named_lock_and_only_when_no_task_runs() {
    let sb = running();
    sb.add_lines("lock: backup");
    sb.assert_refused(|sb| sb.run("guest unlock 100"), "--lock backup");
    sb.assert_refused(
        |sb| sb.run("guest unlock 100 --lock snapshot"),
        "is locked (backup)",
    );
    let process = |started| format!("4660 (task) x) S{} {started} 0\n", " 0".repeat(18));
    let list = |subject| {
        let task = format!("UPID:pve1:00001234:000000FF:65000000:vzdump:{subject}:root@pam: 0\n");
        sb.write("/var/log/pve/tasks/active", task);
    };
    let unlock = |sb: &Sandbox| sb.run("guest unlock 100 --lock backup");
    sb.write("/proc/4660/stat", process(255));
    for subject in ["100", ""] {
        list(subject);
        sb.assert_refused(unlock, "a vzdump task is running");
    }
    list("1000");
    sb.run("guest unlock 100 --lock backup --dry-run")
        .ok()
        .prints("- lock");
    // The task has died, and its process id has been used again.
    list("100");
    sb.write("/proc/4660/stat", process(999));
    unlock(&sb).ok();
    assert!(!sb.config(100).contains("lock:"));
    sb.set_config(200, format!("lock: migrate\n{}", sb.config(200)));
    sb.run("guest unlock 200 --lock migrate").ok();
    assert!(!sb.config(200).contains("lock:"));
}

#[test]
fn raw_lines_that_wait_for_a_restart_are_told_of_however_the_manifest_spells_them() {
    let sb = Sandbox::start();
    sb.set_running(100, true);
    for entry in [
        "devices: {a: {path: tun RAW}}",
        "mounts: {a: {source: /srv, target: /srv RAW}}",
    ] {
        let manifest = |raw| format!("containers: {{100: {{{}}}}}", entry.replace(" RAW", raw));
        sb.apply(manifest(", raw: true")).ok();
        sb.plan(manifest(""))
            .ok()
            .prints("No changes")
            .warns("restart");
    }
}
