//! What a guest has that a grant does not cover. A grant judges only changes, so these stay.

use pvehatch_model::Facts;
use pvehatch_model::container::RawEdit;
use pvehatch_pve::config::Section;
use pvehatch_pve::{GuestKind, Vmid};

use crate::judge::Judge;
use crate::{Caller, Denial};

/// Judges one section of a config as if the caller were to take all of it away.
pub fn check_held(
    caller: &Caller,
    kind: GuestKind,
    vmid: Vmid,
    section: &Section,
    facts: &Facts,
) -> Result<(), Denial> {
    let mut judge = Judge::new(caller, &[], facts);
    let changes = section
        .iter()
        .map(|(key, value)| (key.to_owned(), (Some(value.to_owned()), None)));
    judge.changes(kind, vmid, section.clone(), &changes.collect());
    judge.raw_edit(
        vmid,
        section.raw(),
        &RawEdit::between(section.raw(), &[]),
        &[],
    );
    judge.verdict()
}
