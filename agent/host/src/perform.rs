//! The one place where a step becomes a command or a write.

use std::collections::BTreeSet;

use pvehatch_model::container::HelperJob;
use pvehatch_model::error::{Error, Result};
use pvehatch_model::{Changes, Step};
use pvehatch_policy::Approved;
use pvehatch_pve::qemu::{self, CreationMark, Drive, Entry, Medium};
use pvehatch_pve::{GuestKind, StorageId, Vmid};

use crate::vm::Creation;
use crate::{Command, Host, Tool, api_token};

impl Host {
    /// Runs the steps in order, up to the first failure. It also stops before a step that was
    /// planned on a config which an earlier one has rewritten: plan again to get the rest.
    ///
    /// Work that is no longer wanted is refused until its first step, and runs to its end after that.
    pub fn perform(&self, approved: Approved) -> Result<()> {
        self.claimant.require_wanted()?;
        let guests = approved.steps().iter().filter_map(Step::guest).collect();
        let host = self.claimed_by(self.claimant.on_guests(guests));
        let mut last_write: Option<&Step> = None;
        for step in approved.steps() {
            match (last_write, step) {
                // Growing a disk reads the config for itself.
                (Some(Step::Grow { .. }), Step::Grow { .. }) => {}
                (Some(_), _) if rewrites_config(step) => break,
                _ => {}
            }
            host.perform_one(step)?;
            self.claimant.begin();
            last_write = Some(step).filter(|it| rewrites_config(it)).or(last_write);
        }
        Ok(())
    }

    fn perform_one(&self, step: &Step) -> Result<()> {
        let qm = |verb: &str| Command::new(Tool::Qm).arg(verb);
        match step {
            Step::SetConfig {
                kind,
                vmid,
                digest,
                changes,
            } => self.set_config(*kind, *vmid, digest, changes),
            Step::EditRaw {
                vmid, digest, edit, ..
            } => self.edit_raw(*vmid, digest, edit),
            Step::CreateVm {
                vmid,
                pool,
                changes,
            } => {
                let smbios = changes.get("smbios1").and_then(|(_, new)| new.as_deref());
                let smbios = Entry::parse("smbios1", smbios.unwrap_or_default());
                let creation = Creation {
                    vmid: *vmid,
                    lock: "create",
                    mark: smbios.get("uuid").and_then(CreationMark::from_uuid),
                    pool: pool.as_deref(),
                    target: None,
                    storages: storages_of_new_volumes(new_values(changes)),
                };
                let command = qm("create").arg(vmid).optional("pool", pool.as_ref());
                self.configure_vm(*vmid, command, changes, |it| self.create_vm(creation, it))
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
                let command = qm("clone")
                    .args([source, vmid])
                    .optional("name", name.as_ref())
                    .optional("description", options.description.as_ref())
                    .optional("format", options.format.as_ref())
                    .optional("snapname", options.snapshot.as_ref())
                    .optional("bwlimit", options.bandwidth_limit);
                let command = command.option("full", u8::from(*full)).copies_a_disk();
                let command = command.optional("storage", storage.as_ref().filter(|_| *full));
                let command = command.optional("target", target.as_ref());
                let source = self.guest(*source)?;
                let settings = source.to_clone(options.snapshot.as_deref())?;
                let clone = qemu::cloned(settings, *vmid, storage.as_ref().filter(|_| *full));
                let creation = Creation {
                    vmid: *vmid,
                    lock: "clone",
                    mark: name.as_deref().and_then(CreationMark::from_name),
                    pool: pool.as_deref(),
                    target: target.as_ref(),
                    storages: storages_of_new_volumes(clone.iter()),
                };
                self.create_vm(creation, &command.optional("pool", pool.as_ref()))
            }
            Step::DiscardVm { vmid, left } => self.discard_vm(*vmid, left),
            Step::PlaceVm { vmid, left } => self.place_vm(*vmid, left),
            Step::Grow {
                vmid,
                slot,
                volume,
                size,
            } => self.grow(*vmid, *slot, volume, *size),
            Step::MakeTemplate { vmid, disks } if disks.is_empty() => self.make_template(*vmid),
            Step::MakeTemplate { vmid, disks } => disks.iter().try_for_each(|slot| {
                self.run(&qm("template").arg(vmid).option("disk", slot))
                    .map(drop)
            }),
            Step::Power {
                kind,
                vmid,
                action,
                through_ha,
            } => self.switch(*kind, *vmid, *action, *through_ha),
            Step::StartHelper { job, .. } => self.run(&helper_command(job)).map(drop),
            Step::HelperJob(HelperJob::CreateFolder(folder)) => self.create_folder(folder),
            Step::HelperJob(HelperJob::DelegateIds(ids)) => self.delegate(ids),
            Step::ReadAccounts { .. } => Err(Error::internal("reading accounts gives a result")),
            Step::Exec { .. } => Err(Error::internal("a command needs its streams")),
            Step::MakeExecutable { volume, sha256 } => self.make_snippet_executable(volume, sha256),
            Step::WriteSnippet {
                volume,
                content,
                mode,
                script,
            } => self.replace_snippet(volume, content, *mode, script.as_deref()),
            Step::RemoveSnippet { volume, script } => {
                self.remove_snippet(volume, script.as_deref())
            }
            Step::WriteHold { hold, .. } => self.write_hold(hold),
            Step::RemoveHold { volume, .. } => self.remove_hold(volume),
            Step::HoldUpkeep(upkeep) => self.keep_up_hold(upkeep),
            Step::StoreIgnition {
                vmid,
                storage,
                content,
            } => self.store_ignition(*vmid, storage.as_ref(), content),
            Step::SweepIgnition {
                vmid,
                storages,
                only,
            } => self.sweep_ignition(*vmid, storages, only.as_deref()),
            Step::StoreImage { volume, .. } => {
                Err(Error::internal(format!("{volume} needs a transfer")))
            }
            Step::RemoveImage { volume, foreign } => self.remove_image(volume, *foreign),
            Step::SetStorageContent {
                storage,
                digest,
                content,
            } => {
                let set = Command::new(Tool::Pvesm).arg("set").arg(storage);
                self.run(&set.option("content", content).option("digest", digest))
                    .map(drop)
            }
            Step::Access(changes) => self.run(&api_token::command(changes)).map(drop),
            Step::WritePrivateFile { path, content } => api_token::write_private(path, content),
        }
    }

    fn set_config(
        &self,
        kind: GuestKind,
        vmid: Vmid,
        digest: &str,
        changes: &Changes,
    ) -> Result<()> {
        let deleted = changes.iter().filter(|(_, (_, new))| new.is_none());
        let deleted = Vec::from_iter(deleted.map(|(key, _)| key.as_str())).join(",");
        let deleted = Some(deleted).filter(|it| !it.is_empty());
        let set = Command::new(Tool::for_guest(kind)).arg("set").arg(vmid);
        if kind == GuestKind::Vm {
            let storages = storages_of_new_volumes(new_values(changes));
            return self.configure_vm(
                vmid,
                set.option("digest", digest).optional("delete", deleted),
                changes,
                |it| self.set_vm(vmid, storages, it),
            );
        }
        let set = changes
            .iter()
            .fold(set, |set, (key, (_, new))| set.optional(key, new.as_ref()));
        self.run(&set.optional("delete", deleted).option("digest", digest))
            .map(drop)
    }
}

fn new_values(changes: &Changes) -> impl Iterator<Item = (&str, &str)> {
    let values = changes.iter();
    values.filter_map(|(key, (_, new))| Some((&**key, new.as_deref()?)))
}

fn storages_of_new_volumes<'a>(
    settings: impl Iterator<Item = (&'a str, &'a str)>,
) -> BTreeSet<StorageId> {
    let drives = settings.filter(|(key, _)| qemu::holds_volume(key));
    let volumes = drives.filter_map(|(key, value)| {
        let drive = Drive::parse(key, value);
        let is_seed = drive.medium() == Medium::CloudInit;
        drive
            .volume()
            .filter(|it| is_seed || qemu::is_new_volume(it))
    });
    volumes.map(|it| it.storage()).collect()
}

fn rewrites_config(step: &Step) -> bool {
    use Step::{CloneVm, CreateVm, EditRaw, Grow, MakeTemplate, SetConfig};
    matches!(
        step,
        CloneVm { .. }
            | CreateVm { .. }
            | EditRaw { .. }
            | Grow { .. }
            | MakeTemplate { .. }
            | SetConfig { .. }
    )
}

fn helper_command(job: &HelperJob) -> Command {
    let helper = Command::new(Tool::Agent).arg("helper");
    match job {
        HelperJob::CreateFolder(folder) => (helper.arg("create-folder"))
            .option("path", &folder.path)
            .option("uid", folder.uid)
            .option("gid", folder.gid),
        HelperJob::DelegateIds(ids) => (ids.ids())
            .fold(helper.arg("delegate-ids"), |command, (kind, id)| {
                command.option(kind, id)
            }),
    }
}
