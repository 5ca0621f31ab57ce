//! A clone for another node. Its source's node makes it, and its own node does all the rest.

use pvehatch_model::Step;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::WarningCode;
use pvehatch_pve::NodeName;
use pvehatch_pve::cluster::Members;
use pvehatch_pve::config::Section;
use pvehatch_pve::qemu::{Drive, holds_volume};
use pvehatch_pve::storage::StorageConfig;

use crate::Plan;

/// Cuts a clone's plan down to the part of its source's node.
pub fn hand_over(plan: &mut Plan, node: &NodeName) {
    plan.steps.retain_mut(|step| match step {
        Step::CloneVm { target, .. } => {
            *target = Some(node.clone());
            true
        }
        Step::DiscardVm { .. } => true,
        _ => false,
    });
    plan.report
        .changes
        .retain(|change| ["create", super::unfinished::KEY].contains(&&*change.key));
    let warnings = &mut plan.report.warnings;
    warnings.retain(|it| it.is(WarningCode::VolumeIsLeft));
    leave_the_rest(plan, node);
}

/// The client goes on with `node` when it sees this warning.
pub fn leave_the_rest(plan: &mut Plan, node: &NodeName) {
    let message =
        format!("its other settings are checked and applied by {node}, once the clone is there");
    (plan.report.warnings).push(WarningCode::CloneUnfinished.warning(message));
}

/// Refuses what `qm clone --target` would, and a clone whose volumes `target` could not reach.
pub fn require_possible(
    vmid: pvehatch_pve::Vmid,
    source: &Section,
    clone: &Section,
    target: &NodeName,
    members: &Members,
    storages: &StorageConfig,
) -> Result<()> {
    let here = &members.local;
    let refuse = |why: String| {
        Error::new(
            Reason::PreconditionFailed,
            format!("Proxmox cannot clone from {here} to {target}: {why}"),
        )
    };
    match members.nodes.get(target) {
        None => return Err(refuse("the cluster has no such node".to_owned())),
        Some(member) if !member.online => return Err(refuse("that node is offline".to_owned())),
        Some(_) => {}
    }
    for (whose, settings, moves) in [
        ("the source's", source, false),
        ("the clone's", clone, true),
    ] {
        for (key, value) in settings.iter().filter(|(key, _)| holds_volume(key)) {
            let volume = Drive::parse(key, value).volume();
            let Some(storage) = volume.and_then(|it| storages.get(&it.storage())) else {
                continue;
            };
            let problem = match (storage.shared, storage.is_on(target)) {
                (false, _) => "is not shared".to_owned(),
                // A full clone only reads the source's volumes here.
                (true, false) if moves => format!("is not available on {target}"),
                (true, _) => continue,
            };
            return Err(refuse(format!("{whose} {key} is on {}, which {problem}", storage.id))
                .hint("keep the source's disks, ISO images and cloud-init drive, and the clone's, on storage that both nodes share")
                .hint(format!("or make a template on {target}, and clone that"))
                .hint(format!(
                    "or leave out create.node, make a full clone, and run on {here}: qm migrate {vmid} {target}"
                )));
        }
    }
    Ok(())
}
