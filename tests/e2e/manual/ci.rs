//! The how-to for CI, with an issuer on loopback in the place of GitHub.

use std::fs;

use pvehatch_tests::{CLIENT, Issuer, Sandbox, blocks, require_tool, run};

fn page() -> String {
    fs::read_to_string(crate::repository().join("docs/how-to/ci.md")).unwrap()
}

#[test]
fn the_pull_request_changes_nothing_and_the_merge_applies() {
    if !require_tool("terraform") {
        return;
    }
    let (sb, issuer, page) = (
        Sandbox::builder().grant(["--api"]).start(),
        Issuer::start(),
        page(),
    );
    let on_node = blocks(&page, "sh")[0]
        .replace(
            "https://token.actions.githubusercontent.com",
            &issuer.server.url(""),
        )
        .replace("trust terraform", &format!("trust {CLIENT}"));
    let logins = sb.paste(&on_node).ok().stdout;
    let resource = r#"resource "terraform_data" "a" {
      provisioner "local-exec" { command = "pvehatch device add 100 /dev/net/tun" }
    }"#;
    sb.file("main.tf", resource);
    let (plan, apply) = blocks(&page, "yaml")[0].split_once("  apply:").unwrap();
    let changed = [plan, apply]
        .into_iter()
        .zip(logins.lines())
        .map(|(job, login)| {
            for (_, step) in job.lines().filter_map(|it| it.split_once("- run: ")) {
                run(sb
                    .as_job("sh", login)
                    .envs(issuer.runner())
                    .env("CHECKPOINT_DISABLE", "1")
                    .args(["-c", step]))
                .ok();
            }
            sb.config(100).contains("/dev/net/tun")
        });
    assert_eq!(Vec::from_iter(changed), [false, true]);
}

#[test]
fn the_workflow_is_valid() {
    if require_tool("actionlint") {
        let mut actionlint = std::process::Command::new("actionlint");
        pvehatch_tests::run_with_stdin(actionlint.arg("-"), blocks(&page(), "yaml")[0]).ok();
    }
}
