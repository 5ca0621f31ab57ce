//! CI jobs, which trade their OIDC tokens. The agent's own tests have the checks of a single token.

use std::fs;
use std::sync::{Arc, Mutex};

use pvehatch_tests::{
    Background, CLIENT, HttpServer, Issuer, Reply, Run, Sandbox, run, wait_until,
};
use serde_json::{Value, json};

const MAIN: [&str; 2] = ["--claim", "ref=refs/heads/main"];
const ADD: [&str; 4] = ["device", "add", "100", "/dev/net/tun"];

fn trusting() -> (Sandbox, Issuer, String) {
    let (sb, issuer) = (Sandbox::start(), Issuer::start());
    let login = issuer.trust(&sb, &MAIN);
    (sb, issuer, login)
}

fn job(sb: &Sandbox, login: &str, token: &str, args: &[&str]) -> Run {
    run(sb
        .as_job("pvehatch", login)
        .env("PVEHATCH_OIDC_TOKEN", token)
        .args(args))
}

#[test]
fn a_job_applies_from_an_empty_home_and_leaves_it_empty() {
    let (sb, issuer, login) = trusting();
    sb.file(
        "m.yaml",
        "containers: {100: {devices: {dev0: {path: /dev/net/tun}}}}",
    );
    assert_eq!(
        job(
            &sb,
            &login,
            &issuer.token(json!({})),
            &["apply", "-f", "m.yaml"]
        )
        .ok()
        .stderr,
        ""
    );
    assert!(sb.config(100).contains("/dev/net/tun"));
    assert_eq!(fs::read_dir(sb.work_dir().join("job")).unwrap().count(), 0);
    sb.cli(["log", "--guest", "100"])
        .ok()
        .prints("sandbox (ci#");
    sb.cli(["log", "--identity", "ci"])
        .ok()
        .prints("sub=repo:acme/infra:ref:refs/heads/main, run_id=42");
}

#[test]
fn each_ci_system_offers_its_token_in_its_own_way() {
    let (sb, issuer, login) = trusting();
    let status = |variables: &[(&str, String)]| {
        run(sb
            .as_job("pvehatch", &login)
            .envs(variables.to_vec())
            .args(["status", "--json"]))
    };
    let given = |name| vec![(name, format!("{}\n", issuer.token(json!({}))))];
    for variables in [
        issuer.runner().to_vec(),
        given("PVEHATCH_OIDC_TOKEN"),
        given("TFC_WORKLOAD_IDENTITY_TOKEN"),
        given("TFC_WORKLOAD_IDENTITY_TOKEN_PVEHATCH"),
    ] {
        let status = status(&variables).ok().json();
        let end: jiff::Timestamp = status["client"]["certificate_expire_time"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!((3000..=3600).contains(&end.duration_since(jiff::Timestamp::now()).as_secs()));
    }
    status(&[])
        .fails("has no OIDC token")
        .warns("aud: \"pvehatch:pve1:sandbox\"");
    let [url, (name, _)] = issuer.runner();
    let refused = status(&[url, (name, "stale-secret".into())]).fails("401");
    assert!(!refused.to_string().contains("stale-secret"));
    run(sb
        .as_job("pvehatch", &login[..login.len() - 8])
        .arg("status"))
    .fails("cut short");
}

#[test]
fn each_wrong_token_is_refused_and_audited() {
    let (sb, issuer, login) = trusting();
    let used = issuer.token(json!({}));
    job(&sb, &login, &used, &["status"]).ok();
    let body = issuer
        .token(json!({}))
        .split('.')
        .nth(1)
        .unwrap()
        .to_owned();
    let wrong = [
        (
            issuer.token(json!({"repository": "other/infra"})),
            "repository is \"other/infra\"",
        ),
        (
            issuer.token(json!({"ref": "refs/heads/a"})),
            "ref is \"refs/heads/a\"",
        ),
        (issuer.token(json!({"exp": 1_700_000_000})), "has expired"),
        (used, "used already"),
        // {"alg":"none"}
        (format!("eyJhbGciOiJub25lIn0.{body}."), "not signed"),
        (
            Issuer::start().token(json!({"iss": issuer.server.url("")})),
            "not signed",
        ),
        (
            issuer.token(json!({"aud": "sts.example"})),
            "its audience is not",
        ),
    ];
    for (token, cause) in &wrong {
        let refused = job(&sb, &login, token, &ADD).fails(cause);
        assert!(!(refused.stderr + &sb.agent_log()).contains(&token[token.len() - 30..]));
    }
    assert_eq!(sb.tool_calls().len(), 0);
    let log = sb
        .cli(["log", "--client", "(unknown)", "--json"])
        .ok()
        .json();
    let records = log["records"].as_array().unwrap();
    assert_eq!(records.len(), wrong.len());
    for (record, (_, cause)) in records.iter().zip(&wrong) {
        assert_eq!(
            [&record["call"], &record["result"]],
            ["TradeToken", "refused"]
        );
        assert!(
            record["message"].as_str().unwrap().contains(cause) && sb.agent_log().contains(cause),
            "{record}"
        );
    }
}

#[test]
fn a_token_is_spent_for_every_node_and_every_client_and_across_a_restart() {
    let (sb, issuer) = (Sandbox::builder().nodes(2).start(), Issuer::start());
    let at = |node: usize| {
        issuer.trust(
            &sb,
            &[
                "--audience",
                "lab",
                "--address",
                &sb.node(node).address().to_string(),
            ],
        )
    };
    let token = issuer.token(json!({"aud": "lab"}));
    job(&sb, &at(0), &token, &["status"]).ok();
    job(&sb, &at(1), &token, &["status"]).fails("used already");
    sb.restart_agent();
    job(&sb, &at(0), &token, &["status"]).fails("used already");
    sb.enrol("other", ["--guests", "100"]);
    let trust = format!(
        "pvehatchd client trust other --issuer {} --audience lab --claim repository=acme/infra",
        issuer.server.url("")
    );
    job(
        &sb,
        &sb.paste(&trust).ok().warns("whoever can push").stdout,
        &token,
        &["status"],
    )
    .fails("used already");
}

#[test]
fn one_token_serves_many_commands_under_run_or_through_an_issued_identity() {
    let (sb, issuer, login) = trusting();
    sb.grant(["--api"]);
    for script in [
        "pvehatch run -- sh -c 'pvehatch status && pvehatch status'",
        "export PVEHATCH_IDENTITY=$(pvehatch identity issue --ttl 1h) && pvehatch status && pvehatch status",
    ] {
        let done = run(sb
            .as_job("sh", &login)
            .env("PVEHATCH_OIDC_TOKEN", issuer.token(json!({})))
            .args(["-c", script]))
        .ok();
        assert!(!done.stderr.contains("warning"), "{done}");
    }
}

#[test]
fn a_jobs_certificate_cannot_be_prolonged_and_ends_with_its_binding() {
    let (sb, issuer, login) = trusting();
    sb.grant(["--api"]);
    let in_job = |args: &[&str]| job(&sb, &login, &issuer.token(json!({})), args).ok().stdout;
    let own = sb.file(
        "own",
        in_job(&["run", "--", "printenv", "PVEHATCH_IDENTITY"]),
    );
    let issued = sb.file("issued", in_job(&["identity", "issue", "--ttl", "30d"]));
    sb.cli_as(&own, ["identity", "renew"])
        .fails("cannot be renewed");
    let end = sb
        .cli_as(&issued, ["identity", "renew", "--json"])
        .ok()
        .json()["expire_time"]
        .take();
    assert!(
        end.as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .duration_since(jiff::Timestamp::now())
            .as_secs()
            <= 3600
    );

    issuer.trust(&sb, &MAIN);
    sb.cli_as(&own, ["status"]).ok();
    issuer.trust(&sb, &["--claim", "environment=prod"]);
    for identity in [own, issued] {
        sb.cli_as(identity, ["status"]).fails("revoked");
    }
    let token = || issuer.token(json!({"environment": "prod"}));
    job(&sb, &login, &token(), &["status"]).ok();
    sb.agent_cli(["client", "revoke", CLIENT]).ok();
    job(&sb, &login, &token(), &["status"])
        .fails("not signed by an issuer that this identity trusts");
}

#[test]
fn a_pull_request_plans_and_cannot_take_the_place_of_a_merge() {
    let (sb, issuer, merge) = trusting();
    let pull = issuer.trust(&sb, &["--read-only"]);
    let token = || issuer.token(json!({"ref": "refs/pull/7/merge"}));
    job(&sb, &pull, &token(), &[&ADD[..], &["--dry-run"]].concat())
        .ok()
        .prints("1 to change");
    job(&sb, &pull, &token(), &ADD).fails("read-only");
    job(&sb, &merge, &token(), &ADD).fails("not trusted");
    sb.agent_cli(["client", "show", CLIENT])
        .ok()
        .prints("ci-read-only")
        .prints("ref=refs/heads/main");
}

#[test]
fn a_new_key_is_fetched_and_the_withdrawn_one_is_dropped() {
    let (sb, issuer, login) = trusting();
    let status = |token: &str| job(&sb, &login, token, &["status"]);
    let old = [(); 3].map(|()| issuer.token(json!({})));
    status(&old[0]).ok();
    status(&old[1]).ok();
    assert_eq!(issuer.server.requests().len(), 2);
    issuer.rotate();
    status(&issuer.token(json!({}))).ok();
    for _ in 0..9 {
        status(&old[2]).fails("not signed");
    }
    assert!(issuer.server.requests().len() <= 12);
}

#[test]
fn keys_come_from_the_named_issuer_alone_or_from_a_file() {
    let (sb, issuer, login) = trusting();
    let keys = issuer.keys();
    let elsewhere = HttpServer::start(move |_| Reply::ok(&keys));
    let status = || job(&sb, &login, &issuer.token(Value::Null), &["status"]);
    issuer.describe_itself(json!({"jwks_uri": elsewhere.url("/keys")}));
    status().fails("another server");
    issuer.describe_itself(json!({"issuer": elsewhere.url("")}));
    status().fails("it calls itself");
    assert_eq!(elsewhere.requests().len(), 0);

    let asked = issuer.server.requests().len();
    let file = sb.file("keys.json", format!("\u{feff}{}\r\n", issuer.keys()));
    issuer.trust(&sb, &["--keys", file.to_str().unwrap()]);
    status().ok();
    issuer.rotate();
    status().fails("not signed");
    assert_eq!(issuer.server.requests().len(), asked);
}

#[test]
fn the_old_ca_is_not_retired_while_a_pipeline_may_name_it() {
    let (sb, issuer, old) = trusting();
    sb.agent_cli(["ca", "rotate"]).ok();
    assert_eq!(
        job(&sb, &old, &issuer.token(json!({})), &["status"])
            .ok()
            .stderr,
        ""
    );
    sb.cli(["identity", "renew"]).ok();
    sb.agent_cli(["ca", "retire"]).fails("yet: sandbox (ci)");
    let new = issuer.trust(&sb, &MAIN);
    sb.agent_cli(["ca", "retire"]).ok();
    wait_until("the node serves the new CA", || {
        job(&sb, &new, &issuer.token(json!({})), &["status"])
            .stderr
            .is_empty()
    });
}

#[test]
fn one_value_gives_hcp_terraforms_plan_phase_only_the_read_only_identity() {
    let (sb, issuer) = (Sandbox::start(), Issuer::start());
    let login = issuer.trust(&sb, &["--claim", "terraform_run_phase=apply"]);
    let add = |phase: &str| {
        job(
            &sb,
            &login,
            &issuer.token(json!({"terraform_run_phase": phase})),
            &ADD,
        )
    };
    add("plan").fails("terraform_run_phase is \"plan\"");
    issuer.trust(&sb, &["--identity", "ci-read-only"]);
    add("plan").fails("terraform_run_phase is \"plan\"");
    issuer.trust(&sb, &["--read-only"]);
    add("plan").fails("this identity of it is read-only");
    add("apply").ok();
}

#[test]
fn wrong_and_replayed_tokens_shut_out_no_good_one_and_no_join() {
    let (sb, issuer, login) = trusting();
    let used = issuer.token(json!({}));
    job(&sb, &login, &used, &["status"]).ok();
    // As many as an identity may trade in a minute.
    for _ in 0..120 {
        job(&sb, &login, &used, &["status"]).fails("used already");
    }
    job(&sb, &login, &issuer.token(json!({})), &["status"]).ok();
    sb.enrol("other", ["--guests", "100"]);
}

#[test]
fn once_an_issuer_has_failed_only_one_job_waits_for_it() {
    let (sb, gate) = (Sandbox::start(), Arc::new(Mutex::new(())));
    let shared = gate.clone();
    let server = HttpServer::start(move |_| {
        drop(shared.lock());
        Reply::status(404)
    });
    let trust = ["client", "trust", CLIENT, "--claim", "sub=a", "--issuer"];
    let login = sb
        .agent_cli(trust.into_iter().chain([&*server.url("")]))
        .ok()
        .stdout;
    let (login, token) = (login.trim(), Issuer::start().token(json!({})));
    job(&sb, login, &token, &["status"]).fails("404");

    let (closed, asked) = (gate.lock(), server.requests().len());
    let mut first = sb.as_job("pvehatch", login);
    let first = Background::start(first.env("PVEHATCH_OIDC_TOKEN", &token).arg("status"));
    wait_until("the first job asks", || server.requests().len() > asked);
    job(&sb, login, &token, &["status"]).fails("slow to answer");
    drop(closed);
    first.wait().fails("404");
}
