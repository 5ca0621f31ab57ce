//! Nothing is written that cannot start, and a change that fails says what happened.

use pvehatch_tests::{Fault, Sandbox};

use crate::{Container, STICK, TUN_LINES, VOLUME};

fn with_power() -> Sandbox {
    Sandbox::builder().grant(["--power"]).start()
}

#[test]
fn an_inner_mount_gets_a_higher_slot_than_the_outer_one_in_either_order_of_adding() {
    for targets in [["/m", "/m/in"], ["/m/in", "/m"]] {
        let sb = Sandbox::start();
        for target in targets {
            sb.run(&format!("mount add 100 /srv/media {target}")).ok();
        }
        sb.assert_line("mp254: /srv/media,mp=/m,replicate=0");
        sb.assert_line("mp255: /srv/media,mp=/m/in,replicate=0");
        sb.run("mount add 100 /srv/media /m")
            .ok()
            .prints("No changes");
    }
}

#[test]
fn a_plan_is_refused_for_the_fault_that_it_brings_and_warns_of_one_that_is_there() {
    let sb = with_power();
    sb.add_lines(&VOLUME.replace("mp=/data", "mp=/data/db,ro=1"));
    sb.assert_refused(
        |sb| sb.run("mount add 100 /srv/media /data"),
        "hides the volume at /data/db",
    );
    sb.assert_refused(
        |sb| sb.run("mount add 100 /srv/media /data/db/in"),
        "read-only volume",
    );
    sb.run("device add 100 /dev/dri").ok();
    sb.assert_refused(
        |sb| sb.run("device add 100 /dev/dri/renderD128"),
        "a raw line mounts /dev/dri",
    );

    sb.add_lines("lxc.idmap: u 0 100000 65536");
    sb.allow("--privileged");
    sb.run("device add 100 tun").ok().warns("lacks gid 0");
    sb.run("doctor 100").exits(2).prints("id_map_invalid");
    sb.run("guest start 100").fails("lacks gid 0");
}

#[test]
fn a_failed_start_shows_the_cause_that_lxc_prints() {
    let sb = with_power();
    // With a hook, which may make the source, the start is tried.
    sb.add_lines("lxc.hook.pre-start: /bin/true\nlxc.mount.entry: /absent x none bind,create=dir");
    sb.run("guest start 100")
        .fails("Failed to mount \"/absent\"");
}

#[test]
fn a_running_containers_device_is_converted_or_moved_only_while_it_is_stopped() {
    let sb = with_power();
    sb.add_lines(TUN_LINES);
    sb.tool(["pct", "start", "100"]).ok();
    sb.run("device convert 100 --dry-run")
        .ok()
        .warns("must be stopped");
    sb.assert_refused(|sb| sb.run("device convert 100"), "must be stopped");
    sb.clear_tool_calls();
    sb.run("device convert 100 --restart").ok();
    let verbs = Vec::from_iter(sb.tool_calls().into_iter().map(|it| it[1].clone()));
    assert_eq!(verbs, ["shutdown", "set", "start"]);
    assert!(!sb.config(100).contains("lxc."));

    let moved = "devices: { dev3: { path: tun } }, delete: [dev255]";
    sb.assert_refused(|sb| sb.manage(moved), "must be stopped");
    sb.manage_and_restart(moved).ok();
    sb.assert_line("dev3: /dev/net/tun");
    assert!(sb.is_running(100));
}

#[test]
fn a_conversion_that_is_pending_is_finished_by_converting_again_with_a_restart() {
    let sb = with_power();
    sb.tool(["pct", "start", "100"]).ok();
    sb.add_lines("\n[pve:pending]\ndev255: /dev/net/tun");
    sb.run("device convert 100 --restart").ok();
    assert!(!sb.config(100).contains("pending"));
}

#[test]
fn a_failed_hot_plug_gives_proxmoxs_message_and_a_restart_gets_past_it() {
    let sb = with_power();
    sb.tool(["pct", "start", "100"]).ok();
    sb.fault("pct set 100", Fault::HotplugFails("failed to mknod".into()));
    sb.assert_refused(|sb| sb.run("device add 100 tun"), "failed to mknod");
    sb.run("device add 100 tun --restart").ok();
    sb.assert_line("dev255: /dev/net/tun");
    assert!(sb.is_running(100));
    sb.run("device add 100 tun --mode 0660")
        .ok()
        .prints("No changes");
}

#[test]
fn a_tool_that_fails_after_it_has_written_has_made_its_change() {
    let sb = Sandbox::start();
    sb.add_lines("dev0: /dev/ttyUSB7");
    sb.run("mount add 100 /srv/media /m")
        .ok()
        .warns("the config is as wanted, though");
}

#[test]
fn converting_keeps_a_devices_group_and_leaves_what_a_slot_cannot_hold() {
    let sb = Sandbox::builder()
        .grant(["--privileged", "--usb", "10c4:ea60"])
        .start();
    sb.plug_in_stick();
    sb.set_config(100, sb.config(100).replace("unprivileged: 1\n", ""));
    let entry = |name: &str| {
        format!("lxc.mount.entry: /dev/{name} dev/{name} none bind,optional,create=file")
    };
    sb.add_lines(
        &[
            TUN_LINES,
            "lxc.cgroup2.devices.allow: c 188:* rwm",
            &entry("ttyUSB0"),
            &entry("ttyACM0"),
        ]
        .join("\n"),
    );
    let is_root = pvehatch_tests::require_root();
    if is_root {
        std::os::unix::fs::chown(sb.path("/dev/net/tun"), None, Some(20)).unwrap();
    }
    sb.run("device convert 100").ok();
    sb.assert_line(&entry("ttyUSB0"));
    sb.assert_line(&entry("ttyACM0"));
    assert!(sb.config(100).contains(if is_root {
        "dev255: /dev/net/tun,gid=20"
    } else {
        "dev255"
    }));
}

#[test]
fn a_name_by_order_of_discovery_draws_a_warning_with_the_stable_one() {
    let sb = Sandbox::builder().grant(["--usb", "10c4:ea60"]).start();
    sb.plug_in_stick();
    sb.run("device add 100 /dev/ttyUSB0").ok().warns(STICK);
    assert_eq!(sb.run("device add 100 /dev/dri/renderD128").ok().stderr, "");
}

#[test]
fn a_replicated_container_takes_a_new_bind() {
    let sb = Sandbox::start();
    sb.add_replication_job(100, "pve2");
    sb.run("mount add 100 /srv/media /m").ok();
}
