//! Several identities of one client.

use std::fs;
use std::path::{Path, PathBuf};

use pvehatch_tests::{CLIENT, Sandbox, run, wait_until};

const ADD: [&str; 4] = ["device", "add", "100", "/dev/net/tun"];

fn invited(sb: &Sandbox, name: &str, flags: &[&str]) -> PathBuf {
    let invite = sb.agent_cli(
        ["client", "invite", CLIENT, "--identity", name]
            .iter()
            .chain(flags),
    );
    let path = sb.work_dir().join(name);
    sb.cli_as(&path, ["join", "--force", invite.ok().stdout.trim()])
        .ok();
    path
}

fn issued(sb: &Sandbox, parent: &Path, name: &str, flags: &str) -> PathBuf {
    let words = format!("identity issue --name {name} {flags}");
    sb.file(name, sb.cli_as(parent, words.split(' ')).ok().stdout)
}

fn end_of(sb: &Sandbox, identity: &Path) -> String {
    sb.cli_as(identity, ["identity", "show", "--json"])
        .ok()
        .json()["expire_time"]
        .to_string()
}

#[test]
fn each_has_its_own_name_in_the_log_and_its_own_revocation() {
    let sb = Sandbox::start();
    let [laptop, runner] = ["laptop", "laptop2"].map(|name| invited(&sb, name, &[]));
    let child = issued(&sb, &laptop, "a", "--ttl 1h");
    let grandchild = issued(&sb, &child, "b", "--ttl 1h");
    sb.cli_as(&grandchild, ADD).ok();
    sb.cli(["log", "--guest", "100", "--identity", "laptop"])
        .ok()
        .prints("sandbox (laptop/a/b)");
    assert!(sb.agent_log().contains("identity=\"laptop/a/b\""));
    sb.cli_as(&laptop, ["identity", "issue", "--ttl", "1h", "--name", "a"])
        .fails("already");

    sb.agent_cli(["client", "revoke", CLIENT, "--identity", "laptp"])
        .fails("has no identity");
    sb.agent_cli(["client", "revoke", CLIENT, "--identity", "laptop"])
        .ok();
    for identity in [&laptop, &child, &grandchild] {
        sb.cli_as(identity, ["status"]).fails("has been revoked");
    }
    sb.cli_as(&laptop, ["status"])
        .fails("client invite sandbox --identity laptop");
    sb.cli_as(&child, ["identity", "show"])
        .ok()
        .prints("identity laptop/a\n");
    sb.cli_as(&runner, ["status"])
        .ok()
        .prints("identity \"laptop2\"");
    sb.cli(["status"]).ok();
    sb.agent_cli(["client", "revoke", CLIENT]).ok();
    sb.agent_cli(["client", "invite", CLIENT]).ok();
    sb.cli_as(&runner, ["status"]).fails("has been revoked");
}

#[test]
fn what_a_replaced_key_has_issued_ends_with_it() {
    let sb = Sandbox::start();
    let (child, other) = (
        issued(&sb, &sb.identity(), "a", "--ttl 1h"),
        invited(&sb, "other", &[]),
    );
    let invite = sb.agent_cli(["client", "invite", CLIENT]).ok().stdout;
    sb.cli(["join", "--force", invite.trim()]).ok();
    sb.cli_as(child, ["status"]).fails("has been revoked");
    sb.cli_as(other, ["status"]).ok();
}

#[test]
fn none_outlives_its_end_or_its_parent_however_it_renews() {
    let sb = Sandbox::start();
    let parent = invited(&sb, "guest", &["--ttl", "2h"]);
    let end = end_of(&sb, &parent);
    sb.cli_as(&parent, ["identity", "issue", "--ttl", "3h", "--dry-run"])
        .ok()
        .warns("sooner than was asked");
    let child = issued(&sb, &parent, "a", "--ttl 30d");
    for identity in [&child, &parent] {
        sb.cli_as(identity, ["identity", "renew"]).ok();
        assert_eq!(end_of(&sb, identity), end);
    }
    assert_eq!(end_of(&sb, &invited(&sb, "guest", &[])), end);

    let brief = fs::read_to_string(issued(&sb, &parent, "b", "--ttl 4s")).unwrap();
    wait_until("it ends, and is never asked to renew", || {
        let status = run(sb
            .command("pvehatch")
            .env("PVEHATCH_IDENTITY", &brief)
            .arg("status"));
        assert!(!status.stderr.contains("due for renewal"), "{status}");
        status.stderr.contains("expired")
    });
}

#[test]
fn a_read_only_one_plans_all_and_gets_no_way_to_change_anything() {
    let sb = Sandbox::builder()
        .grant(["--api", "--exec", "--power"])
        .start();
    let reader = issued(&sb, &sb.identity(), "pr", "--ttl 1h --read-only");
    invited(&sb, "auditor", &["--read-only"]);
    let (child, reinvited) = (
        issued(&sb, &reader, "child", "--ttl 1h"),
        invited(&sb, "auditor", &[]),
    );
    for identity in [&reader, &child, &reinvited] {
        sb.cli_as(identity, ADD.iter().chain(&["--dry-run"]))
            .ok()
            .prints("1 to change");
        let refused = sb
            .cli_as(identity, ADD)
            .fails("this identity of it is read-only");
        assert!(!refused.stderr.contains("--no-read-only"));
    }
    sb.cli_as(&reader, ["guest", "start", "100", "--dry-run"])
        .ok();
    sb.cli_as(&reader, ["exec", "100", "--", "true"])
        .fails("read-only");

    // Beside a run that may change guests, whose token must lend it nothing.
    let writer = sb.open_run();
    assert_eq!(
        writer.api().call("GET", "/version", "").unwrap().status,
        200
    );
    let api = |call: &str| {
        sb.cli_as(
            &reader,
            format!("run -- pvehatch-sandbox api {call}").split(' '),
        )
    };
    api("GET /nodes/pve1/qemu/200/config").ok();
    api("POST /nodes/pve1/qemu/200/status/start").fails("read-only");
    api("PUT /nodes/pve1/qemu/200/config cores=3").fails("read-only");
    assert!(!sb.is_running(200) && !sb.config(200).contains("cores: 3"));
    assert!(
        sb.read("/etc/pve/user.cfg")
            .contains("pvehatch-sandbox+read@pve")
    );
    sb.agent_cli(["client", "revoke", CLIENT]).ok();
    assert!(!sb.read("/etc/pve/user.cfg").contains("pvehatch-sandbox"));
}

#[test]
fn an_identity_issues_only_so_many_and_a_dry_run_none() {
    let sb = Sandbox::start();
    let record = || sb.read(format!("/etc/pve/priv/pvehatch/clients/{CLIENT}.json"));
    let before = record();
    sb.cli(["identity", "issue", "--ttl", "1h", "--dry-run"])
        .ok()
        .prints("would issue");
    assert_eq!(record(), before);
    let chain = ["a", "b", "c"].iter().fold(sb.identity(), |parent, name| {
        issued(&sb, &parent, name, "--ttl 1h")
    });
    sb.cli_as(chain, ["identity", "issue", "--ttl", "1h"])
        .fails("at most 3 others");
    sb.cli(["identity", "issue", "--ttl", "1h", "--name", "a/b"])
        .fails("is not an identity's name");

    let fill = |parent: &str, numbers: std::ops::Range<u32>| {
        let mut full: serde_json::Value = serde_json::from_str(&record()).unwrap();
        for number in numbers {
            full["identities"][format!("{parent}/{number}")] =
                full["identities"]["default/a"].clone();
        }
        sb.write(
            format!("/etc/pve/priv/pvehatch/clients/{CLIENT}.json"),
            full.to_string(),
        );
    };
    fill("default/a", 2..10);
    sb.cli_as(
        sb.work_dir().join("b"),
        ["identity", "issue", "--ttl", "1h"],
    )
    .fails("\"default/a\" has issued 10 that have not ended");
    issued(&sb, &sb.identity(), "e", "--ttl 1h");
    fill("default", 12..100);
    sb.cli(["identity", "issue", "--ttl", "1h"])
        .fails("100 that have not ended");
    issued(&sb, &invited(&sb, "other", &[]), "d", "--ttl 1h");
}

#[test]
fn a_certificate_that_returns_after_its_renewal_raises_an_alert_until_it_is_revoked() {
    let sb = Sandbox::start();
    let (laptop, outsider) = (
        invited(&sb, "laptop", &[]),
        sb.enrol("outsider", ["--guests", "100"]),
    );
    let copy = sb.file("copy", fs::read(&laptop).unwrap());
    let alerts = |identity: &Path| sb.cli_as(identity, ["watch", "--once"]).ok().stdout;
    sb.cli_as(&copy, ["status"]).ok();
    sb.cli_as(&laptop, ["identity", "renew"]).ok();
    assert_eq!(alerts(&laptop), "");
    for _ in 0..2 {
        sb.cli_as(&copy, ["status"]).ok();
    }
    assert!(alerts(&laptop).contains("identity \"laptop\" of client \"sandbox\" has been copied"));
    assert_eq!(sb.agent_log().matches("has been copied").count(), 1);
    assert_eq!(alerts(&outsider), "");
    let alert = alerts(&sb.identity());
    sb.paste(&alert[alert.find("pvehatchd client revoke").unwrap()..])
        .ok();
    wait_until("the alert clears", || alerts(&sb.identity()).is_empty());
}

#[test]
fn issued_identities_raise_one_alert_together_which_hides_none_of_their_parent() {
    let sb = Sandbox::start();
    let [a, b] = ["a", "b"].map(|name| issued(&sb, &sb.identity(), name, "--ttl 1h"));
    for identity in [a, b, sb.identity()] {
        let copy = sb.file("copy", fs::read(&identity).unwrap());
        sb.cli_as(&identity, ["identity", "renew"]).ok();
        sb.cli_as(&identity, ["status"]).ok();
        sb.cli_as(&copy, ["status"]).ok();
    }
    let alerts = sb
        .cli(["watch", "--once"])
        .ok()
        .prints("identity \"default\"");
    assert_eq!(alerts.stdout.matches("has been copied").count(), 2);
    let log = sb.cli(["log"]).ok();
    assert_eq!(log.stdout.matches("presented again").count(), 3);
}

#[test]
fn certificates_and_leases_are_kept_apart_from_the_changes_of_guests() {
    let sb = Sandbox::builder().grant(["--api"]).start();
    sb.cli(ADD).ok();
    let changes = || sb.read(format!("/var/lib/pvehatch/audit/v1/{CLIENT}.changes.jsonl"));
    let before = changes();
    let reader = issued(&sb, &sb.identity(), "pr", "--ttl 1h --read-only");
    sb.cli_as(&reader, ["identity", "renew"]).ok();
    sb.cli_as(
        &reader,
        ["run", "--", "pvehatch-sandbox", "api", "GET", "/version"],
    )
    .ok();
    assert_eq!(changes(), before);
    sb.cli(["log", "--identity", "default/pr"])
        .ok()
        .prints("certificate");
}

#[test]
fn commands_that_renew_together_are_not_taken_for_copies() {
    let sb = Sandbox::start();
    let slower = sb.file("as-it-was-loaded", fs::read(sb.identity()).unwrap());
    sb.agent_cli(["ca", "rotate"]).ok();
    sb.cli(["identity", "renew"]).ok();
    sb.cli_as(slower, ["status"]).ok();
    assert!(!sb.agent_log().contains("has been copied"));
}

#[tokio::test]
async fn a_long_command_takes_over_what_another_has_renewed() {
    let sb = Sandbox::start();
    let client =
        pvehatch_client::Client::new(pvehatch_client::IdentitySource::File(sb.identity())).unwrap();
    sb.cli(["identity", "renew"]).ok();
    client.status().await.unwrap();
    assert!(!sb.agent_log().contains("has been copied"));
}
