//! Taking a change back. Whoever may make a change may restore what it replaced, word for word.

use pvehatch_model::container::RawEdit;
use pvehatch_model::{Changes, Facts, Guest, Step};
use pvehatch_pve::Vmid;
use pvehatch_pve::config::Section;
use pvehatch_pve::keys::{Resource, mentions};

use crate::judge::Judge;
use crate::{Approved, Denial, Writer};

/// A guest's settings before and after some steps that are within the grant.
#[derive(Clone)]
pub struct Undo {
    vmid: Vmid,
    before: Section,
    after: Section,
}

impl Undo {
    pub fn of(
        writer: &Writer<'_>,
        vmid: Vmid,
        steps: &[Step],
        facts: &Facts,
    ) -> Result<Self, Denial> {
        let mut judge = Judge::new(writer.caller(), steps, facts);
        let before = judge.settings(vmid).map(|(_, settings)| settings);
        judge.all_steps();
        // A guest that the steps make has nothing to go back to.
        let after = judge.settings(vmid).map(|(_, it)| it).unwrap_or_default();
        let before = before.unwrap_or_else(|_| after.clone());
        judge.verdict().map(|()| Self {
            vmid,
            before,
            after,
        })
    }

    /// The steps that take back as much as the guest has now. Volumes stay as they are.
    pub fn steps(&self, guest: &Guest) -> Approved {
        let (kind, vmid, digest) = (guest.kind(), self.vmid, guest.config.digest());
        let now = guest.config.effective();
        let volumes = |key: &str, value: Option<&str>| {
            let all = value.into_iter().flat_map(|it| mentions(kind, key, it));
            let is_volume = |it: &Resource| matches!(it, Resource::Volume(_) | Resource::Space(_));
            Vec::from_iter(all.map(|it| it.resource).filter(is_volume))
        };
        let mut changes = Changes::new();
        for (key, _) in self.before.iter().chain(self.after.iter()) {
            let [before, after, now] = [&self.before, &self.after, &now].map(|it| it.get(key));
            if before != after && before != now && volumes(key, before) == volumes(key, now) {
                changes.insert(
                    key.to_owned(),
                    (now.map(Into::into), before.map(Into::into)),
                );
            }
        }
        let undone = RawEdit::between(self.before.raw(), self.after.raw()).undone(now.raw());
        let edit = RawEdit::between(now.raw(), &undone);

        let mut steps = Vec::new();
        if !changes.is_empty() {
            steps.push(Step::SetConfig {
                kind,
                vmid,
                digest: digest.clone(),
                changes,
            });
        }
        if !edit.is_empty() {
            steps.push(Step::EditRaw {
                vmid,
                digest,
                edit,
                verbatim: Vec::new(),
            });
        }
        Approved::new(steps)
    }
}
