//! What a task that has died leaves in a guest's config.

use pvehatch_model::{Guest, Task};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Diagnosis, DiagnosisCode as Code, Warning};
use pvehatch_pve::config::Section;
use pvehatch_pve::{GuestKind, Vmid};

/// A lock that stops a start, and that no running task will lift.
pub fn stale(vmid: Vmid, settings: &Section, tasks: &[Task]) -> Option<Diagnosis> {
    let lock = settings.get("lock").filter(|lock| stops_a_start(lock))?;
    let message = format!("it is locked ({lock}), though no task is running, so it will not start");
    let diagnosis = Diagnosis::error(Code::LockStale, "lock", message)
        .fix(format!("pvehatch guest unlock {vmid} --lock {lock}"));
    (!tasks.iter().any(|task| may_hold(task, vmid, lock))).then_some(diagnosis)
}

/// Proxmox starts a hibernated VM, and a container that `pct mount` holds, in spite of the lock.
pub(crate) fn stops_a_start(lock: &str) -> bool {
    !matches!(lock, "suspended" | "mounted")
}

pub(crate) fn may_hold(task: &Task, vmid: Vmid, lock: &str) -> bool {
    // A move of a volume to another guest is listed as "100-mp0>101-mp1".
    let id = vmid.to_string();
    let is_named = task.subject.split(['-', '>']).any(|part| part == id);
    is_named
        || match (task.kind.as_str(), lock) {
            ("vzdump", "backup") | ("migrateall", "migrate") => task.subject.is_empty(),
            // A clone is listed under its source.
            ("qmclone" | "vzclone", "clone" | "create") => true,
            _ => false,
        }
}

/// The snapshots that were being made or deleted when their task died.
pub(crate) fn unfinished_snapshots(guest: &Guest) -> impl Iterator<Item = Warning> {
    let tool = match guest.kind() {
        GuestKind::Container => "pct",
        GuestKind::Vm => "qm",
    };
    guest.config.snapshots().filter_map(move |(name, section)| {
        let state = match section.get("snapstate")? {
            "delete" => "half deleted",
            _ => "half made",
        };
        let message = format!("the snapshot {name} of {guest} is {state}, and cannot be used");
        let vmid = guest.vmid;
        let hint = format!("to remove it, on the node: {tool} delsnapshot {vmid} {name} --force");
        Some(WarningCode::SnapshotUnfinished.warning(message).hint(hint))
    })
}
