//! Takes up the work of a `qm` that died.

use pvehatch_model::{Placement, Step, Unfinished};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Change;
use pvehatch_pve::{Vmid, VolumeId};

use crate::Plan;
use crate::draft::path;

/// The key of its line in a report.
pub(super) const KEY: &str = "unfinished";

/// Puts the removal of what is left before the steps that make the VM.
pub fn discard_first(plan: &mut Plan, vmid: Vmid, left: Unfinished) {
    let parts = left.volumes.iter().map(|it| format!(", {it}"));
    let what = format!("a locked config{}", String::from_iter(parts));
    let change = Change {
        field: path(&["create"]),
        ..Change::new(KEY, Some(what), None)
    };
    plan.report.changes.insert(0, change);
    warn_of_strays(plan, vmid, &left.doubtful);
    plan.steps.insert(0, Step::DiscardVm { vmid, left });
}

/// Puts the VM where it was to go before any other step.
pub fn place_first(plan: &mut Plan, vmid: Vmid, left: Placement) {
    let node = left.node.as_ref().map(ToString::to_string);
    for (key, value) in [("node", node), ("pool", left.pool.clone())] {
        if value.is_some() {
            let change = Change {
                field: path(&["create", key]),
                ..Change::new(key, None, value)
            };
            plan.report.changes.insert(0, change);
        }
    }
    plan.steps.insert(0, Step::PlaceVm { vmid, left });
}

pub fn warn_of_strays(plan: &mut Plan, vmid: Vmid, volumes: &[VolumeId]) {
    plan.report.warnings.extend(volumes.iter().map(|volume| {
        let message = format!("{volume} is kept, though it may be an unfinished disk of VM {vmid}");
        let hint = format!("if nothing needs it, run on the node: pvesm free {volume}");
        WarningCode::VolumeIsLeft.warning(message).hint(hint)
    }));
}
