//! Works out what steps need, each on the state that those before it leave.

use std::collections::BTreeMap;

use pvehatch_model::cloudinit::Hold;
use pvehatch_model::container::HelperJob;
use pvehatch_model::error::{Error, Reason};
use pvehatch_model::{Facts, Guest, PowerAction, Step, Unanswered};
use pvehatch_pve::config::Section;
use pvehatch_pve::keys::Resource;
use pvehatch_pve::lxc::is_privileged;
use pvehatch_pve::qemu::{self, Drive, Medium};
use pvehatch_pve::{GuestKind, StorageId, Vmid, VolumeId, keys};

use crate::{Caller, Denial, Need, Refusal};

/// `Ok` if the grant meets a need. Without a fact that it takes to tell, it is not met.
pub(crate) type Verdict = Result<(), Unanswered>;

/// Needs that do not depend on each other, so that a refusal lists each that is not met.
pub(crate) fn all(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    let mut failures = Vec::new();
    for verdict in verdicts {
        match verdict {
            Ok(()) => {}
            Err(Unanswered::Failed(error)) => failures.push(Err(error)),
            Err(open @ Unanswered::Open(_)) => return Err(open),
        }
    }
    Ok(Error::all(failures)?)
}

pub(crate) struct Judge<'a> {
    pub caller: &'a Caller,
    pub steps: &'a [Step],
    pub facts: &'a Facts,
    /// The guests that the steps so far have changed or made.
    changed: BTreeMap<Vmid, (GuestKind, Section)>,
    denial: Denial,
    /// It is judging what a clone inherits from a guest that the grant names as a template.
    pub is_of_template: bool,
}

impl<'a> Judge<'a> {
    pub fn new(caller: &'a Caller, steps: &'a [Step], facts: &'a Facts) -> Self {
        let (changed, denial) = Default::default();
        Self {
            caller,
            steps,
            facts,
            changed,
            denial,
            is_of_template: false,
        }
    }

    pub fn all_steps(&mut self) {
        for step in self.steps {
            let verdict = self.step(step);
            self.note("", verdict);
        }
        // Nor may the steps make it privileged. A step's own refusal says more, and goes first.
        for (vmid, (kind, settings)) in self.changed.clone() {
            if self.denial.refusals.is_empty() {
                self.privileged(kind, vmid, &settings);
            }
        }
    }

    pub fn verdict(self) -> Result<(), Denial> {
        match self.denial.refusals.is_empty() && self.denial.questions.is_empty() {
            true => Ok(()),
            false => Err(self.denial),
        }
    }

    /// Keeps a need that is not met, so that the others are judged too.
    pub fn note(&mut self, subject: &str, verdict: Verdict) {
        self.note_property(subject, "", verdict);
    }

    pub fn note_property(&mut self, subject: &str, property: &str, verdict: Verdict) {
        match verdict {
            Ok(()) => {}
            Err(Unanswered::Open(question)) => drop(self.denial.questions.insert(question)),
            Err(Unanswered::Failed(error)) => {
                let (subject, property) = (subject.to_owned(), property.to_owned());
                let refusal = Refusal {
                    subject,
                    property,
                    error,
                };
                if !self.denial.refusals.contains(&refusal) {
                    self.denial.refusals.push(refusal);
                }
            }
        }
    }

    pub fn require(&self, need: Need<'_>, action: impl std::fmt::Display) -> Verdict {
        Ok(self.caller.require(need, action)?)
    }

    fn step(&mut self, step: &Step) -> Verdict {
        let caller = self.caller;
        match step {
            Step::SetConfig {
                kind,
                vmid,
                digest,
                changes,
            } => {
                let before = self.settings_to_change(*kind, *vmid, digest)?;
                let after = self.changes(*kind, *vmid, before, changes);
                self.changed.insert(*vmid, (*kind, after));
            }
            Step::EditRaw {
                vmid,
                digest,
                edit,
                verbatim,
            } => {
                let mut settings = self.settings_to_change(GuestKind::Container, *vmid, digest)?;
                self.raw_edit(*vmid, settings.raw(), edit, verbatim);
                *settings.raw_mut() = edit.applied(settings.raw());
                self.changed.insert(*vmid, (GuestKind::Container, settings));
            }
            Step::CreateVm {
                vmid,
                pool,
                changes,
            } => {
                caller.require_guest(*vmid)?;
                self.new_guest(GuestKind::Vm, *vmid, pool.as_deref());
                let after = self.changes(GuestKind::Vm, *vmid, Section::default(), changes);
                self.changed.insert(*vmid, (GuestKind::Vm, after));
            }
            Step::CloneVm {
                vmid,
                source,
                name,
                full,
                storage,
                pool,
                target,
                options,
            } => {
                self.new_guest(GuestKind::Vm, *vmid, pool.as_deref());
                let storage = storage.as_ref().filter(|_| *full);
                self.changed
                    .insert(*vmid, (GuestKind::Vm, Section::default()));
                let verdict = self.as_cloner_of(*source, |judge| {
                    judge.clone_vm(
                        *vmid,
                        *source,
                        storage,
                        name.as_deref(),
                        options.snapshot.as_deref(),
                    )
                });
                self.note("create", verdict);
                if target.is_some() {
                    self.for_another_node(*vmid)?;
                }
            }
            // Whoever could have made it may take it back.
            Step::DiscardVm { vmid, left } => {
                if !caller.allows(Need::Guest(*vmid)) {
                    caller.require_new_guest(GuestKind::Vm, *vmid, left.pool.as_deref())?;
                }
                for volume in &left.volumes {
                    let action = format_args!("remove {volume} of the unfinished VM {vmid}");
                    self.note(
                        "create",
                        self.require(Need::Storage(&volume.storage()), action),
                    );
                }
            }
            // `host` does it only for a VM that the agent was making there.
            Step::PlaceVm { vmid, left } => {
                caller.require_guest(*vmid)?;
                caller.require_new_guest(GuestKind::Vm, *vmid, left.pool.as_deref())?;
                if left.node.is_some() {
                    self.for_another_node(*vmid)?;
                }
            }
            Step::Grow {
                vmid,
                slot,
                volume,
                size: _,
            } => {
                caller.require_guest(*vmid)?;
                self.kept_value(GuestKind::Vm, *vmid, &slot.to_string(), volume);
            }
            // It renames each disk and makes it read-only.
            Step::MakeTemplate { vmid, disks: _ } => {
                let (kind, settings) = self.settings(*vmid)?;
                let disks = settings.iter().filter(|(key, _)| qemu::holds_volume(key));
                let disks = disks.map(|(key, value)| (key, Drive::parse(key, value)));
                for (key, drive) in disks.filter(|(_, it)| it.medium() == Medium::Volume) {
                    self.kept_value(kind, *vmid, key, drive.file());
                }
            }
            Step::Power {
                vmid,
                action,
                kind: _,
                through_ha: _,
            } => {
                let guest = self.guest(*vmid)?;
                match action {
                    PowerAction::Start | PowerAction::Shutdown(_) => {
                        caller.require_power(action.verb(), guest)?
                    }
                    PowerAction::Unlock => caller.require_unlock(guest)?,
                }
                if *action == PowerAction::Start {
                    self.start(guest);
                }
            }
            Step::StartHelper { vmid, job } => {
                let (kind, settings) = self.settings(*vmid)?;
                self.privileged(kind, *vmid, &settings);
                match job {
                    HelperJob::CreateFolder(folder) => {
                        let verdict = self.new_folder(*vmid, folder);
                        self.note(folder.path.as_str(), verdict);
                    }
                    HelperJob::DelegateIds(ids) => self.delegation(*vmid, ids),
                }
            }
            Step::ReadAccounts { vmid, kind: _ } => {
                let (kind, settings) = self.settings(*vmid)?;
                self.privileged(kind, *vmid, &settings);
            }
            Step::Exec { vmid, exec: _ } => self.exec(*vmid)?,
            Step::HelperJob(_) => caller.require_owner("run a helper")?,
            Step::MakeExecutable { volume, sha256 } => self.make_executable(volume, sha256)?,
            Step::WriteSnippet {
                volume,
                content,
                mode,
                script,
            } => {
                self.change_snippet(volume, script.as_deref())?;
                self.new_snippet(volume, content, *mode, script.is_some())?;
            }
            Step::RemoveSnippet { volume, script } => {
                self.change_snippet(volume, script.as_deref())?
            }
            Step::WriteHold { vmid, hold } => self.hold("hold", *vmid, &hold.volume)?,
            Step::RemoveHold { vmid, volume } => self.hold("release", *vmid, volume)?,
            Step::HoldUpkeep(_) => caller.require_owner("copy or remove the cluster's holds")?,
            Step::StoreIgnition {
                vmid,
                storage,
                content: _,
            } => {
                caller.require_guest(*vmid)?;
                if let Some(storage) = storage {
                    let action = format!("give an Ignition config on {storage} to VM {vmid}");
                    self.note("ignition", self.require(Need::Storage(storage), action));
                }
            }
            Step::SweepIgnition { vmid, storages, .. } => {
                caller.require_guest(*vmid)?;
                storages
                    .iter()
                    .try_for_each(|it| caller.require_storage(it))?;
            }
            Step::StoreImage { volume, foreign } | Step::RemoveImage { volume, foreign } => {
                self.change_image(volume, *foreign)?;
            }
            Step::SetStorageContent { .. } => {
                caller.require_owner("change a storage's content types")?
            }
            Step::Access(_) | Step::WritePrivateFile { .. } => {
                caller.require_owner("manage API tokens")?
            }
        }
        Ok(())
    }

    /// A guest of the grant, as it is on the node.
    pub fn guest(&self, vmid: Vmid) -> Result<&'a Guest, Unanswered> {
        self.caller.require_guest(vmid)?;
        let absent =
            || Error::new(Reason::GuestNotFound, format!("there is no guest {vmid}")).into();
        self.facts.guest(&vmid)?.as_ref().ok_or_else(absent)
    }

    /// What a guest of the grant would have at its next start, after the steps so far.
    pub fn settings(&self, vmid: Vmid) -> Result<(GuestKind, Section), Unanswered> {
        if let Some(changed) = self.changed.get(&vmid) {
            return Ok(changed.clone());
        }
        let guest = self.guest(vmid)?;
        let supposed = self.facts.supposed.get(&vmid).cloned();
        Ok((
            guest.kind(),
            supposed.unwrap_or_else(|| guest.config.effective()),
        ))
    }

    /// `host` writes only to a config with the step's digest, so that must be the one judged here.
    fn settings_to_change(
        &mut self,
        kind: GuestKind,
        vmid: Vmid,
        digest: &str,
    ) -> Result<Section, Unanswered> {
        let (found, settings) = self.settings(vmid)?;
        let judged = self
            .facts
            .guest(&vmid)?
            .as_ref()
            .map(|it| it.config.digest());
        if found != kind || judged.unwrap_or_default() != digest {
            return Err(Error::new(
                Reason::Busy,
                format!("another writer keeps changing {found} {vmid}"),
            )
            .into());
        }
        self.privileged(kind, vmid, &settings);
        Ok(settings)
    }

    /// Root in a privileged container is root on the node, given almost any device or folder.
    pub fn privileged(&mut self, kind: GuestKind, vmid: Vmid, settings: &Section) {
        if kind == GuestKind::Container && is_privileged(settings) {
            let action = format_args!("change {kind} {vmid}, which is privileged");
            self.note("", self.require(Need::Privileged, action));
        }
    }

    /// Whether the id is free is told only to a caller who may have it.
    pub fn new_guest(&mut self, kind: GuestKind, vmid: Vmid, pool: Option<&str>) {
        let taken = || {
            Err(Error::new(
                Reason::AlreadyExists,
                format!("there is a guest {vmid} already"),
            )
            .into())
        };
        let verdict = match self.caller.require_new_guest(kind, vmid, pool) {
            Err(refusal) => Err(refusal.into()),
            Ok(()) => match self.facts.guest(&vmid) {
                Ok(None) => Ok(()),
                Ok(Some(_)) => taken(),
                Err(Unanswered::Failed(error)) if error.reason() == Reason::WrongNode => taken(),
                Err(unanswered) => Err(unanswered),
            },
        };
        self.note("create", verdict);
    }

    /// Scripts and devices were judged as this node has them. Another has its own under those names.
    fn for_another_node(&self, vmid: Vmid) -> Verdict {
        let (kind, settings) = self.settings(vmid)?;
        for (key, value) in settings.iter() {
            for mention in keys::mentions(kind, key, value) {
                let is_local = if let Resource::Hookscript(volume) = &mention.resource {
                    !self
                        .facts
                        .storages(&())?
                        .get(&volume.storage())
                        .is_some_and(|it| it.shared)
                } else {
                    matches!(
                        mention.resource,
                        Resource::Disk(_) | Resource::Port(_) | Resource::Pci(_)
                    )
                };
                if is_local && self.caller.grant().is_some() {
                    let why =
                        "it names a script or a device of this node; set it on the clone instead";
                    return Err(self
                        .caller
                        .forbid(format_args!("clone {key} to another node"), why)
                        .into());
                }
            }
        }
        Ok(())
    }

    /// Has the source count as a guest of the grant, for this one step.
    fn as_cloner_of(
        &mut self,
        source: Vmid,
        step: impl FnOnce(&mut Judge<'_>) -> Verdict,
    ) -> Verdict {
        let caller = self.caller.as_cloner_of(source)?;
        let mut judge = Judge {
            changed: std::mem::take(&mut self.changed),
            denial: std::mem::take(&mut self.denial),
            is_of_template: self.caller.has_template(source),
            ..Judge::new(&caller, self.steps, self.facts)
        };
        let verdict = step(&mut judge);
        (self.changed, self.denial) = (judge.changed, judge.denial);
        verdict
    }

    fn clone_vm(
        &mut self,
        vmid: Vmid,
        source: Vmid,
        storage: Option<&StorageId>,
        name: Option<&str>,
        snapshot: Option<&str>,
    ) -> Verdict {
        let settings = match self.facts.supposed.get(&source) {
            Some(supposed) => supposed,
            None => {
                let config = &self.guest(source)?.config;
                // A newer Proxmox would copy a key that the reader of configs has passed over.
                let keys = config
                    .rejected()
                    .iter()
                    .filter_map(|it| Some(it.text.split_once(": ")?.0));
                for key in keys.filter(|key| {
                    !key.contains(char::is_whitespace) && keys::find(GuestKind::Vm, key).is_none()
                }) {
                    self.inherited_value(GuestKind::Vm, vmid, key, "");
                }
                self.guest(source)?.to_clone(snapshot)?
            }
        };
        // It reads each of its source's volumes whole.
        for (key, value) in settings.iter().filter(|(key, _)| qemu::holds_volume(key)) {
            let drive = Drive::parse(key, value);
            if let Some(id) = drive
                .volume()
                .filter(|it| drive.medium() == Medium::Volume && !qemu::is_new_volume(it))
            {
                let verdict =
                    self.volume(&id, false, &format!("clone {id}, as {key} of VM {source}"));
                self.note("create", verdict);
            }
        }
        let mut clone = qemu::cloned(settings, vmid, storage);
        clone.put("name", name);
        for (key, value) in clone.iter() {
            self.inherited_value(GuestKind::Vm, vmid, key, value);
        }
        self.changed.insert(vmid, (GuestKind::Vm, clone));
        Ok(())
    }

    /// A hold needs no snippet pattern, because its name is the agent's own.
    fn hold(&self, verb: &str, vmid: Vmid, volume: &VolumeId) -> Verdict {
        self.caller.require_guest(vmid)?;
        let storage = volume.storage();
        let action = format!("{verb} the instance id of VM {vmid} on storage {storage}");
        // A clone may release the hold that it has inherited.
        if Hold::owner(volume.as_str()).is_none_or(|owner| verb == "hold" && owner != vmid) {
            return Err(self
                .caller
                .forbid(action, "the file is not its hold")
                .into());
        }
        self.require(Need::Storage(&storage), action)
    }
}
