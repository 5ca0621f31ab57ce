//! A repeated `cloudinit check` reads no config, and never gives an answer that is out of date.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use pvehatch_tests::{Builder, Sandbox, wait_until};
use serde_json::json;

use crate::*;

const SEED: &str = "/var/lib/vz/images/201/vm-201-cloudinit.qcow2";
const PID_FILE: &str = "/var/run/qemu-server/201.pid";
const RECORD: &str = "/etc/pve/priv/pvehatch/boots/201.json";

fn check(sandbox: &Sandbox) -> Value {
    sandbox.cli(["cloudinit", "check", "--json"]).json()["vms"].take()
}

/// The monitor reads configs too, until it has caught up.
fn await_repeat_without_reads(sandbox: &Sandbox) {
    wait_until("a check opens no config", || {
        let opened = sandbox.opened_in("/etc/pve/qemu-server", || drop(check(sandbox)));
        opened.is_empty()
    });
}

/// Asserts that an edit changes the answer to that of an agent which remembers nothing.
#[track_caller]
fn assert_follows(sandbox: &Sandbox, edit: impl FnOnce()) {
    await_repeat_without_reads(sandbox);
    let before = check(sandbox);
    edit();
    let after = check(sandbox);
    assert_ne!(after, before);
    sandbox.restart_agent();
    assert_eq!(after, check(sandbox));
}

fn with_second_vm(nodes: Builder) -> Sandbox {
    let prepare = |node: &Node| {
        node.write(USER_SNIPPET, "#cloud-config\n");
        add_booted_vm(node, 201, USES_SNIPPET);
        node.add_vm(202, "name: plain\n");
    };
    nodes.prepare(prepare).start()
}

#[test]
fn a_repeat_follows_the_vms_own_files_and_state() {
    let sb = &with_second_vm(Sandbox::builder());
    assert_follows(sb, || sb.set_config(200, sb.config(200) + "ciuser: x\n"));
    assert_follows(sb, || sb.set_config(202, config_like_web(sb, 202, "")));
    assert_follows(sb, || sb.write(USER_SNIPPET, "#cloud-config\n#\n"));
    assert_follows(sb, || sb.write_seed(201));
    assert_follows(sb, || sb.set_running(201, true));
    assert_follows(sb, || fs::write(sb.path(SEED), [1; 40_000]).unwrap());
    sb.write_seed(201);
    let record = |uuid: &str| {
        let generation = "0b5e8a1c-7d42-4f69-8c3e-5a9f2d410200";
        let machine = json!({"uuid": uuid, "created": "1767225600", "generation": generation});
        let time = "2099-01-01T00:00:00Z";
        json!({"format": 1, "machine": machine, "node": "pve1", "time": time, "accounted": time, "basis": "creation"}).to_string()
    };
    let own = record("6f0c2f6e-3b1d-4c57-9a52-0d1c6b7e0201");
    sb.set_running(201, false);
    assert_follows(sb, || sb.write(RECORD, &own));
    assert_follows(sb, || fs::write(sb.path(RECORD), record("other")).unwrap());
    sb.write(RECORD, &own);
    assert_follows(sb, || sb.remove(RECORD));

    // QEMU is launched anew after the record's time, and then dies and leaves its pid file.
    let part = json!({"sha1": "0", "text": ""});
    let dns = json!({"nameservers": [], "search": []});
    let seed = json!({"format": "nocloud", "instance_id": "earlier", "user": part, "network": part, "dns": dns});
    let basis = json!({"seed_disk": {"seed": seed}}).to_string();
    sb.write(RECORD, own.replace("\"creation\"", &basis));
    sb.set_running(201, true);
    let pid_file = fs::File::options().write(true).open(sb.path(PID_FILE));
    let (pid_file, later) = (pid_file.unwrap(), UNIX_EPOCH + Duration::from_secs(1 << 32));
    assert_follows(sb, || pid_file.set_modified(later).unwrap());
    assert_follows(sb, || {
        pid_file.set_len(0).unwrap();
        pid_file.set_modified(later).unwrap();
    });
}

#[test]
fn a_repeat_follows_the_node() {
    let sb = &with_second_vm(Sandbox::builder());
    assert_follows(sb, || sb.set_package_version("qemu-server", "8.0.5"));
    assert_follows(sb, || sb.write(RESOLV_CONF, NEW_DNS));
}

#[test]
fn a_repeat_follows_the_cluster() {
    let sb = &with_second_vm(Sandbox::builder().nodes(2));
    let storages = sb.read("/etc/pve/storage.cfg");
    let shared = storages.replacen("\tcontent", "\tshared 1\n\tcontent", 1);
    assert_follows(sb, || sb.write("/etc/pve/storage.cfg", shared));
    sb.write("/etc/pve/storage.cfg", storages);
    assert_follows(sb, || sb.move_guest(200, 1));
}

#[test]
fn a_repeat_follows_a_node_that_joins() {
    let sb = &with_second_vm(Sandbox::builder().nodes(2).spare_nodes(1));
    assert_follows(sb, || {
        sb.join_cluster(2);
        let published = || sb.exists("/etc/pve/priv/pvehatch/nodes/pve3.json");
        wait_until("it has an agent", published);
    });
}

#[test]
fn a_version_from_before_a_restart_of_pmxcfs_proves_nothing() {
    let sb = &with_second_vm(Sandbox::builder());
    sb.restart_versions();
    let list = sb.read("/etc/pve/.vmlist");
    assert_follows(sb, || {
        sb.set_config(200, sb.config(200) + "ciuser: x\n");
        sb.restart_versions();
        assert_eq!(sb.read("/etc/pve/.vmlist"), list);
    });
}

#[test]
fn a_supposition_is_not_remembered() {
    let sb = &with_second_vm(Sandbox::builder());
    let supposed = || sb.cli_stdin(["cloudinit", "check", "--resolv-conf", "-"], NEW_DNS);
    supposed().exits(2);
    sb.cli(["cloudinit", "check"]).ok();
    supposed().exits(2);
}

#[test]
fn a_seed_without_a_device_is_remembered_until_its_vm_starts() {
    let sb = &Sandbox::builder().stock().start();
    // The sandbox's own start of the VM may fall into the same second as the next.
    let task = "UPID:pve1:0000AAAA:000BBBBB:6A000000:qmstart:200:root@pam: 6A000001 OK\n";
    sb.append("/var/log/pve/tasks/index", task);
    sb.write(RESOLV_CONF, NEW_DNS);
    assert_follows(sb, || {
        sb.tool(["qm", "start", "200"]).ok();
        sb.tool(["qm", "stop", "200"]).ok();
        sb.deactivate_volumes(200);
    });
}
