//! The node: its files, locks, tools and buses. No other layer has effects.
//!
//! Anyone may read. [`Host::perform`] is the only way to change a guest or a storage, and takes only
//! steps that `policy` has approved. Paths are the node's own, and [`Host::path`] puts them under
//! the root.

pub mod api_token;
mod claimant;
pub mod cloudinit;
mod cluster;
mod cluster_lock;
mod command;
mod container;
pub mod device;
pub mod doctor;
pub mod exec;
mod files;
mod grants;
mod guest;
mod history;
pub mod image;
pub mod limits;
mod links;
pub mod mail;
pub mod network;
mod own_folder;
mod packages;
mod perform;
mod power;
mod process;
mod random;
mod references;
pub mod snippet;
pub mod storage;
mod store;
pub mod systemd;
mod vm;
pub mod webhook;
pub mod worker;

use std::collections::HashMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use pvehatch_pve::NodeName;

pub use self::claimant::{Claimant, Requester};
pub use self::cluster_lock::ClusterLock;
use self::command::{Command, Output, Tool};
pub use self::files::SettledStamp;
pub use self::history::History;
pub use self::own_folder::Scope;
use self::process::Process;
pub use self::random::random;
pub use self::store::{Migration, Store, Stored};
use crate::limits::Limit;

/// The node, as one claimant uses it.
#[derive(Clone)]
pub struct Host {
    shared: Arc<SharedHost>,
    claimant: Claimant,
}

impl Deref for Host {
    type Target = SharedHost;

    fn deref(&self) -> &SharedHost {
        &self.shared
    }
}

/// What is the same for every claimant.
pub struct SharedHost {
    root: PathBuf,
    node: OnceLock<NodeName>,
    /// Noted at the start, because after an upgrade the kernel calls it "pvehatchd (deleted)".
    own_program: PathBuf,
    tool_processes: Limit,
    tool_time: Duration,
    /// Keeps calls that run at once from each finding the same room free.
    storing_ignition: parking_lot::Mutex<()>,
    exported_seeds: cloudinit::ExportedSeeds,
    last_vmlist: Mutex<Option<cluster::LastList>>,
    last_references: Mutex<Option<references::LastReferences>>,
    record_watch: Mutex<cloudinit::RecordWatch>,
    snippet_links: snippet::KnownLinks,
    known_records: image::KnownRecords,
    ignition_sizes: Mutex<HashMap<String, u64>>,
}

impl Host {
    /// The node whose `/` is `root`. `tool_time` is for a tool that copies no disk.
    pub fn open(root: &Path, tool_processes: usize, tool_time: Duration) -> Self {
        let shared = SharedHost {
            root: root.to_owned(),
            node: OnceLock::new(),
            own_program: std::env::current_exe().unwrap_or_else(|_| "pvehatchd".into()),
            tool_processes: Limit::new("tool_processes", tool_processes),
            tool_time,
            storing_ignition: Default::default(),
            exported_seeds: Default::default(),
            last_vmlist: Default::default(),
            last_references: Default::default(),
            record_watch: Default::default(),
            snippet_links: Default::default(),
            known_records: Default::default(),
            ignition_sizes: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            claimant: Claimant::owner(),
        }
    }

    /// The same node, whose tools run within this claimant's share.
    #[must_use]
    pub fn claimed_by(&self, claimant: Claimant) -> Self {
        let shared = self.shared.clone();
        Self { shared, claimant }
    }

    pub fn claimant(&self) -> &Claimant {
        &self.claimant
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a path of the node is for this process.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

#[cfg(test)]
impl Host {
    /// A node `pve1` without guests, in a temporary folder that lives as long as the first value.
    pub fn scratch() -> (tempfile::TempDir, Self) {
        let root = tempfile::tempdir().unwrap();
        let host = Self::open(root.path(), 1, Duration::from_secs(60));
        host.put("/etc/pve/.members", r#"{"nodename":"pve1","version":0}"#);
        host.put("/etc/pve/.vmlist", r#"{"version":1}"#);
        host.put("/etc/pve/local", "");
        (root, host)
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
}
