//! `mpN`, and what vzdump makes of it.

use super::{Bind, RawMount};
use crate::config::Section;
use crate::props::Props;
use crate::{HostPath, Slot};

/// A mount point in a slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub slot: Slot,
    pub props: Props,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MountKind {
    /// On one of Proxmox's storages.
    Volume,
    /// A folder of the host.
    Bind,
    /// A block device of the host.
    Device,
}

impl Mount {
    pub fn parse(slot: Slot, value: &str) -> Self {
        let props = Props::parse(value, "volume");
        Self { slot, props }
    }

    pub fn all(section: &Section) -> Vec<Self> {
        let slots = section.slots("mp").into_iter();
        slots.map(|(slot, text)| Self::parse(slot, text)).collect()
    }

    /// A volume id or a path, as written.
    pub fn source(&self) -> &str {
        self.props.get("volume").unwrap_or_default()
    }

    /// Proxmox reads `mp=media` as `/media`.
    pub fn target(&self) -> Option<HostPath> {
        format!("/{}", self.props.get("mp")?).parse().ok()
    }

    pub fn kind(&self) -> MountKind {
        match self.source() {
            source if source.starts_with("/dev/") => MountKind::Device,
            source if source.starts_with('/') => MountKind::Bind,
            _ => MountKind::Volume,
        }
    }

    /// Only a volume with `backup=1` is: without the flag it is left out.
    pub fn is_backed_up(&self) -> bool {
        self.kind() == MountKind::Volume && self.props.flag("backup") == Some(true)
    }
}

/// Whether vzdump includes one mount.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackupInclusion {
    /// `rootfs`, a slot, or `lxc.mount.entry`.
    pub key: String,
    pub target: String,
    pub included: bool,
    /// In Proxmox's words: `rootfs`, `enabled`, `disabled` or `not a volume`.
    pub reason: &'static str,
}

/// The root file system, each mount point, then each raw bind mount.
pub fn backup_inclusion(section: &Section) -> Vec<BackupInclusion> {
    let entry = |key: &str, target: &str, reason| BackupInclusion {
        key: key.to_owned(),
        target: target.to_owned(),
        included: matches!(reason, "rootfs" | "enabled"),
        reason,
    };
    let root = (section.get("rootfs")).map(|_| entry("rootfs", "/", "rootfs"));
    let slots = Mount::all(section).into_iter().map(|mount| {
        let reason = match mount.kind() {
            MountKind::Volume if mount.is_backed_up() => "enabled",
            MountKind::Volume => "disabled",
            MountKind::Bind | MountKind::Device => "not a volume",
        };
        let target = mount.props.get("mp").unwrap_or_default();
        entry(&mount.slot.to_string(), target, reason)
    });
    let raw = RawMount::all(section.raw()).into_iter();
    let raw = raw.map(|mount| entry(mount.line.key(), mount.target.as_str(), "not a volume"));
    root.into_iter().chain(slots).chain(raw).collect()
}

/// LXC mounts its own file systems over these targets, and one at `/` would hide the container.
pub fn is_mountable(target: &HostPath) -> bool {
    let taken = ["/dev", "/proc", "/sys"];
    target.as_str() != "/" && !taken.iter().any(|it| target.as_path().starts_with(it))
}

/// Each folder of the host that a container has, from slots and then from raw lines.
pub fn binds(section: &Section) -> impl Iterator<Item = Bind> {
    let slots = Mount::all(section)
        .into_iter()
        .filter(|it| it.kind() == MountKind::Bind);
    let slots = slots.filter_map(|it| {
        Some(Bind::of_slot(
            &it.source().parse().ok()?,
            &it.props.to_string(),
        ))
    });
    slots.chain(section.raw().iter().filter_map(Bind::parse))
}
