//! Every change that the agent makes to a node. Only `host` turns one into a command or a write.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pvehatch_pve::lxc::IdKind;
use pvehatch_pve::{GuestKind, Slot, StorageId, Vmid, VolumeId};

use crate::access::{AccessChange, Secret};
use crate::cloudinit::{Hold, HoldUpkeep};
use crate::container::{HelperJob, RawEdit};
use crate::exec::Exec;

/// Each config key, with its value before and after.
pub type Changes = BTreeMap<String, (Option<String>, Option<String>)>;

/// Holds secrets, and so has no `Debug`. A `digest` is that of the config which was planned on.
#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    SetConfig {
        kind: GuestKind,
        vmid: Vmid,
        digest: String,
        changes: Changes,
    },
    EditRaw {
        vmid: Vmid,
        digest: String,
        edit: RawEdit,
        /// The lines that the caller wrote out itself, and that only their approved text allows.
        verbatim: Vec<pvehatch_pve::config::RawLine>,
    },
    CreateVm {
        vmid: Vmid,
        pool: Option<String>,
        changes: Changes,
    },
    CloneVm {
        vmid: Vmid,
        source: Vmid,
        name: Option<String>,
        full: bool,
        storage: Option<StorageId>,
        pool: Option<String>,
        /// Another node, which the clone is handed to.
        target: Option<pvehatch_pve::NodeName>,
        options: CloneOptions,
    },
    /// `host` refuses unless it finds for itself that just this is left.
    DiscardVm {
        vmid: Vmid,
        left: crate::Unfinished,
    },
    /// As for `DiscardVm`.
    PlaceVm {
        vmid: Vmid,
        left: crate::Placement,
    },
    Grow {
        vmid: Vmid,
        slot: Slot,
        /// What the slot must still hold when the step runs.
        volume: String,
        size: u64,
    },
    /// Makes a template or, given `disks`, base volumes of those disks of one.
    MakeTemplate {
        vmid: Vmid,
        disks: Vec<Slot>,
    },
    Power {
        kind: GuestKind,
        vmid: Vmid,
        action: PowerAction,
        /// `pct` and `qm` then only pass a request on, and return at once.
        through_ha: bool,
    },
    /// Starts `pvehatchd helper` for a container.
    StartHelper {
        vmid: Vmid,
        job: HelperJob,
    },
    /// What that process then does.
    HelperJob(HelperJob),
    /// Mounts a stopped container's root, reads its /etc/passwd or /etc/group, and unmounts it.
    ReadAccounts {
        vmid: Vmid,
        kind: IdKind,
    },
    /// A command, or the copy of a file, in a running container.
    Exec {
        vmid: Vmid,
        exec: Exec,
    },
    /// If the script still has this hash.
    MakeExecutable {
        volume: VolumeId,
        sha256: String,
    },
    WriteSnippet {
        volume: VolumeId,
        content: Vec<u8>,
        /// Without one it keeps the mode that it has, but is not executable.
        mode: Option<u32>,
        /// The SHA-256 of the script that it replaces. Any other script is left alone.
        script: Option<String>,
    },
    RemoveSnippet {
        volume: VolumeId,
        /// As for a write.
        script: Option<String>,
    },
    WriteHold {
        vmid: Vmid,
        hold: Hold,
    },
    /// Does nothing while any config of the cluster names the file, in a snapshot or otherwise.
    RemoveHold {
        vmid: Vmid,
        volume: VolumeId,
    },
    HoldUpkeep(HoldUpkeep),
    /// As a snippet on `storage`, or without one for `fw_cfg`.
    StoreIgnition {
        vmid: Vmid,
        storage: Option<StorageId>,
        content: String,
    },
    /// Removes the Ignition configs that no VM or snapshot refers to, on these storages too.
    SweepIgnition {
        vmid: Vmid,
        storages: Vec<StorageId>,
        /// Looks only for files of these names, and lists no folder.
        only: Option<Vec<String>>,
    },
    /// Approves the transfers that end in this image.
    StoreImage {
        volume: VolumeId,
        /// It may replace an ISO image or an archive that pvehatch did not store.
        foreign: bool,
    },
    RemoveImage {
        volume: VolumeId,
        /// As for storing.
        foreign: bool,
    },
    /// Replaces the list of a storage's content types, if storage.cfg still has this digest.
    SetStorageContent {
        storage: StorageId,
        digest: String,
        content: String,
    },
    Access(Vec<AccessChange>),
    /// A file for the owner's eyes only. Its path is as the owner gave it.
    WritePrivateFile {
        path: PathBuf,
        content: Secret,
    },
}

impl Step {
    /// The existing guest that it changes or copies.
    pub fn guest(&self) -> Option<Vmid> {
        match self {
            Self::CloneVm { source: vmid, .. }
            | Self::SetConfig { vmid, .. }
            | Self::EditRaw { vmid, .. }
            | Self::DiscardVm { vmid, .. }
            | Self::PlaceVm { vmid, .. }
            | Self::Grow { vmid, .. }
            | Self::MakeTemplate { vmid, .. }
            | Self::Power { vmid, .. }
            | Self::StartHelper { vmid, .. }
            | Self::ReadAccounts { vmid, .. }
            | Self::Exec { vmid, .. }
            | Self::WriteHold { vmid, .. }
            | Self::RemoveHold { vmid, .. }
            | Self::StoreIgnition { vmid, .. }
            | Self::SweepIgnition { vmid, .. } => Some(*vmid),
            Self::CreateVm { .. }
            | Self::HelperJob(_)
            | Self::MakeExecutable { .. }
            | Self::WriteSnippet { .. }
            | Self::RemoveSnippet { .. }
            | Self::HoldUpkeep(_)
            | Self::StoreImage { .. }
            | Self::RemoveImage { .. }
            | Self::SetStorageContent { .. }
            | Self::Access(_)
            | Self::WritePrivateFile { .. } => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerAction {
    Start,
    /// With the time that the guest is given.
    Shutdown(Duration),
    Unlock,
}

impl PowerAction {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Shutdown(_) => "shut down",
            Self::Unlock => "unlock",
        }
    }
}

/// The parameters of Proxmox's clone that a manifest has no key for.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CloneOptions {
    pub description: Option<String>,
    pub format: Option<String>,
    pub snapshot: Option<String>,
    /// In KiB/s.
    pub bandwidth_limit: Option<u64>,
}
