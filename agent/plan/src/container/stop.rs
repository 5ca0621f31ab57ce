//! Changes that Proxmox would plug into a running container, where they fail or do harm.

use pvehatch_model::{Guest, Step};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::Slot;
use pvehatch_pve::config::RawLine;
use pvehatch_pve::lxc::{Bind, Device, Mount};

use crate::Plan;

/// Why the container has to be stopped first, if it has. `raw` is what it was started with, and
/// the plan has been through [`Plan::foresee_restart`].
pub fn needs_stop(guest: &Guest, raw: &[RawLine], plan: &Plan) -> Option<Warning> {
    let running = guest.config.main();
    let binds = Vec::from_iter(raw.iter().filter_map(Bind::parse));
    let obstacle = |slot: Slot, value: &str| match slot.family() {
        "dev" => {
            let path = Device::parse(slot, value).path()?;
            let is_there = binds
                .iter()
                .any(|it| path.as_path().starts_with(it.target.as_path()))
                || Device::all(running)
                    .iter()
                    .any(|it| it.path().as_ref() == Some(&path));
            is_there.then(|| format!("it has {path} already, and Proxmox cannot plug it in twice"))
        }
        "mp" => {
            let target = Mount::parse(slot, value).target()?;
            let slots = Mount::all(running).into_iter().filter_map(|it| it.target());
            let mut targets = slots.chain(binds.iter().map(|it| it.target.clone()));
            let hidden = targets.find(|it| it.is_within(&target) && *it != target)?;
            Some(format!(
                "a mount at {target} would hide the one at {hidden}"
            ))
        }
        _ => None,
    };
    let mut plugged = plan.report.changes.iter().filter(|it| !it.needs_restart);
    plugged.find_map(|change| {
        let value = plan.steps.iter().find_map(|step| match step {
            Step::SetConfig { changes, .. } => changes.get(&change.key)?.1.as_deref(),
            _ => None,
        })?;
        let why = obstacle(
            change
                .key
                .parse()
                .ok()
                .filter(|_| running.get(&change.key).is_none())?,
            value,
        )?;
        let warning = WarningCode::StopNeeded
            .warning(format!("{guest} must be stopped for this change: {why}"))
            .hint("add --restart to stop, change and start it, or shut it down first");
        Some(Warning {
            field: change.field.clone(),
            ..warning
        })
    })
}
