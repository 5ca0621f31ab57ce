//! One client takes all that it may, and the others still get their turn.

use pvehatch_tests::{Background, Fault, Sandbox, wait_until};

use crate::{ADD_TUN, HAS_TUN, with_containers};

fn add_tun(sb: &Sandbox, vmid: u32) -> Background {
    sb.spawn_cli(["device", "add", &vmid.to_string(), "/dev/net/tun"])
}

/// The default client, with the only place for a tool.
fn stuck(settings: &str) -> (Sandbox, Background) {
    let settings = format!("[limits]\ntool_processes = 1\n{settings}");
    let sb = with_containers(&settings, 1000..1002);
    sb.fault("pct set 1000", Fault::Hang);
    let client = add_tun(&sb, 1000);
    wait_until("the tool has started", || !sb.tool_calls().is_empty());
    (sb, client)
}

/// Returns once it has said that it waits for this.
fn waiting(sb: &Sandbox, vmid: u32, cause: &str) -> Background {
    let client = add_tun(sb, vmid);
    wait_until("it is told why", || client.stderr().contains(cause));
    client
}

#[test]
fn a_client_with_every_call_and_tool_holds_up_only_itself() {
    let (sb, first) = stuck("calls = 2");
    let quiet = sb.enrol("quiet", ["--guests", "100", "--device", "/dev/net/tun"]);
    let second = waiting(&sb, 1001, "limit of 1 tool processes");
    sb.cli(ADD_TUN).fails("limits.calls");
    sb.cli_as(quiet, ADD_TUN).ok();
    assert!(!sb.config(1001).contains(HAS_TUN));
    sb.clear_faults();
    first.wait().ok();
    second.wait().ok();
}

#[test]
fn waiters_whose_callers_have_gone_free_their_calls_and_change_nothing() {
    let (sb, first) = stuck("calls = 2");
    for (vmid, cause) in [(1000, "an earlier call"), (1001, "tool processes")] {
        waiting(&sb, vmid, cause).kill();
        wait_until("its call is free", || sb.cli(["status"]).code == 0);
    }
    sb.clear_faults();
    first.wait().ok();
    assert!(sb.stop_agent().success());
    assert_eq!(sb.tool_calls().len(), 1);
}

#[test]
fn alert_mail_waits_for_no_tool() {
    let (sb, _first) = stuck("");
    let other = sb.enrol("other", ["--guests", "1001", "--device", "/dev/net/tun"]);
    sb.fault("pct set 1001", Fault::Hang);
    let mut command = sb.command("pvehatch");
    command.args(["device", "add", "1001", "/dev/net/tun"]);
    let _reserve = Background::start(command.env("PVEHATCH_CONFIG", other));
    wait_until("the reserve is taken too", || sb.tool_calls().len() == 2);
    sb.write("/etc/resolv.conf", "nameserver 192.0.2.99\n");
    wait_until("the mail is sent", || sb.exists("/var/mail/root"));
    sb.clear_faults();
}

#[test]
fn a_creation_that_never_got_a_place_leaves_no_note_that_could_pass_for_proof() {
    let (sb, first) = stuck("");
    sb.file("vm.yaml", "vms: {150: {create: {storage: local}}}");
    let creation = sb.spawn_cli(["apply", "-f", "vm.yaml"]);
    wait_until("it waits", || creation.stderr().contains("tool processes"));
    assert!(!sb.exists("/var/lib/pvehatch/creations/150.json"));
    sb.clear_faults();
    first.wait().ok();
    creation.wait().ok();
}

#[test]
fn a_waiting_change_ends_if_its_own_guest_has_left_the_pool() {
    let (sb, first) = stuck("");
    sb.add_container(1002, sb.config(100));
    sb.write("/etc/pve/user.cfg", "pool:lab::1001,1002::\n");
    sb.grant(["--remove-guests", "1001-1999", "--add-pool", "lab"]);
    let [gone, kept] = [1001, 1002].map(|vmid| waiting(&sb, vmid, "tool processes"));
    sb.write("/etc/pve/user.cfg", "pool:lab::1002::\n");
    sb.clear_faults();
    gone.wait().fails("may not use guest 1001");
    assert!(!sb.config(1001).contains(HAS_TUN));
    kept.wait().ok();
    first.wait().ok();
}

#[test]
fn the_acl_of_a_client_with_every_tool_is_still_kept_up() {
    let (sb, _first) = stuck("");
    sb.grant(["--api"]);
    sb.spawn_cli(["run", "--", "true"]).wait().ok();
    assert!(sb.tool_calls().iter().any(|argv| argv[0] == "perl"));
    sb.clear_faults();
}
