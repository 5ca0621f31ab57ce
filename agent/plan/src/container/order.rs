//! Puts nested mounts into the order in which a start has to mount them: the outer one first.

use pvehatch_pve::config::RawLine;
use pvehatch_pve::lxc::{Mount, MountKind, RawMount};
use pvehatch_pve::{HostPath, Slot};

use super::WantedMount;
use super::draft::ContainerDraft;

/// What cannot be put in order here is refused by [`startable`](super::startable).
pub(super) fn by_target(draft: &mut ContainerDraft, wanted: &[WantedMount]) {
    for mount in wanted {
        if let Some(target) = &mount.target {
            order_slots(draft, target, &mount.key.to_string());
        }
    }
    order_new_lines(draft);
}

/// Lets the binds around a target trade slots. Volumes, slots that the manifest names, and the
/// lower half, which Terraform's provider fills, stay where they are.
fn order_slots(draft: &mut ContainerDraft, target: &HostPath, key: &str) {
    let lowest = Slot::all("mp").nth(Slot::all("mp").count() / 2);
    let can_move = |it: &Mount| {
        it.kind() == MountKind::Bind && Some(it.slot) >= lowest && !draft.is_named(it.slot)
    };
    let mounts = Mount::all(&draft.after).into_iter().filter(can_move);
    let mut family = Vec::from_iter(mounts.filter_map(|it| Some((it.target()?, it.slot))));
    let above = family
        .iter()
        .map(|it| &it.0)
        .filter(|it| target.is_within(it));
    let Some(outermost) = above.min_by_key(|it| it.as_path()).cloned() else {
        return;
    };
    family.retain(|it| it.0.is_within(&outermost));
    let is_covered = |(target, slot): &(HostPath, Slot)| {
        family
            .iter()
            .any(|it| it.1 > *slot && target.is_within(&it.0))
    };
    if !family.iter().any(is_covered) {
        return;
    }
    let slots = Vec::from_iter(family.iter().map(|it| it.1.to_string()));
    family.sort_by(|a, b| a.0.as_path().cmp(b.0.as_path()));
    let unordered = draft.after.clone();
    let origins = Vec::from_iter(family.iter().map(|it| draft.origins.of(&it.1.to_string())));
    for ((slot, (_, from)), origin) in slots.iter().zip(family).zip(origins) {
        draft.after.put(slot, unordered.get(&from.to_string()));
        let cause = vec!["mounts".to_owned(), key.to_owned()];
        draft
            .origins
            .add(slot, if origin.is_empty() { cause } else { origin });
    }
}

/// New lines are appended, so only they can be sorted.
fn order_new_lines(draft: &mut ContainerDraft) {
    let new = Vec::from_iter(
        draft
            .raw()
            .iter()
            .filter(|it| !draft.before.raw().contains(it))
            .cloned(),
    );
    let mut mounts = RawMount::all(&new);
    let unsorted: Vec<RawLine> = mounts.iter().map(|it| it.line.clone()).collect();
    mounts.sort_by_key(|it| it.target.as_path().components().count());
    let places = draft
        .after
        .raw_mut()
        .iter_mut()
        .filter(|it| unsorted.contains(it));
    places
        .zip(mounts)
        .for_each(|(place, mount)| *place = mount.line);
}
