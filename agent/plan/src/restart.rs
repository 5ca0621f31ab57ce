//! Which changes wait for a restart, and how a report tells of one.

use pvehatch_model::{Guest, Step};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Report, Warning};
use pvehatch_pve::keys::{self, Hot};
use pvehatch_pve::props::split_list;
use pvehatch_pve::qemu::{Drive, Medium};
use pvehatch_pve::version::Version;
use pvehatch_pve::{GuestKind, Vmid};

use crate::Plan;
use crate::power::restart_change;

impl Plan {
    /// Marks what Proxmox is not expected to apply to a running guest. Only a plan relies on this:
    /// an apply reports what the config shows afterwards. `version` is pve-container's.
    pub fn foresee_restart(&mut self, guest: &Guest, version: Option<Version>) {
        let hotplug = self.after.get("hotplug").filter(|list| *list != "1");
        let allows =
            |feature| split_list(hotplug.unwrap_or("network,disk,usb")).any(|it| it == feature);
        let is_hot = |key: &str, before: Option<&str>, after: Option<&str>| {
            let in_force = guest.config.main().get(key);
            match keys::find(guest.kind(), key).map_or(Hot::Restart, |row| row.hot) {
                _ if guest.kind() == GuestKind::Container && in_force == after => true,
                Hot::Now => true,
                Hot::Restart | Hot::AsKey => false,
                Hot::With(feature) => allows(feature),
                Hot::NonZero => before != Some("0") && after != Some("0"),
                Hot::Media => match before.and(after) {
                    Some(after) => Drive::parse(key, after).medium() == Medium::Iso,
                    None => {
                        allows("disk") && (key.starts_with("scsi") || key.starts_with("virtio"))
                    }
                },
                Hot::NewSlot(major, minor, patch) => {
                    in_force.is_none() && version.is_none_or(|it| it.at_least(major, minor, patch))
                }
            }
        };
        let waits = |key: &str| {
            self.steps.iter().any(|step| match step {
                Step::SetConfig { changes, .. } => {
                    (changes.get(key)).is_some_and(|(before, after)| {
                        !is_hot(key, before.as_deref(), after.as_deref())
                    })
                }
                _ => false,
            })
        };
        for change in &mut self.report.changes {
            change.needs_restart = change.key.starts_with("lxc.") || waits(&change.key);
        }
    }
}

/// The warning that earlier changes still wait for a restart.
pub fn reminder(kind: GuestKind, vmid: Vmid) -> Warning {
    let message =
        format!("{kind} {vmid} has these settings, but is still running without some of them");
    WarningCode::PendingRestart
        .warning(message)
        .hint("to restart it, add --restart")
}

/// The warning for a hibernated VM with pending changes. It does not run, so `--restart` leaves it.
pub(crate) fn resumes_without(vmid: Vmid) -> Warning {
    let message =
        format!("VM {vmid} is hibernated, and a resume does not apply its pending changes");
    let hint = format!("to apply them, resume and restart it: pvehatch guest restart {vmid}");
    WarningCode::Hibernated.warning(message).hint(hint)
}

/// Whether this report's changes, or earlier ones, wait for a restart.
pub fn waits(report: &Report) -> bool {
    report.changes.iter().any(|change| change.needs_restart)
        || report
            .warnings
            .iter()
            .any(|it| it.is(WarningCode::PendingRestart))
}

pub fn restarted(report: &mut Report) {
    report
        .warnings
        .retain(|it| !it.is(WarningCode::PendingRestart));
    for change in &mut report.changes {
        change.needs_restart = false;
    }
    report.changes.push(restart_change());
}
