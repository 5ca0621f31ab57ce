//! `qm` dies inside a create or a clone. A rerun removes that work, and nobody else's.

use std::fs;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvehatch_tests::{Fault, Sandbox, wait_until};

/// A cloud-init drive and two disks, which Proxmox allocates in that order.
fn new_vm(vmid: u32, storage: &str) -> String {
    format!(
        "vms: {{ {vmid}: {{ create: {{ preset: cloud, storage: {storage} }}, name: new, template: true,
                            disks: {{ scsi0: {{ size: 1M }}, scsi1: {{ size: 1M }} }} }} }}"
    )
}

fn clone(full: bool) -> String {
    format!("vms: {{ 150: {{ create: {{ clone: 160, full: {full} }}, name: new }} }}")
}

/// Each way to make VM 150, on a node that is ready for it.
fn each_way(storage: &str, test: impl Fn(&Sandbox, &str)) {
    for manifest in [new_vm(150, storage), clone(true), clone(false)] {
        let sb = node(storage);
        println!("{manifest}");
        test(&sb, &manifest);
    }
}

fn node(storage: &str) -> Sandbox {
    let sb = match storage {
        "local" => Sandbox::start(),
        _ => Sandbox::builder().stock().start(),
    };
    sb.apply(new_vm(160, storage)).ok();
    sb
}

fn volumes(sb: &Sandbox, storage: &str) -> Vec<String> {
    let listed = sb.tool(["pvesm", "list", storage, "--vmid", "150"]).ok();
    let ids = listed.stdout.lines().skip(1);
    ids.map(|it| it.split(' ').next().unwrap().into()).collect()
}

fn die_at(sb: &Sandbox, manifest: &str, volume: u32) {
    sb.fault("qm", Fault::DieAtVolume(volume));
    sb.apply(manifest).fails("died before VM 150 was complete");
    sb.clear_faults();
    assert!(sb.config(150).contains("lock: c"));
}

/// Leaves `qm` at work, with no agent that waits for it.
fn orphan_at(sb: &Sandbox, manifest: &str, volume: u32) {
    sb.fault("qm", Fault::HangAtVolume(volume));
    sb.file("m.yaml", manifest);
    let client = sb.spawn_cli(["apply", "-f", "m.yaml"]);
    wait_until("qm is at that volume", || sb.exists("/run/hanging"));
    sb.kill_agent();
    client.kill();
    sb.clear_faults();
    sb.start_agent();
}

fn kill_tools(sb: &Sandbox) {
    for pid in sb.tool_processes() {
        kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).unwrap();
    }
    wait_until("qm has gone", || sb.tool_processes().is_empty());
}

#[track_caller]
fn assert_whole(sb: &Sandbox, manifest: &str) {
    let config = sb.config(150);
    let has = |line| config.contains(line);
    assert!(
        ["name: new\n", "scsi0: ", "scsi1: ", "cloudinit"]
            .into_iter()
            .all(has),
        "{config}"
    );
    assert!(!has("lock:"), "{config}");
    sb.clear_tool_calls();
    sb.apply(manifest).ok();
    assert!(sb.tool_calls().is_empty());
}

/// Asserts that a rerun fails and touches nothing.
#[track_caller]
fn assert_left_alone(sb: &Sandbox, manifest: &str, refusal: &str) {
    let before = (sb.config(150), volumes(sb, "local"));
    sb.apply(manifest).fails(refusal);
    assert_eq!((sb.config(150), volumes(sb, "local")), before);
}

#[test]
fn a_rerun_finishes_after_a_death_at_each_volume_and_leaves_nothing_behind() {
    for storage in ["local", "local-lvm"] {
        each_way(storage, |sb, manifest| {
            for volume in 1..=3 {
                die_at(sb, manifest, volume);
                assert_eq!(volumes(sb, storage).len(), volume as usize);
            }
            assert!(sb.plan(manifest).stdout.contains("unfinished"));
            assert_eq!(volumes(sb, storage).len(), 3);
            sb.apply(manifest).ok();
            assert_whole(sb, manifest);
            assert_eq!(volumes(sb, storage).len(), 3);
        });
    }
}

#[test]
fn volumes_from_before_or_after_the_dead_command_are_kept() {
    let (sb, manifest) = (node("local"), clone(true));
    let id = |number| format!("local:150/vm-150-disk-{number}.raw");
    sb.add_volume(&id(7), 1 << 20);
    die_at(&sb, &manifest, 2);
    sb.add_volume(&id(8), 1 << 20);
    let rerun = sb.apply(&manifest).ok();
    assert!(
        rerun.to_string().contains(&format!("pvesm free {}", id(8))),
        "{rerun}"
    );
    assert_whole(&sb, &manifest);
    let left = volumes(&sb, "local");
    assert!(
        left.len() == 5 && left.contains(&id(7)) && left.contains(&id(8)),
        "{left:?}"
    );
}

#[test]
fn a_volume_that_another_guest_has_taken_up_is_kept() {
    let (sb, manifest) = (node("local"), clone(true));
    die_at(&sb, &manifest, 2);
    let disk = volumes(&sb, "local").pop().unwrap();
    sb.set_config(200, format!("unused0: {disk}\n{}", sb.config(200)));
    sb.apply(&manifest).ok();
    assert!(volumes(&sb, "local").contains(&disk) && !sb.config(150).contains(&disk));
}

#[test]
fn a_qm_that_still_runs_is_left_alone_and_an_unseen_death_keeps_doubtful_disks() {
    each_way("local", |sb, manifest| {
        orphan_at(sb, manifest, 3);
        assert_left_alone(sb, manifest, "is locked");
        kill_tools(sb);
        let rerun = sb.apply(manifest).ok();
        assert_whole(sb, manifest);
        // A clone's config had named its first disk, and a create's had named none.
        let doubtful = if manifest.contains("clone") { 1 } else { 2 };
        assert_eq!(
            rerun.to_string().matches("pvesm free").count(),
            doubtful,
            "{rerun}"
        );
        assert_eq!(volumes(sb, "local").len(), 3 + doubtful);
    });
}

#[test]
fn an_unseen_death_at_the_first_volume_leaves_nothing_behind() {
    each_way("local-lvm", |sb, manifest| {
        orphan_at(sb, manifest, 1);
        kill_tools(sb);
        sb.apply(manifest).ok();
        assert_whole(sb, manifest);
        assert_eq!(volumes(sb, "local-lvm").len(), 3);
    });
}

#[test]
fn someone_elses_dead_creation_is_left_alone() {
    let (sb, manifest) = (node("local"), new_vm(150, "local"));
    let write_later = || {
        sb.add_vm(150, "lock: create\n");
        let config = fs::File::open(sb.path(sb.config_path(150))).unwrap();
        config
            .set_modified(SystemTime::now() + Duration::from_secs(600))
            .unwrap();
    };
    let forget = || {
        sb.remove(sb.config_path(150));
        let _ = fs::remove_dir_all(sb.path("/var/lib/vz/images/150"));
    };
    write_later();
    assert_left_alone(&sb, &manifest, "is locked");

    // Nor does it help that this agent once died on the same id, seen or unseen.
    forget();
    die_at(&sb, &manifest, 2);
    write_later();
    assert_left_alone(&sb, &manifest, "is locked");
    forget();
    orphan_at(&sb, &manifest, 2);
    kill_tools(&sb);
    write_later();
    assert_left_alone(&sb, &manifest, "is locked");
    sb.set_config(150, "lock: create\nname: theirs\n");
    assert_left_alone(&sb, &manifest, "is locked");
}

#[test]
fn half_a_clone_that_was_unlocked_is_neither_removed_nor_taken_for_whole() {
    let (sb, manifest) = (node("local"), clone(true));
    die_at(&sb, &manifest, 3);
    sb.tool(["qm", "unlock", "150"]).ok();
    assert_left_alone(&sb, &manifest, "it may lack disks");
}

const USERS: &str = "/etc/pve/user.cfg";

/// [`each_way`], into a pool.
fn each_way_into_a_pool(test: impl Fn(&Sandbox, &str)) {
    each_way("local", |sb, manifest| {
        sb.write(USERS, "pool:lab::::\n");
        sb.grant(["--add-pool", "lab"]);
        test(sb, &manifest.replace("create: {", "create: { pool: lab,"));
    });
}

/// Leaves the VM unlocked and outside its pool.
fn die_unlocked(sb: &Sandbox, manifest: &str) {
    sb.fault("qm", Fault::DieUnlocked);
    sb.fault("pveum pool", Fault::Fail("out of order".into()));
    sb.apply(manifest).fails("out of order");
    sb.clear_faults();
}

#[test]
fn a_rerun_gives_a_vm_its_pool_after_a_death_past_the_unlock_and_only_once() {
    each_way_into_a_pool(|sb, manifest| {
        die_unlocked(sb, manifest);
        sb.apply(manifest).ok().prints("lab");
        assert!(sb.read(USERS).contains("pool:lab::150:"));
        sb.write(USERS, "pool:lab::::\n");
        assert_whole(sb, manifest);
    });
}

#[test]
fn a_vm_that_the_owner_has_placed_meanwhile_is_not_placed_again() {
    each_way_into_a_pool(|sb, manifest| {
        die_unlocked(sb, manifest);
        sb.write(USERS, "pool:lab::::\npool:theirs::150::\n");
        sb.apply(manifest).ok();
        sb.write(USERS, "pool:lab::::\n");
        assert_whole(sb, manifest);
    });
}

#[test]
fn a_rerun_makes_anew_a_disk_in_which_qm_set_died_and_names_the_half() {
    for storage in ["local", "local-lvm"] {
        let sb = node(storage);
        sb.add_vm(150, "name: old\n");
        let config = sb.config(160);
        let source = config.lines().find_map(|it| it.strip_prefix("scsi0: "));
        let source = source.unwrap().split(',').next().unwrap();
        let disk = format!("{{ image: '{source}', storage: {storage} }}");
        let manifest = format!("vms: {{ 150: {{ disks: {{ scsi0: {disk}, scsi1: {disk} }} }} }}");
        sb.fault("qm set", Fault::DieAtVolume(2));
        sb.apply(&manifest).fails("died while it made a disk");
        sb.clear_faults();
        let half = volumes(&sb, storage).pop().unwrap();

        let rerun = sb
            .apply(&manifest)
            .ok()
            .warns(&format!("pvesm free {half}"));
        assert_eq!(rerun.stderr.matches("pvesm free").count(), 1, "{rerun}");
        let config = sb.config(150);
        assert!(config.contains("scsi0: ") && config.contains("scsi1: "));
        assert!(!config.contains("[PENDING]") && !config.contains(&half));
        assert_eq!(volumes(&sb, storage).len(), 3);
        let later = sb.apply("vms: { 150: { cores: 3 } }").ok();
        assert!(!later.stderr.contains("pvesm free"), "{later}");
    }
}
