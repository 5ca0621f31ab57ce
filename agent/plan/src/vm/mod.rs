//! Plans a VM: the wanted settings and the present config in, `qm`'s steps and a report out.

pub mod across;
mod create;
mod disks;
mod draft;
mod export;
mod ignition;
mod password;
mod report;
mod seed;
mod settings;
mod spec;
pub mod startable;
mod storages;
mod unfinished;

use std::collections::{BTreeMap, BTreeSet};

use draft::VmDraft;
pub use export::export;
use pvehatch_model::Step;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::snippet::Scripts;
use pvehatch_pve::config::{GuestConfig, Section};
use pvehatch_pve::props::format_size;
use pvehatch_pve::qemu::Entry;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::{GuestKind, Slot, Vmid, VolumeId};
pub use report::field_of;
pub use spec::*;
pub use storages::check_storages;
pub use unfinished::{discard_first, place_first, warn_of_strays};

use super::StagedImage;
use crate::draft::path;
use crate::{Plan, guest_report};

/// A smaller size is taken for a number that lacks its unit.
pub const MIN_DISK_BYTES: u64 = 1 << 20;

/// What the planner needs to know of the node.
pub struct VmFacts<'a> {
    pub vmid: Vmid,
    /// None if the VM does not exist.
    pub config: Option<&'a GuestConfig>,
    /// What is to be cloned, while the VM does not exist.
    pub source: Option<Section>,
    pub running: bool,
    /// The image for each of [`VmSpec::imports`].
    pub images: BTreeMap<Slot, StagedImage>,
    /// The disks that an earlier run left as they were, when it made the VM a template.
    pub unconverted: Vec<Slot>,
    /// The volume ids of the manifest's snippets.
    pub snippets: BTreeMap<String, VolumeId>,
    /// The content of the snippets that may become its user or vendor data, by volume id.
    pub seed_files: BTreeMap<String, Vec<u8>>,
    /// Why cloud-init would ignore this user data.
    pub user_data_problem: &'a dyn Fn(&[u8]) -> Result<Option<String>>,
    /// The hookscript that is wanted, if it is there.
    pub scripts: Scripts,
    /// The node's own, which the `cloud` preset pins.
    pub dns: Dns,
    /// Whether the wanted Ignition config is in its file, and the VM refers to it.
    pub ignition_stored: bool,
    /// Random bytes for a new VM's UUID.
    pub nonce: [u8; 9],
    /// Random bytes for a new password hash.
    pub salt: [u8; 12],
}

pub struct VmPlan {
    pub plan: Plan,
    /// What a clone that is being made will start as.
    pub inherited: Section,
    /// The VM is being made, and so has never run.
    pub is_new: bool,
}

impl Plan {
    /// The settings that a clone will find, once every step is done.
    pub fn outcome(mut self) -> Section {
        for step in &self.steps {
            match step {
                Step::MakeTemplate { .. } => self.after.set("template", "1"),
                Step::Grow { slot, size, .. } => {
                    let key = slot.to_string();
                    let mut drive = Entry::parse(&key, self.after.get(&key).unwrap_or_default());
                    drive.set("size", format_size(*size));
                    self.after.set(&key, &drive.to_string());
                }
                _ => {}
            }
        }
        self.after
    }
}

pub fn plan(wanted: &VmSpec, facts: &VmFacts<'_>) -> Result<VmPlan> {
    let (mut draft, wanted) = create::begin(wanted, facts)?;
    let wanted = wanted.as_ref();
    settings::remove(&mut draft, wanted);
    disks::place(&mut draft, wanted, facts)?;
    settings::set(&mut draft, wanted, facts)?;
    disks::place_seed(&mut draft, wanted, facts.running)?;
    ignition::attach(&mut draft, wanted)?;
    create::complete(&mut draft, wanted, facts)?;
    settings::check_together(&mut draft, wanted)?;
    seed::warn(&mut draft, facts)?;
    ignition::warn_of_version(&mut draft, wanted, facts);
    disks::note_lost_marks(&mut draft);
    if facts.running {
        draft.note_pending();
        disks::note_new_identities(&mut draft);
    } else {
        draft.reissue_pending();
    }
    let growth = disks::growth(&mut draft, wanted, facts)?;
    let templating = templating(&draft, wanted, facts)?;

    let vmid = facts.vmid;
    let mut steps = Vec::from_iter(draft.script_step(&facts.scripts));
    let unstored = wanted.ignition.clone().filter(|_| !facts.ignition_stored);
    steps.extend(unstored.map(|it| Step::StoreIgnition {
        vmid,
        storage: it.storage,
        content: it.content,
    }));
    steps.extend(create::steps(&draft, wanted, facts));
    steps.extend(growth);
    let mut disks = facts.unconverted.clone();
    disks.retain(|slot| !wanted.removes(&slot.to_string()));
    steps.extend((templating || !disks.is_empty()).then_some(Step::MakeTemplate { vmid, disks }));

    let mut report = guest_report(GuestKind::Vm, vmid, draft.after.get("name"));
    report.changes = report::changes(&draft, wanted, facts, &steps);
    report.warnings = draft.warnings;
    let mut plan = Plan::new(report, steps);
    if !plan.steps.is_empty() {
        let grown = plan.steps.iter().filter_map(|step| match step {
            Step::Grow { slot, .. } if facts.source.is_none() => Some(slot.to_string()),
            _ => None,
        });
        let keys = BTreeSet::from_iter(
            draft
                .before
                .iter()
                .chain(draft.after.iter())
                .map(|(key, _)| key.to_owned()),
        );
        for key in ["create".to_owned(), "ignition".to_owned()]
            .into_iter()
            .chain(grown)
            .chain(keys)
        {
            if plan.origins.find(&key, "").is_none() {
                plan.origins.add(&key, path(&wanted.field_of(&key)));
            }
        }
    }
    plan.after = draft.after;
    let inherited = if facts.config.is_none() {
        draft.before
    } else {
        Section::default()
    };
    Ok(VmPlan {
        plan,
        inherited,
        is_new: draft.own.is_some(),
    })
}

fn templating(draft: &VmDraft<'_>, wanted: &VmSpec, facts: &VmFacts<'_>) -> Result<bool> {
    let refuse = |problem: &str, hint: &str| {
        let error = draft.error(Reason::PreconditionFailed, &["template"], problem);
        Err::<bool, Error>(error.hint(hint))
    };
    let has_snapshots = facts.config.is_some_and(|c| c.snapshots().next().is_some());
    match (draft.after.flag("template"), wanted.template) {
        (true, Some(false)) => refuse("a template cannot be made a VM again", "clone it instead"),
        (false, Some(true)) if facts.running => refuse(
            "a running VM cannot be made a template",
            "shut it down first",
        ),
        (false, Some(true)) if has_snapshots => refuse(
            "a VM with snapshots cannot be made a template",
            "remove them first, or make a template of a clone",
        ),
        (is_template, wanted) => Ok(!is_template && wanted == Some(true)),
    }
}
