//! What a planned change would do to a VM's id.

use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::cloudinit::{Part, Settings};

use super::assess::Next;
use super::baseline::{Baseline, baseline};
use super::{CloudInitVm, StartingNode, findings};

/// A warning if the change gives a booted guest a new id, or if a fixed id keeps it from the guest.
/// After the change the VM has `settings`, and the node is `changed`.
pub fn foresee(
    vm: &CloudInitVm,
    starting: &StartingNode,
    settings: &Settings,
    changed: &StartingNode,
) -> Option<Warning> {
    settings.drive()?;
    let booted_id = match baseline(vm) {
        Baseline::NeverBooted(_) => return None,
        Baseline::Booted(booted) => booted.seed.instance_id.clone(),
        Baseline::Unknown(_) => None,
    };
    let vmid = vm.vmid();
    let keys = vm.next.differing_keys(settings);
    let what = match keys.as_slice() {
        [] => "this".to_owned(),
        keys => format!("changing {}", keys.join(", ")),
    };
    let warn = |verb: &str| {
        let message =
            format!("{what} {verb} VM {vmid} a new cloud-init instance id at its next start");
        WarningCode::InstanceIdChanges.warning(message)
    };

    let before = Next::of(&vm.next, starting).ok();

    let Ok(after) = Next::of(settings, changed) else {
        // The same manifest may be about to write the snippet that cannot be read yet.
        let reads_other = |part| vm.next.snippet(part) != settings.snippet(part);
        let fixed = settings.snippet(Part::Meta).is_some();
        let at_risk = reads_other(Part::Meta)
            || !fixed && (reads_other(Part::User) || reads_other(Part::Network));
        return at_risk
            .then(|| warn("is likely to give").hint("the guest then gets new SSH host keys"));
    };
    let (before, id) = (before.map(|next| next.seed), &after.seed.instance_id);
    if before
        .as_ref()
        .is_some_and(|before| before.instance_id == *id)
    {
        let stopped = settings.snippet(Part::Meta).is_some()
            && before.is_some_and(|before| !before.same_text(&after.seed));
        return stopped
            .then(|| findings::held_back(vm, &format!("{what} does not reach VM {vmid}")));
    }
    if booted_id.is_some() && booted_id == *id {
        return None;
    }
    Some(warn("gives").hint(after.consequences().join("; ")))
}
