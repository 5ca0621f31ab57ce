//! `pvehatch run`, with the test in the place of Terraform.

mod access;
mod command;
mod guests;
mod ha;
mod python;
mod replay;
mod shell;
mod ssh;
mod telmate;
mod transfers;
mod tunnels;

use pvehatch_sandbox::Answer;
use pvehatch_tests::Sandbox;

const TEMPLATE: &str = "local:vztmpl/alpine-3.22-default_amd64.tar.gz";

fn sandbox() -> Sandbox {
    Sandbox::builder().grant(["--api"]).start()
}

/// For input past a limit.
fn capped() -> Sandbox {
    Sandbox::builder().capped().grant(["--api"]).start()
}

/// The form that creates a container.
fn container(vmid: u32, more: &str) -> String {
    format!("vmid={vmid}&ostemplate={TEMPLATE}&rootfs=local:1&unprivileged=1&{more}")
}

#[track_caller]
fn refused(answer: anyhow::Result<Answer>, status: u16, text: &str) {
    let answer = answer.unwrap();
    assert!(
        answer.status == status && answer.reason.contains(text),
        "{answer:?}"
    );
}
