//! Steps that no planner would write.

use pvehatch_pve::cluster::Members;

use super::*;
use crate::approve;

const TUN: &str = "lxc.mount.entry: /dev/net/tun dev/net/tun none bind,create=file";

#[test]
fn only_a_call_that_changes_gets_a_writer_and_only_with_quorum() {
    let members = |quorate: u8| {
        let text = format!(
            r#"{{"nodename":"a","version":1,"cluster":{{"name":"c","version":1,"nodes":3,"quorate":{quorate}}}}}"#
        );
        Members::parse(text.as_bytes()).unwrap()
    };
    assert!(
        Caller::granted("read_only = true")
            .for_changing("Apply")
            .is_err()
    );
    assert!(Caller::granted("").writer(&members(1)).is_err());
    let caller = Caller::granted("guests = [200]")
        .for_changing("Apply")
        .unwrap();
    assert!(caller.writer(&members(0)).is_err());
    assert!(caller.clone().for_reading().writer(&members(1)).is_err());

    let (writer, mut world) = (caller.writer(&members(1)).unwrap(), World::new("", ""));
    let steps = [world.set(200, "cores", "2")];
    assert!(approve(&writer, &steps, &world.0).is_ok());
    world.0.supposed.insert(id(200), Default::default());
    assert!(approve(&writer, &steps, &world.0).is_err());
}

#[test]
fn no_client_may_keep_up_the_clusters_holds() {
    let volume = "local:snippets/pvehatch-hold-200-b845fa6dd91d.yaml"
        .parse()
        .unwrap();
    let step = Step::HoldUpkeep(pvehatch_model::cloudinit::HoldUpkeep::RemoveRecord(volume));
    World::new("", "").refuses("", step, "only the node's owner");
}

#[test]
fn every_unmet_need_is_returned() {
    let mut world = World::new("", "");
    let steps = [
        world.set(100, "features", "fuse=1,keyctl=1"),
        world.set(100, "dev0", "/dev/kvm"),
    ];
    let refusals = world.refusals("", &steps);
    for flag in [
        "--add-feature fuse",
        "--add-feature keyctl",
        "--add-device /dev/kvm",
    ] {
        assert!(refusals.contains(flag), "{refusals}");
    }
}

#[test]
fn the_old_value_is_the_configs_whatever_the_step_says() {
    let mut world = World::new("", "affinity: 0-1");
    let stale = World::new("", "").set(200, "affinity", "");
    world.refuses("features = ['affinity']", stale, "another writer");
    let Step::SetConfig {
        kind,
        vmid,
        changes,
        ..
    } = World::new("", "").set(200, "args", "")
    else {
        panic!()
    };
    let mut world = World::new("", "args: -S");
    let lying = Step::SetConfig {
        kind,
        vmid,
        digest: world.config(200).digest(),
        changes,
    };
    world.refuses("", lying, "--add-args");
}

#[test]
fn a_cgroup_rule_is_covered_only_by_the_device_that_it_is_for() {
    let mut world = World::new("", "");
    world.device("/dev/net/tun", 10, 200);
    let grant = "devices = ['/dev/net/tun']";
    world.passes(
        grant,
        world.raw(&[], &["lxc.cgroup2.devices.allow: c 10:200 rwm", TUN]),
    );
    for rule in ["c 10:* rwm", "c 1:1 rwm", "b 10:200 rwm", "a"] {
        let step = world.raw(&[], &[&format!("lxc.cgroup2.devices.allow: {rule}"), TUN]);
        world.refuses(grant, step, "--add-lxc-line");
    }
    world.refuses(
        grant,
        world.raw(&[], &["lxc.cgroup2.devices.allow: c 10:200 rwm"]),
        "--add-lxc-line",
    );
}

#[test]
fn the_rule_of_a_device_that_stays_goes_only_if_that_device_is_granted() {
    let rule = "lxc.cgroup2.devices.allow: c 10:* rwm";
    let kvm = "lxc.mount.entry: /dev/kvm dev/kvm none bind,create=file";
    let mut world = World::new(&[rule, TUN, kvm].join("\n"), "");
    world.device("/dev/net/tun", 10, 200);
    world.device("/dev/kvm", 10, 232);
    world.refuses(
        "devices = ['/dev/net/tun']",
        world.raw(&[rule, TUN], &[]),
        "--add-device /dev/kvm",
    );
}

#[test]
fn a_raw_entry_with_options_or_a_target_of_its_own_needs_its_text_approved() {
    let mut world = World::new("", "");
    let grant = "bind_roots = ['/srv/a']\ndevices = ['/dev/net/tun']";
    world.passes(
        grant,
        world.raw(&[], &["lxc.mount.entry: /srv/a a none bind,create=dir"]),
    );
    for entry in [
        "/srv/a a none rbind,dev,suid",
        "/srv/a proc/sys none bind",
        "/dev/net/tun dev/net/tun none rbind,shared",
        "proc a proc defaults",
    ] {
        world.refuses(
            grant,
            world.raw(&[], &[&format!("lxc.mount.entry: {entry}")]),
            "--add-lxc-line",
        );
    }
}

#[test]
fn a_script_is_made_executable_only_under_its_approved_hash() {
    let (mut world, sha256) = (World::new("", ""), "a".repeat(64));
    let step = Step::MakeExecutable {
        volume: "local:snippets/a.sh".parse().unwrap(),
        sha256: sha256.clone(),
    };
    world.refuses("storages = ['local']", step.clone(), "--add-hookscript");
    world.passes(
        &format!("storages = ['local']\nhookscripts = ['{sha256}']"),
        step,
    );
}

#[test]
fn a_vm_is_given_no_file_that_the_agent_stored_for_another() {
    let (mut world, grant) = (World::new("", ""), "storages = ['local']\nsnippets = ['*']");
    let name = |vmid| pvehatch_pve::qemu::ignition::file_name(id(vmid), &"a".repeat(64));
    let snippet = |vmid| format!("vendor=local:snippets/{}", name(vmid));
    let args = |vmid| {
        pvehatch_pve::qemu::ignition::fw_cfg(pvehatch_pve::qemu::ignition::Os::CoreOs, &name(vmid))
    };
    world.passes(grant, world.set(200, "cicustom", &snippet(200)));
    world.passes(grant, world.set(200, "args", &args(200)));
    world.refuses(
        grant,
        world.set(200, "cicustom", &snippet(201)),
        "another VM",
    );
    world.refuses(grant, world.set(200, "args", &args(201)), "another VM");
    world.refuses(
        grant,
        world.set(
            200,
            "cicustom",
            "meta=local:snippets/pvehatch-hold-201-a.yaml",
        ),
        "reserved",
    );
}

#[test]
fn privileged_is_judged_by_the_effective_map_before_and_after_the_steps() {
    let (uids, gids) = ("lxc.idmap: u 0 100000 65536", "lxc.idmap: g 0 100000 65536");
    for (config, is_privileged) in [
        ("unprivileged: 1".to_owned(), false),
        (format!("{uids}\n{gids}"), false),
        (
            "unprivileged: 1\nlxc.include: /usr/share/lxc/config/nesting.conf".to_owned(),
            false,
        ),
        ("unprivileged: 0".to_owned(), true),
        (
            format!("unprivileged: 1\nlxc.idmap: u 0 0 65536\n{gids}"),
            true,
        ),
        (
            format!("unprivileged: 1\n{uids}\n{gids}\nlxc.idmap: g 65536 0 1"),
            true,
        ),
        (format!("unprivileged: 1\n{uids}"), true),
        ("unprivileged: 1\nlxc.idmap:".to_owned(), true),
        (
            "unprivileged: 1\nlxc.include: /etc/lxc/map.conf".to_owned(),
            true,
        ),
    ] {
        let mut world = World::new("", "");
        world.guest(GuestKind::Container, 100, &config);
        let refusals = world.refusals("", &[world.set(100, "cmode", "shell")]);
        assert_eq!(refusals.contains("--privileged"), is_privileged, "{config}");
    }
    let mut world = World::new("", "");
    world.guest(GuestKind::Container, 100, &format!("{uids}\n{gids}"));
    world.refuses("", world.raw(&[uids, gids], &[]), "--privileged");
}
