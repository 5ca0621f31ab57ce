//! A call that is no longer wanted finishes what it has begun, and begins nothing more.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use pvehatch_tests::{Background, Fault, Sandbox, wait_until};

use crate::{HAS_TUN, with_containers};

const GUESTS: Range<u32> = 1000..1010;
/// As many as one manifest changes at once.
const FIRST: [u32; 4] = [1000, 1001, 1002, 1003];
const TUN: &str = "{ devices: { dev0: { path: /dev/net/tun } } }";

fn manifest(vmids: Range<u32>, settings: &str) -> String {
    let guests = vmids.map(|vmid| format!("  {vmid}: {settings}\n"));
    format!("containers:\n{}", String::from_iter(guests))
}

/// An apply of ten containers, whose first four are stuck in `pct`.
fn under_way() -> (Sandbox, Background) {
    let sb = with_containers("", GUESTS);
    sb.fault("pct set", Fault::Hang);
    sb.file("m.yaml", manifest(GUESTS, TUN));
    let client = sb.spawn_cli(["apply", "-f", "m.yaml"]);
    wait_until("four have begun", || sb.tool_calls().len() == FIRST.len());
    (sb, client)
}

fn changed(sb: &Sandbox) -> Vec<u32> {
    Vec::from_iter(GUESTS.filter(|vmid| sb.config(*vmid).contains(HAS_TUN)))
}

#[test]
fn ctrl_c_says_which_guests_are_finished_and_which_are_not_begun() {
    let (sb, client) = under_way();
    client.signal(Signal::SIGINT);
    let finishing = "pve1 finishes guest 1000, guest 1001, guest 1002, guest 1003, and begins";
    wait_until("it says so", || client.stderr().contains(finishing));
    sb.clear_faults();
    (client.wait().exits(130))
        .prints("Result: 4 changed, 6 not begun.")
        .warns("[4/10]")
        .warns("not begun: container 1004-1009\n  run the same command again");
    assert_eq!(changed(&sb), FIRST);
    assert_eq!(sb.agent_log().matches("was interrupted").count(), 1);
}

#[test]
fn ctrl_c_promises_no_guest_that_only_waits_for_a_tool() {
    let sb = with_containers("[limits]\ntool_processes = 1", GUESTS);
    sb.fault("pct set", Fault::Hang);
    sb.file("m.yaml", manifest(GUESTS, TUN));
    let client = sb.spawn_cli(["apply", "-f", "m.yaml"]);
    wait_until("some wait", || client.stderr().contains("tool processes"));
    client.signal(Signal::SIGINT);
    wait_until("it answers", || client.stderr().contains("finishes"));
    sb.clear_faults();
    let ended = client.wait().exits(130).prints("1 changed, 9 not begun");
    ended.warns(&format!("finishes guest {}, and begins", changed(&sb)[0]));
}

#[test]
fn after_a_second_ctrl_c_a_later_apply_still_has_the_last_word() {
    let (sb, mut client) = under_way();
    wait_until("it has left", || {
        client.signal(Signal::SIGINT);
        client.has_ended()
    });
    // As the configs are now, this has nothing to do.
    sb.file("undo.yaml", manifest(GUESTS, "{ delete: [dev0] }"));
    let later = sb.spawn_cli(["apply", "-f", "undo.yaml"]);
    let waits = "waiting on pve1: guest 1000 is still being changed by an earlier call";
    wait_until("it is told why", || later.stderr().contains(waits));
    sb.clear_faults();
    later.wait().ok();
    assert!(sb.stop_agent().success());
    assert!(changed(&sb).is_empty());
    assert_eq!(sb.tool_calls().len(), 2 * FIRST.len());
}

#[test]
fn no_further_guest_is_begun_once_the_caller_has_gone() {
    let (sb, client) = under_way();
    client.kill();
    // By the time that this is answered, the agent has seen the other connection close.
    sb.cli(["status"]).ok();
    sb.clear_faults();
    wait_until("it stops", || sb.agent_log().contains("caller has gone"));
    assert!(sb.stop_agent().success());
    assert_eq!(changed(&sb), FIRST);
}

#[test]
fn no_further_guest_is_begun_once_the_grant_has_narrowed() {
    let (sb, client) = under_way();
    sb.grant(["--remove-guests", "1999"]);
    sb.clear_faults();
    (client.wait().fails("has been narrowed")).warns("not begun: container 1004-1009");
    assert_eq!(changed(&sb), FIRST);
}

#[test]
fn a_revocation_is_told_once_and_no_rerun_is_advised() {
    let (sb, client) = under_way();
    sb.agent_cli(["client", "revoke", "sandbox"]).ok();
    sb.clear_faults();
    let run = client.wait().fails("1009");
    assert_eq!(run.stderr.matches("error: ").count(), 1, "{run}");
    assert!(!run.stderr.contains("same command again"), "{run}");
    run.warns("revoked");
}

#[test]
fn a_revocation_that_cuts_the_call_off_is_told_once_too() {
    let sb = with_containers("", GUESTS);
    sb.fault("pct set 1001", Fault::Hang);
    sb.file("m.yaml", manifest(1000..1003, TUN));
    sb.fault("pct set 1002", Fault::Hang);
    let client = sb.spawn_cli(["apply", "-f", "m.yaml"]);
    wait_until("one is done", || client.stderr().contains("container 1000"));
    sb.agent_cli(["client", "revoke", "sandbox"]).ok();
    let run = client.wait().fails("not finished: container 1001-1002");
    sb.clear_faults();
    assert_eq!(run.stderr.matches("error: ").count(), 1, "{run}");
    assert!(!run.stderr.contains("same command again"), "{run}");
}

#[test]
fn what_was_written_as_the_grant_went_is_reported_as_changed() {
    let (sb, client) = under_way();
    sb.grant(["--remove-guests", "1000-1999"]);
    sb.clear_faults();
    client.wait().exits(1).prints("4 changed, 6 not begun");
    assert_eq!(changed(&sb), FIRST);
}

#[test]
fn no_further_guest_is_begun_once_the_agent_is_stopping() {
    let (sb, client) = under_way();
    sb.agent().signal(Signal::SIGTERM).unwrap();
    wait_until("new calls are refused", || sb.cli(["status"]).code == 1);
    sb.clear_faults();
    (client.wait().fails("the agent is stopping")).warns("not begun: container 1004-1009");
    assert_eq!(changed(&sb), FIRST);
}

#[test]
fn each_guest_is_shown_as_it_ends() {
    let sb = with_containers("", GUESTS);
    sb.fault("pct set 1001", Fault::Hang);
    sb.file("m.yaml", manifest(1000..1002, TUN));
    let client = sb.spawn_cli(["apply", "-f", "m.yaml"]);
    wait_until("the first is shown", || {
        client.stderr().contains("[1/2] container 1000")
    });
    sb.clear_faults();
    client.wait().ok().warns("[2/2] container 1001");
}

#[test]
fn an_abandoned_plan_reads_no_further_guest() {
    let sb = with_containers("[limits]\ncalls = 1", 0..0);
    // A read of a FIFO blocks, so a plan that went on to the second would keep the only call.
    let paths = [1000, 1001].map(|vmid| sb.path(format!("/etc/pve/lxc/{vmid}.conf")));
    for path in &paths {
        mkfifo(path, Mode::S_IRWXU).unwrap();
    }
    sb.refresh_vmlist();
    sb.file("m.yaml", manifest(1000..1002, TUN));
    let client = sb.spawn_cli(["plan", "-f", "m.yaml"]);
    let mut first = File::options().write(true).open(&paths[0]).unwrap();
    client.kill();
    sb.cli(["status"]).fails("limits.calls");
    sb.add_container(1000, sb.config(100));
    first.write_all(sb.config(100).as_bytes()).unwrap();
    drop(first);
    wait_until("the plan has ended", || sb.cli(["status"]).code == 0);
}
