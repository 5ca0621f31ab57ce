//! What the end-to-end tests share: a sandbox that panics where a test should fail, and helpers.
//!
//! ```text
//! let sb = Sandbox::start();
//! sb.cli(["device", "add", "100", "/dev/net/tun"]).ok();
//! assert!(sb.config(100).contains("dev0: /dev/net/tun"));
//! assert_eq!(sb.tool_calls().len(), 1);
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Set the scene | `Sandbox::builder()` with `nodes`, `stock`, `capped`, `grant` and `prepare`; `write`, `add_container`, `add_vm`, `add_volume`, `add_device`, `add_bridge`, `add_mount`, `add_shared_storage`, `add_replication_job`, `set_running` |
//! | Act as the client | `cli`, `spawn_cli`, `plan`, `apply`, `command` |
//! | Act as the node's owner | `agent_cli`, `grant`, `enrol`, `tool` |
//! | Look | `config`, `read`, `tool_calls`, `agent_log`, `wait_until` |
//! | Break things | `fault`, `kill_agent`, `set_cluster_files_mounted`, `stop_node`, `set_quorum`, `set_corosync`, `remove_iommu`, `deactivate_volumes`, `move_guest`, `join_cluster` |
//! | Call Proxmox's API | `proxy`, with `as_root`, `with_token`, `requests`, `stop` and `start`; `pvehatch_sandbox::traffic` replays a recording |
//! | Serve a download or take a webhook | `HttpServer` |
//! | Be a CI job | `Issuer`, and `as_job` |

mod front;
mod http;
mod image;
mod issuer;
mod node;
mod opens;
mod page;
mod relay;
mod run;
mod sandbox;
pub mod system;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

pub use front::OpenRun;
pub use http::{HttpServer, Reply, Request};
pub use image::qcow2;
pub use issuer::Issuer;
pub use node::Node;
pub use page::{blocks, fences};
pub use pvehatch_sandbox::{CLIENT, DEFAULT_GRANT, Fault, GuestKind, find_binary, find_on_path};
pub use relay::Relay;
pub use run::{Background, Run, run, run_with_stdin};
pub use sandbox::{Builder, Sandbox};

/// How long a test waits for something that should come at once. Only a failure takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and fails the test, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Whether the program `name` is installed. See [`require`] for what happens if it is not.
#[must_use]
#[track_caller]
pub fn require_tool(name: &str) -> bool {
    require(
        find_on_path(name).is_some(),
        &format!("{name} is not installed"),
    )
}

/// Whether the tests run as root. See [`require`] for what happens if they do not.
#[must_use]
#[track_caller]
pub fn require_root() -> bool {
    require(
        nix::unistd::geteuid().is_root(),
        "the tests do not run as root",
    )
}

/// The path of one of the project's programs.
#[track_caller]
pub fn binary(name: &str) -> PathBuf {
    must(pvehatch_sandbox::find_binary(name))
}

/// Returns `met`. An unmet need fails the test under `CI=true`, and otherwise is announced.
#[must_use]
#[track_caller]
pub fn require(met: bool, lack: &str) -> bool {
    if !met {
        assert!(
            !std::env::var("CI").is_ok_and(|ci| ci == "true"),
            "{lack}, and CI skips nothing"
        );
        let line = format!(
            "SKIPPED {}: {lack}\n",
            thread::current().name().unwrap_or("a test")
        );
        // Not `eprint!`, which the test runner would hide.
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    met
}

/// Fails the test, at the caller's line, with an error's whole chain.
#[track_caller]
fn must<T, E: std::fmt::Display>(result: Result<T, E>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
