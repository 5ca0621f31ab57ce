//! A guest, and what can keep it from being changed: a lock, a task, or the loss of quorum.

use pvehatch_pve::config::{GuestConfig, Section};
use pvehatch_pve::{GuestKind, Vmid, VolumeId};

use crate::error::{Error, Reason, Result};

/// A guest of this node, as it was when it was read. Displays as "container 142".
#[derive(Debug, Clone)]
pub struct Guest {
    pub vmid: Vmid,
    pub config: GuestConfig,
}

impl Guest {
    pub fn of_kind(self, kind: GuestKind) -> Result<Self> {
        match self.kind() {
            found if found == kind => Ok(self),
            found => Err(Error::invalid(format!(
                "guest {} is a {found}, not a {kind}",
                self.vmid
            ))),
        }
    }

    pub fn kind(&self) -> GuestKind {
        self.config.kind()
    }

    /// The settings that a clone is made from: a snapshot's, or those in force.
    pub fn to_clone(&self, snapshot: Option<&str>) -> Result<&Section> {
        let Some(wanted) = snapshot else {
            return Ok(self.config.main());
        };
        let found = self.config.snapshots().find(|(name, _)| *name == wanted);
        let absent = || {
            Error::new(
                Reason::NotFound,
                format!("{self} has no snapshot {wanted:?}"),
            )
        };
        found.map(|(_, settings)| settings).ok_or_else(absent)
    }

    /// Fails for a hibernated VM, whose lock no task will end.
    pub fn require_awake(&self) -> Result<()> {
        if !self.config.is_hibernated() {
            return Ok(());
        }
        let hint = format!(
            "to change it, resume it first: pvehatch guest start {}",
            self.vmid
        );
        Err(Error::new(
            Reason::GuestLocked,
            format!("{self} is hibernated, and so locked (suspended)"),
        )
        .hint(hint))
    }

    /// Fails while a backup, a migration or the like holds the guest.
    pub fn require_unlocked(&self) -> Result<()> {
        let Some(lock) = self.config.main().get("lock") else {
            return Ok(());
        };
        if lock == "suspended" {
            return self.require_awake();
        }
        Err(
            Error::new(Reason::GuestLocked, format!("{self} is locked ({lock})")).hint(
                "wait for that task to end; if none is running, see `pvehatch guest unlock --help`",
            ),
        )
    }
}

impl std::fmt::Display for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind(), self.vmid)
    }
}

/// What a `qm create` or `qm clone` of the agent's own left when it died: a VM that has never run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unfinished {
    /// The pool that it was to be put in.
    pub pool: Option<String>,
    /// Those that the command is known to have made.
    pub volumes: Vec<VolumeId>,
    /// Those that it may have made, and that are never removed.
    pub doubtful: Vec<VolumeId>,
}

/// What such a command had yet to do, if it died after it had completed and unlocked the VM.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placement {
    pub pool: Option<String>,
    /// Another node, which a clone was to be handed to.
    pub node: Option<pvehatch_pve::NodeName>,
}

/// One of Proxmox's tasks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    /// Such as `vzdump` or `qmclone`.
    pub kind: String,
    /// Most often a guest's id. A task for several guests has none.
    pub subject: String,
}

pub fn require_quorum(members: &pvehatch_pve::cluster::Members) -> Result<()> {
    if members.quorate {
        return Ok(());
    }
    let message = format!(
        "node {} has no quorum, so nothing can be changed",
        members.local
    );
    Err(Error::new(Reason::NoQuorum, message).hint(
        "reads and plans still work; `pvecm status` on the node shows which nodes are missing",
    ))
}
