//! Warnings about a container as a whole.

use pvehatch_model::Guest;
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::config::Section;
use pvehatch_pve::lxc::{Mount, MountKind, backup_inclusion};

/// What vzdump will really include. Unless `asked`, only if a volume is left out by default.
pub(super) fn backups(guest: &Guest, settings: &Section, asked: bool) -> Option<Warning> {
    let unflagged = Mount::all(settings)
        .into_iter()
        .find(|it| it.kind() == MountKind::Volume && it.props.get("backup").is_none());
    let (mut included, mut left_out) = (Vec::new(), Vec::new());

    for mount in backup_inclusion(settings) {
        match mount.key.as_str() {
            "rootfs" => included.push(mount.key),
            key if key.starts_with("lxc.") => left_out.push(mount.target),
            key if mount.included => included.push(format!("{key} ({})", mount.target)),
            key => left_out.push(format!("{key} ({})", mount.target)),
        }
    }

    let has_mounts = included.len() + left_out.len() > 1;
    if unflagged.is_none() && !(asked && has_mounts) {
        return None;
    }
    let mut message = format!("backups of {guest} include {}", included.join(", "));
    if !left_out.is_empty() {
        message += &format!(" and leave out {}", left_out.join(", "));
    }
    let warning = WarningCode::BackupContents.warning(message);
    Some(match unflagged {
        None => warning,
        Some(Mount { slot, .. }) => warning.hint(format!(
            "a volume without a backup flag is left out; to include it, run: \
             pvehatch mount backup {} {slot} on",
            guest.vmid
        )),
    })
}

pub(super) fn rejected_lines(guest: &Guest) -> Option<Warning> {
    let rejected = guest.config.rejected().iter();
    let numbers: Vec<String> = rejected.map(|it| it.number.to_string()).take(20).collect();
    let message = format!(
        "the config of {guest} has lines that Proxmox ignores, and deletes with this change: {}",
        numbers.join(", ")
    );
    (!numbers.is_empty()).then(|| WarningCode::RejectedLines.warning(message))
}
