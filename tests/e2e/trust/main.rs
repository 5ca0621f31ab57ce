//! Enrolment, certificates, grants, limits and alert delivery, against the real daemon.
//!
//! Most of these speak TLS and gRPC themselves, so that they can do what the client library never would.

mod alerts;
mod api;
mod audit;
mod certificates;
mod grant_files;
mod grants;
mod grpcurl;
mod identities;
mod invites;
mod jobs;
mod limits;
mod rotation;
mod secrets;
mod stored;
mod wire;

use pvehatch_tests::Sandbox;

/// A node whose agent runs with these settings, and that has no client yet.
fn node(settings: &str) -> Sandbox {
    let sb = Sandbox::builder().lay_out();
    sb.write("/etc/pvehatch/agent.toml", settings);
    sb.start_agent();
    sb
}
