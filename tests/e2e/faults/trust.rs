//! A link is cut, a command is killed or a file is damaged, just as trust is being handed over.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvehatch_client::{Client, IdentitySource, stub};
use pvehatch_proto::v1::DiagnoseRequest;
use pvehatch_proto::v1::doctor_service_client::DoctorServiceClient;
use pvehatch_tests::{Background, Fault, Relay, Run, Sandbox, run, wait_until};
use serde_json::{Value, json};

use crate::ADD_TUN;

const LOCK: &str = "/etc/pve/priv/lock/pvehatch";
const STORE: &str = "/etc/pve/priv/pvehatch";
const LOG: &str = "/var/log/pvehatchd.log";

/// A relay that is cut when the agent has issued a certificate, before the reply passes.
fn losing_the_reply(sb: &Sandbox) -> Relay {
    let (log, seen) = (sb.path(LOG), sb.agent_log().len());
    Relay::cut_when(sb.address(), move || {
        fs::read_to_string(&log).unwrap()[seen..].contains(": certificate: ")
    })
}

/// Makes the relay the client's only way to the node, and returns the identity as it was.
fn route_through(sb: &Sandbox, relay: &Relay) -> Vec<u8> {
    let before = fs::read(sb.identity()).unwrap();
    let mut identity: Value = serde_json::from_slice(&before).unwrap();
    identity["nodes"] = json!([{ "name": "pve1", "addresses": [relay.address] }]);
    fs::write(sb.identity(), identity.to_string()).unwrap();
    before
}

#[track_caller]
fn assert_cut(run: Run) -> Run {
    let foreign = ["rustls", "close_notify", "eof", "os error"];
    assert!(!foreign.iter().any(|it| run.stderr.contains(it)), "{run}");
    run.fails("the link was cut")
}

#[test]
fn a_client_whose_renewal_was_lost_holds_up_the_retirement() {
    let sb = Sandbox::start();
    sb.agent_cli(["ca", "rotate"]).ok();
    let identity = route_through(&sb, &losing_the_reply(&sb));
    assert_cut(sb.cli(["identity", "renew"]));
    fs::write(sb.identity(), &identity).unwrap();
    sb.agent_cli(["ca", "retire"])
        .fails("moved over yet: sandbox");

    sb.cli(["status"]).ok();
    // A copy from before does not move it back.
    let copy = String::from_utf8(identity).unwrap();
    run(sb
        .command("pvehatch")
        .env("PVEHATCH_IDENTITY", copy)
        .arg("status"))
    .ok();
    sb.agent_cli(["ca", "retire"]).ok();
    sb.cli(["status"]).ok();
}

#[test]
fn a_join_whose_reply_was_lost_is_repeated_with_its_key_and_no_other() {
    let sb = Sandbox::start();
    let invite = sb.agent_cli(["client", "add", "ci"]).ok().stdout;
    let join =
        |file, more: &[&str]| sb.cli(["--config", file, "join", invite.trim()].iter().chain(more));
    let relay = losing_the_reply(&sb);
    assert_cut(join("new/id.json", &["--address", &relay.address])).warns("run again");
    join("other/id.json", &[]).fails("has been used already");

    join("new/id.json", &[]).ok();
    sb.cli(["--config", "new/id.json", "status"]).ok();
    let files = |folder| fs::read_dir(sb.work_dir().join(folder)).unwrap().count();
    assert_eq!((files("new"), files("other")), (1, 0));
}

#[test]
fn a_link_that_is_cut_in_the_handshake_or_in_a_change_is_told_in_plain_words() {
    let sb = Sandbox::start();
    route_through(&sb, &Relay::cut_when(sb.address(), || true));
    assert_cut(sb.cli(["status"]));

    let config = sb.path(sb.config_path(100));
    let is_changed = move || fs::read_to_string(&config).unwrap().contains("dev255");
    route_through(&sb, &Relay::cut_when(sb.address(), is_changed));
    assert_cut(sb.cli(ADD_TUN));
}

#[test]
fn a_change_is_in_the_audit_log_though_the_agent_dies_while_the_tool_runs() {
    let sb = Sandbox::start();
    sb.fault("pct set", Fault::Hang);
    let _client = sb.spawn_cli(ADD_TUN);
    wait_until("the tool has started", || !sb.tool_calls().is_empty());
    sb.kill_agent();
    sb.clear_faults();
    wait_until("the tool has ended", || sb.tool_processes().is_empty());
    assert!(sb.config(100).contains("dev255"));
    let log = sb.agent_log();
    let records = Vec::from_iter(log.lines().filter(|it| it.contains("key=\"dev255\"")));
    assert_eq!(records.len(), 1, "{log}");
    for field in [
        "client=\"sandbox\"",
        "guest=100",
        "after=\"/dev/net/tun",
        "result=\"started\"",
    ] {
        assert!(records[0].contains(field), "{log}");
    }
}

fn half_written(sb: &Sandbox) -> Vec<PathBuf> {
    let files = fs::read_dir(sb.path(STORE)).unwrap().flatten();
    let files = files.filter(|it| it.file_name().to_string_lossy().contains(".tmp."));
    files.map(|it| it.path()).collect()
}

/// The kernel kills it in the middle of writing the CA's new key, by a limit on a file's size.
fn kill_a_rotation(sb: &Sandbox) {
    let script = "ulimit -c 0; ulimit -f 2; exec pvehatchd ca rotate";
    let killed = sb.command("sh").args(["-c", script]).output().unwrap();
    assert_eq!(killed.status.code(), None);
    assert!(sb.exists(LOCK) && half_written(sb).len() == 1);
}

#[test]
fn a_killed_command_neither_blocks_a_revocation_nor_leaves_a_key() {
    let sb = Sandbox::start();
    sb.stop_agent();
    kill_a_rotation(&sb);
    sb.agent_cli(["client", "revoke", "sandbox"]).ok();
    assert!(!sb.exists(LOCK) && half_written(&sb).is_empty());
}

#[test]
fn a_nodes_agent_frees_the_lock_for_the_other_nodes() {
    let sb = Sandbox::builder().nodes(2).start();
    sb.agent().signal(Signal::SIGSTOP).unwrap();
    kill_a_rotation(&sb);
    sb.agent().signal(Signal::SIGCONT).unwrap();
    wait_until("no key is left", || half_written(&sb).is_empty());
    wait_until("the lock is free", || !sb.node(1).exists(LOCK));
    sb.node(1).agent_cli(["client", "revoke", "sandbox"]).ok();
}

#[test]
fn a_signal_lets_an_edit_under_the_lock_end() {
    let sb = Sandbox::start();
    sb.stop_agent();
    // Reading a pipe holds the command at a point where it has the lock.
    let record = sb.path(format!("{STORE}/clients/sandbox.json"));
    let content = fs::read(&record).unwrap();
    fs::remove_file(&record).unwrap();
    nix::unistd::mkfifo(&record, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut revoke = Background::start(sb.agent().command().args(["client", "revoke", "sandbox"]));
    let mut pipe = fs::File::options().write(true).open(&record).unwrap();
    assert!(sb.exists(LOCK));
    kill(Pid::from_raw(revoke.pid().cast_signed()), Signal::SIGTERM).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    std::io::Write::write_all(&mut pipe, &content).unwrap();
    drop(pipe);
    wait_until("it has ended", || revoke.has_ended());
    assert!(!sb.exists(LOCK));
    sb.agent_cli(["client", "show", "sandbox"])
        .ok()
        .prints("revoked");
}

#[test]
fn the_remedy_for_a_damaged_client_works() {
    let sb = Sandbox::start();
    sb.write(
        format!("{STORE}/clients/sandbox.json"),
        "{\"format\": 1, \"inv",
    );
    let refusal = sb.cli(["status"]).fails("sandbox.json is damaged");
    let (_, remedy) = refusal.stderr.split_once("enrol again: ").unwrap();
    let printed = sb.paste(remedy.lines().next().unwrap()).ok().stdout;
    sb.cli(["join", "--force", printed.lines().last().unwrap()])
        .ok();
    sb.cli(ADD_TUN).ok();
}

#[test]
fn a_damaged_ca_is_logged_with_a_remedy_that_works() {
    let (sb, file) = (Sandbox::start(), format!("{STORE}/ca.json"));
    let whole = sb.read(&file);
    sb.write(&file, &whole[..200]);
    wait_until("the agent tells of it", || {
        sb.agent_log().contains("restore it from a backup")
    });
    sb.cli(["status"]).fails("restore it from a backup");
    sb.write(&file, whole.replace("PRIVATE KEY-----", "?"));
    sb.agent_cli(["ca", "rotate"])
        .fails("the key in /etc/pve/priv/pvehatch/ca.json is damaged")
        .warns(&format!("rm {file}"));

    sb.remove(&file);
    let invite = sb.agent_cli(["client", "invite", "sandbox"]).ok().stdout;
    sb.cli(["join", "--force", invite.trim()]).ok();
    sb.cli(ADD_TUN).ok();
}

#[test]
fn a_damaged_file_of_a_nodes_addresses_is_named_until_its_agent_mends_it() {
    let sb = Sandbox::builder().nodes(2).start();
    let file = format!("{STORE}/nodes/pve2.json");
    wait_until("pve2 has written it", || sb.exists(&file));
    sb.node(1).stop_agent();
    let whole = sb.read(&file);
    sb.write(&file, &whole[..20]);
    let named = format!("{file} is damaged");
    // Not the CLI's doctor, which would dial the address that is guessed for pve2.
    let client = Client::new(IdentitySource::File(sb.identity())).unwrap();
    let call = client.on_node(Some("pve1"), |node| async move {
        let mut doctor = stub!(DoctorServiceClient, node);
        Ok(doctor.diagnose(DiagnoseRequest::default()).await?)
    });
    let found = tokio::runtime::Runtime::new().unwrap().block_on(call);
    let found = format!("{:?}", found.unwrap());
    assert!(
        found.contains(&named) && found.contains("systemctl restart"),
        "{found}"
    );
    sb.node(1).start_agent();
    wait_until("it is mended", || sb.read(&file) == whole);
    assert!(sb.node(1).agent_log().contains(&named));
}
