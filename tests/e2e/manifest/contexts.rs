//! One workstation and two clusters.

use pvehatch_client::{Client, Connection, IdentitySource, stub};
use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::{ErrorReason, Manifest, PlanRequest};
use pvehatch_tests::{Run, Sandbox, run};

/// Two single nodes that are both called pve1, and a workstation that has joined `lab` and then `prod`.
struct Two([Sandbox; 2]);

impl Two {
    fn start() -> Self {
        let two = Self(["lab", "prod"].map(|name| {
            let settings = format!("cluster_name = '{name}'");
            Sandbox::builder()
                .prepare(|node| node.write("/etc/pvehatch/agent.toml", &settings))
                .start()
        }));
        for (sb, name) in two.0.iter().zip(["lab", "prod"]) {
            let invite = sb
                .agent_cli(["client", "add", "me", "--like", "sandbox", "--api"])
                .ok()
                .stdout;
            two.shell(&format!("pvehatch join --context {name} {invite}"))
                .ok();
        }
        two
    }

    fn shell(&self, line: &str) -> Run {
        let sb = &self.0[0];
        run(sb
            .command("sh")
            .env_remove("PVEHATCH_CONFIG")
            .env_remove("XDG_CONFIG_HOME")
            .env("HOME", sb.work_dir())
            .args(["-c", line]))
    }
}

#[test]
fn a_flag_a_variable_and_the_current_context_each_choose_the_cluster() {
    let two = Two::start();
    for (line, cluster) in [
        ("pvehatch status", "lab"),
        ("pvehatch status --context prod", "prod"),
        ("PVEHATCH_CONTEXT=prod pvehatch status", "prod"),
        ("PVEHATCH_CONTEXT=prod pvehatch --context lab status", "lab"),
        ("pvehatch --context prod run -- pvehatch status", "prod"),
        (
            "PVEHATCH_CONTEXT=lab pvehatch --context prod run -- pvehatch status",
            "prod",
        ),
        (
            "pvehatch run -- sh -c 'pvehatch context use prod; pvehatch status'",
            "lab",
        ),
        ("pvehatch device add 100 /dev/net/tun --dry-run", "prod"),
    ] {
        two.shell(line)
            .ok()
            .prints(&format!("cluster \"{cluster}\"\n"));
    }
    two.shell("pvehatch context list")
        .ok()
        .prints("*        prod  prod     me");
    two.shell("pvehatch context use prd")
        .fails("this machine has lab, prod");
    two.shell("pvehatch --context ../identity status")
        .fails("is not a context's name");
    two.shell("PVEHATCH_CONTEXT=prod pvehatch context use lab")
        .ok()
        .warns("PVEHATCH_CONTEXT is set");
    two.shell("echo > .config/pvehatch/current-context; pvehatch status")
        .fails("names no context");
    two.shell("rm .config/pvehatch/contexts/lab.json; echo lab > .config/pvehatch/current-context; pvehatch status").fails("no context \"lab\"");
}

#[test]
fn what_insists_on_one_cluster_does_nothing_to_the_other() {
    let two = Two::start();
    two.0[0].file(
        "m.yaml",
        "containers: {100: {devices: {dev0: {path: /dev/net/tun}}}}\ncluster: prod",
    );
    for verb in ["plan", "apply"] {
        two.shell(&format!("pvehatch {verb} -f m.yaml"))
            .fails("belongs to cluster \"lab\"")
            .warns("m.yaml, line 2");
    }
    assert_eq!(
        two.shell("pvehatch run --cluster prod -- echo ran")
            .fails("cluster \"lab\"")
            .stdout,
        ""
    );
    assert_eq!(
        two.shell("pvehatch --context prod plan -f m.yaml --json")
            .ok()
            .json()["cluster"],
        "prod"
    );
    two.shell("pvehatch --context prod apply -f m.yaml").ok();
    assert_eq!(
        two.0
            .each_ref()
            .map(|it| it.tool_calls().iter().any(|it| it[0].ends_with("pct"))),
        [false, true]
    );
}

#[tokio::test]
async fn the_node_holds_other_clients_of_its_api_to_a_manifests_cluster() {
    let sb = Sandbox::start();
    let manifest = Some(Manifest {
        cluster: Some("prod".into()),
        ..Manifest::default()
    });
    let plan = |node: Connection| async move {
        Ok(stub!(ManifestServiceClient, node)
            .plan(PlanRequest {
                manifest,
                ..PlanRequest::default()
            })
            .await?)
    };
    let refusal = Client::new(IdentitySource::File(sb.identity()))
        .unwrap()
        .on_node(None, plan)
        .await
        .unwrap_err();
    assert_eq!(refusal.reason(), ErrorReason::WrongCluster);
}
