//! `make test-node`: pvehatch against Proxmox's own programs, on a node that may be thrown away.
//! Without `PVEHATCH_TEST_NODE`, the same tests run in a sandbox with the installer's storages.

mod cloud_init;
mod containers;
mod guards;
mod node;
mod shell;
mod vms;

/// A variable that is empty counts as unset, so that `make test` can turn one off.
fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
