use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::{ApplyRequest, ErrorReason, PlanRequest};
use pvehatch_tests::{Sandbox, run};
use serde_json::json;
use tonic::transport::Channel;

use crate::node;
use crate::wire::*;

const GRANT: &str = "/etc/pve/priv/pvehatch/grants/ci.toml";

async fn visible(channel: &Channel) -> Vec<u32> {
    status(channel)
        .await
        .unwrap()
        .into_inner()
        .guests
        .iter()
        .map(|guest| guest.vmid)
        .collect()
}

#[tokio::test]
async fn an_edit_and_a_pool_hold_at_once_on_an_open_connection() {
    let sb = node("");
    let channel = Identity::enrolled(&sb, "ci", &[]).await.connect(&sb).await;
    assert!(visible(&channel).await.is_empty());
    sb.agent_cli(["client", "edit", "ci", "--add-guests", "100-299"])
        .ok();
    assert_eq!(visible(&channel).await, [100, 200]);
    sb.agent_cli([
        "client",
        "edit",
        "ci",
        "--remove-guests",
        "200",
        "--add-pool",
        "web",
    ])
    .ok();
    sb.append("/etc/pve/user.cfg", "pool:webshop::200::\n");
    assert_eq!(visible(&channel).await, [100]);
    sb.write("/etc/pve/user.cfg", "pool:web/shop::200::\n");
    assert_eq!(visible(&channel).await, [100, 200]);
}

#[tokio::test]
async fn a_read_only_client_plans_but_does_not_apply() {
    let sb = node("");
    let identity = Identity::enrolled(&sb, "ci", &["--guests", "100", "--read-only"]).await;
    let mut manifests = ManifestServiceClient::new(identity.connect(&sb).await);
    manifests.plan(PlanRequest::default()).await.unwrap();
    let refusal = error(manifests.apply(ApplyRequest::default()).await);
    assert_eq!(refusal.reason(), ErrorReason::ReadOnly);
    assert!(
        sb.agent_log()
            .contains(r#"result="refused" reason="read_only""#)
    );
    run(sb.command("sh").args(["-c", &refusal.fix])).ok();
    manifests.apply(ApplyRequest::default()).await.unwrap();
}

/// Each call that takes `dry_run` and is not a manifest's, with something for it to change.
fn changes_with_a_dry_run() -> (Sandbox, [&'static [&'static str]; 8]) {
    let sb = Sandbox::builder().grant(["--power", "--unlock"]).start();
    sb.write("/var/lib/vz/snippets/a.yaml", "#cloud-config\n");
    sb.write("/var/lib/vz/import/a.raw", [1; 512]);
    sb.add_container(101, sb.config(100) + "lock: backup\n");
    sb.add_container(102, sb.config(100));
    sb.cli(["guest", "start", "102"]).ok();
    sb.clear_tool_calls();
    let commands: [&[&str]; 8] = [
        &["guest", "start", "100"],
        &["guest", "shutdown", "102"],
        &["guest", "restart", "102"],
        &["guest", "unlock", "101", "--lock", "backup"],
        &["cloudinit", "pin", "200"],
        &["cloudinit", "release", "200"],
        &["image", "remove", "local:import/a.raw"],
        &["snippet", "remove", "local:snippets/a.yaml"],
    ];
    (sb, commands)
}

#[track_caller]
fn assert_only_dry_runs_pass(sb: &Sandbox, commands: &[&[&str]], refusal: &str) {
    for command in commands {
        sb.cli([command, &["--dry-run"][..]].concat()).ok();
        sb.cli(*command).fails(refusal);
    }
    assert!(sb.tool_calls().is_empty());
    assert!(sb.exists("/var/lib/vz/snippets/a.yaml") && sb.exists("/var/lib/vz/import/a.raw"));
}

#[test]
fn a_read_only_client_may_make_every_dry_run() {
    let (sb, commands) = changes_with_a_dry_run();
    sb.grant(["--read-only"]);
    assert_only_dry_runs_pass(&sb, &commands, "read-only");
}

#[test]
fn every_dry_run_works_without_quorum() {
    let (sb, commands) = changes_with_a_dry_run();
    sb.set_quorum(false);
    assert_only_dry_runs_pass(&sb, &commands, "quorum");
}

#[tokio::test]
async fn a_damaged_grant_denies_its_client_alone() {
    let sb = node("");
    let (ci, other) = (
        Identity::enrolled(&sb, "ci", &[]).await,
        Identity::enrolled(&sb, "other", &[]).await,
    );
    sb.write(
        GRANT,
        "format = 1\nguests = [\"100-999\"]\nread_onyl = true\n",
    );
    let refusal = error(ci.status(&sb).await);
    assert_eq!(refusal.reason(), ErrorReason::DamagedFile);
    assert!(
        refusal.message.contains("did you mean \"read_only\""),
        "{refusal}"
    );
    other.status(&sb).await.unwrap();
    sb.agent_cli(["client", "list"]).ok().prints("damaged");
    sb.agent_cli(["client", "revoke", "ci"]).ok();
}

#[test]
fn clients_are_managed_while_the_daemon_is_down() {
    let sb = Sandbox::builder().lay_out();
    let add = [
        "client",
        "add",
        "ci",
        "--guests",
        "100-199",
        "--device",
        "/dev/dri/*",
        "--address",
        "127.0.0.1",
    ];
    sb.agent_cli(add.iter().chain(&["--dry-run"])).ok();
    assert!(!sb.exists(GRANT));
    let added = sb.agent_cli(add.iter().chain(&["--json"])).ok().json();
    let invite: pvehatch_proto::v1::Invite = added["invite"].as_str().unwrap().parse().unwrap();
    assert_eq!(invite.addresses, ["127.0.0.1:8016"]);

    sb.agent_cli([
        "client",
        "edit",
        "ci",
        "--power",
        "--remove-bridge",
        "vmbr0",
    ])
    .ok();
    sb.agent_cli(["client", "edit", "ci", "--unlock", "--dry-run"])
        .ok()
        .prints("unlock")
        .warns("dry run");
    sb.agent_cli([
        "client",
        "edit",
        "ci",
        "--unlock",
        "--remove-device",
        "/dev/dri/card0",
    ])
    .fails("does not list");
    let shown = sb.agent_cli(["client", "show", "ci", "--json"]).ok().json();
    let grant = json!([
        { "rule": "guests", "values": ["100-199"] },
        { "rule": "device", "values": ["/dev/dri/*"] },
        { "rule": "power", "values": [] },
    ]);
    assert_eq!(
        (&shown["state"], &shown["grant"]),
        (&json!("invited"), &grant)
    );
    sb.agent_cli(["client", "show", "nobody"])
        .fails("no client");
    sb.agent_cli(["client", "add", "../ca"])
        .fails("not a client name");
}

#[test]
fn a_refusal_prints_a_command_that_works_and_both_are_audited() {
    let sb = Sandbox::start();
    sb.add_device("/dev/ttyUSB0", "tty", 188, 0);
    let add = ["device", "add", "100", "/dev/ttyUSB0"];
    let refusal = sb.cli(add).fails("its grant allows /dev/");
    let (_, fix) = refusal.stderr.split_once("run on the node: ").unwrap();
    run(sb.command("sh").args(["-c", fix.lines().next().unwrap()])).ok();
    sb.cli(add).ok();

    let log = sb.agent_log();
    let has = |fields: &[&str]| {
        log.lines()
            .any(|line| fields.iter().all(|field| line.contains(field)))
    };
    assert!(
        has(&[
            "client=\"sandbox\"",
            "guest=100",
            "result=\"refused\"",
            "rule=\"device\""
        ]),
        "{log}"
    );
    assert!(
        has(&[
            "client=\"sandbox\"",
            "call=\"Apply\"",
            "guest=100",
            "after=\"/dev/ttyUSB0",
            "result=\"changed\""
        ]),
        "{log}"
    );
}

#[test]
fn narrowing_or_revoking_lists_what_guests_and_snapshots_hold_beyond_the_remaining_grants() {
    let sb = Sandbox::builder().grant(["--args=-INVENTED"]).start();
    let held = "dev0: /dev/net/tun\ndev1: /dev/kvm\nmp0: /srv/media,mp=/m\n";
    let snapshot = "\n[before]\nlxc.mount.entry: /dev/dri/card0 dev/dri/card0 none bind\n";
    sb.set_config(100, sb.config(100) + held + snapshot);
    sb.set_config(200, format!("args: -INVENTED\n{}", sb.config(200)));
    sb.enrol(
        "other",
        [
            "--guests",
            "100",
            "--bind-root",
            "/srv",
            "--storage",
            "local",
        ],
    );
    let listed = |command: &str| {
        let view = sb
            .agent_cli(command.split(' ').chain(["--json"]))
            .ok()
            .json();
        let warnings = view["warnings"].as_array().cloned().unwrap_or_default();
        Vec::from_iter(warnings.iter().map(|it| {
            format!(
                "{} {}",
                it["message"]
                    .as_str()
                    .unwrap()
                    .split(" still")
                    .next()
                    .unwrap(),
                it["hints"]
            )
        }))
    };

    assert_eq!(
        listed("client edit sandbox --add-device /dev/fuse"),
        [""; 0]
    );
    assert_eq!(
        listed("client edit sandbox --remove-device /dev/net/tun --dry-run"),
        [r#"container 100 ["dev0: /dev/net/tun"]"#]
    );
    assert_eq!(
        listed("client revoke sandbox"),
        [
            r#"container 100 ["dev0: /dev/net/tun"]"#,
            r#"snapshot before of container 100 ["lxc.mount.entry: /dev/dri/card0 dev/dri/card0 none bind"]"#,
            r#"VM 200 ["args: (hidden)"]"#,
        ]
    );
}
