//! Runs a `qm set` that makes volumes, so that a rerun can tell of what a dead one has left.
//!
//! It locks no config, and names a volume only once that is filled. Nothing tells such a volume from
//! one that the owner is importing into the same VM, so none is removed.

use std::collections::BTreeSet;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::{GuestKind, StorageId, Vmid, VolumeId};
use serde::{Deserialize, Serialize};

use crate::{Command, Host, Scope, Stored};

#[derive(Serialize, Deserialize)]
struct Allocation {
    storages: BTreeSet<StorageId>,
}

impl Stored for Allocation {
    const SCOPE: Scope = Scope::Node;
    const FOLDER: &str = "allocations/";
}

impl Host {
    /// `storages` are those on which it makes volumes.
    pub(crate) fn set_vm(
        &self,
        vmid: Vmid,
        storages: BTreeSet<StorageId>,
        command: &Command,
    ) -> Result<()> {
        if storages.is_empty() {
            return self.run(command).map(drop);
        }
        self.in_one_tool_place(|host| {
            let notes = host.store();
            notes.save(vmid, &Allocation { storages })?;
            host.claimant.begin();
            let output = host.query(command)?;
            if output.has_died() {
                // Not `CommandFailed`, after which the driver would start it again by itself.
                let message = format!("`{command}` died while it made a disk");
                return Err(Error::new(Reason::NotApplied, message)
                    .hint(output.failure(command).message())
                    .hint("run it again: that makes the disk anew, and names what is left"));
            }
            notes.remove(vmid)?;
            match output.code {
                0 => Ok(()),
                _ => Err(output.failure(command)),
            }
        })
    }

    /// After a `qm set` has died, the VM's volumes on its storages that no config names.
    pub fn stray_volumes(&self, vmid: Vmid) -> Result<Vec<VolumeId>> {
        let Some(note) = self.store::<Allocation>().load(vmid)? else {
            return Ok(Vec::new());
        };
        let Some(_lock) = self.share_config_lock(GuestKind::Vm, vmid)? else {
            return Ok(Vec::new());
        };
        let (references, storages) = (self.references()?, self.storages()?);
        let is_stray = |id: &VolumeId| {
            let volume = storages.volume(id);
            volume.is_ok_and(|it| !references.volumes.contains_key(&it.identity()))
        };
        // A storage that has gone since must not hold up the VM's changes.
        let volumes = (note.storages.iter()).flat_map(|it| self.volumes_of(vmid, it));
        let ids = volumes.flatten().flat_map(|(id, _)| id.parse());
        Ok(ids.filter(is_stray).collect())
    }
}
