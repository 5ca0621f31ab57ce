//! The files that hold Ignition configs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pvehatch_model::Guest;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::qemu::ignition::{self, FOLDER};
use pvehatch_pve::storage::Content;
use pvehatch_pve::{GuestKind, StorageId, Vmid, VolumeId};
use sha2::{Digest, Sha256};

use crate::limits::Capacity;
use crate::{Host, Scope};

/// [`FOLDER`] within the cluster store.
const SUBFOLDER: &str = "ignition/v1";

/// A quarter of pmxcfs, without the reserve. Were that to fill up, no node could save a config.
const BYTES: Capacity = Capacity::shared(32 << 20);

/// Another VM's file may be about to be referred to by an apply that is under way, on any node.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);

fn file_name(vmid: Vmid, content: &str) -> String {
    ignition::file_name(vmid, &hex::encode(Sha256::digest(content)))
}

fn snippet(storage: &StorageId, name: &str) -> Result<VolumeId> {
    Ok(VolumeId::new(storage, &format!("snippets/{name}"))?)
}

impl Host {
    /// Whether the config is in its file, whole.
    pub fn holds_ignition(
        &self,
        vmid: Vmid,
        storage: Option<&StorageId>,
        content: &str,
    ) -> Result<bool> {
        let name = file_name(vmid, content);
        let stored = match storage {
            Some(storage) => self.read_snippet(&snippet(storage, &name)?)?,
            None => self
                .own_folder(Scope::Cluster)
                .read(&format!("{SUBFOLDER}/{name}"))?,
        };
        Ok(stored.is_some_and(|stored| stored == content.as_bytes()))
    }

    /// Fails if [`FOLDER`] cannot take this many more bytes. A client's share is that of the VMs in its grant.
    pub fn require_room_for_ignition(&self, bytes: usize) -> Result<()> {
        let (mut taken, mut held) = (0, 0);
        for (name, size) in self.cluster_ignition_sizes()? {
            let size = size as usize;
            taken += size;
            if ignition::stored_for(&name).is_none_or(|vmid| self.claimant.has_guest(vmid)) {
                held += size;
            }
        }
        if !BYTES.admits(taken, held, bytes) {
            let message = format!("the Ignition configs in {FOLDER} would take more than 32 MiB");
            return Err(Error::new(Reason::LimitExceeded, message)
                .hint("remove those of VMs that have booted with `pvehatch ignition remove`")
                .hint("or deliver this one on the cloud-init drive"));
        }
        Ok(())
    }

    /// The bytes in [`FOLDER`] that a VM gives back when it gets another config.
    pub fn replaceable_ignition(&self, vm: &Guest) -> Result<usize> {
        let text = String::from_utf8_lossy(vm.config.bytes());
        let is_own = |name: &&str| ignition::stored_for(name) == Some(vm.vmid);
        let args = vm.config.main().get("args").unwrap_or_default();
        // A snapshot keeps its config, and so does a VM that runs, until it restarts.
        match ignition::stored_names_in(args)
            .find(is_own)
            .filter(|it| text.matches(it).count() == 1)
        {
            Some(name) if !self.is_running(GuestKind::Vm, vm.vmid)? => {
                Ok(self.file_size(&Path::new(FOLDER).join(name)) as usize)
            }
            _ => Ok(0),
        }
    }

    pub(crate) fn store_ignition(
        &self,
        vmid: Vmid,
        storage: Option<&StorageId>,
        content: &str,
    ) -> Result<()> {
        let (name, bytes) = (file_name(vmid, content), content.as_bytes());
        match storage {
            Some(storage) => self.write_snippet(&snippet(storage, &name)?, bytes),
            None => {
                let _alone = self.storing_ignition.lock();
                self.require_room_for_ignition(content.len())?;
                self.own_folder(Scope::Cluster)
                    .write(&format!("{SUBFOLDER}/{name}"), bytes)
            }
        }
    }

    /// A stored file is named by its content, so its size is looked up only once.
    fn cluster_ignition_sizes(&self) -> Result<Vec<(String, u64)>> {
        let mut known = self.ignition_sizes.lock();
        let mut sizes = Vec::new();
        for name in self.own_folder(Scope::Cluster).list(SUBFOLDER, "")? {
            let size = match known.get(&name) {
                Some(size) => *size,
                None => {
                    let Some(file) = self.entry(&Path::new(FOLDER).join(&name))? else {
                        continue;
                    };
                    known.extend(ignition::stored_for(&name).map(|_| (name.clone(), file.len())));
                    file.len()
                }
            };
            sizes.push((name, size));
        }
        if known.len() > 2 * sizes.len() {
            known.clear();
        }
        Ok(sizes)
    }

    fn cluster_ignition_files(&self) -> Result<Vec<(String, PathBuf)>> {
        let names = self
            .own_folder(Scope::Cluster)
            .list(SUBFOLDER, "")?
            .into_iter();
        Ok(names
            .map(|name| (name.clone(), Path::new(FOLDER).join(name)))
            .collect())
    }
}

fn is_old(file: &std::fs::Metadata) -> bool {
    let age = file.modified().ok().and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age > GRACE)
}

impl Host {
    /// Nobody else is about to refer to a file of `vmid`, whose lock the caller holds.
    pub(crate) fn sweep_ignition(
        &self,
        vmid: Vmid,
        storages: &[StorageId],
        only: Option<&[String]>,
    ) -> Result<()> {
        let mut files = Vec::new();
        match only {
            None => {
                let all = self.cluster_ignition_files()?.into_iter();
                files.extend(all.map(|(name, path)| (name, path, None)));
            }
            Some(names) => {
                for name in names.iter().filter(|it| ignition::stored_for(it).is_some()) {
                    let path = Path::new(FOLDER).join(name);
                    files.extend(self.entry(&path)?.map(|_| (name.clone(), path, None)));
                }
            }
        }
        // A storage that is not mounted just now is swept another time.
        let folders = storages
            .iter()
            .map(|id| self.storage_folder(id, Content::Snippets));
        for folder in folders.flatten() {
            for name in self.files_among(&folder, only)? {
                if ignition::stored_for(&name).is_some() {
                    let (path, volume) = (folder.path.join(&name), folder.volume(&name)?);
                    files.push((name, path, Some(volume)));
                }
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        let references = self.references()?;
        if !references.unread.is_empty() {
            let message = "a guest moved or went while it was read";
            return Err(Error::new(Reason::Busy, message));
        }
        let spelling = |path: &Path, volume: &Option<VolumeId>| match volume {
            Some(volume) => volume.to_string(),
            None => path.display().to_string(),
        };
        let known = BTreeSet::from_iter(files.iter().map(|(_, path, id)| spelling(path, id)));
        for (name, path, volume) in files {
            let is_named = references.ignition.contains_key(&spelling(&path, &volume));
            let Some(owner) = ignition::stored_for(&name).filter(|_| !is_named) else {
                continue;
            };
            // A reference that was spelt by hand may mean any file of its name.
            let may_mean_it = |word: &String| word.contains(&name) && !known.contains(word);
            if (owner == vmid || self.entry(&path)?.as_ref().is_some_and(is_old))
                && !references.ignition.keys().any(may_mean_it)
            {
                match volume {
                    Some(volume) => self.remove_snippet(&volume, None)?,
                    None => self
                        .own_folder(Scope::Cluster)
                        .remove(&format!("{SUBFOLDER}/{name}"))?,
                }
                tracing::info!(
                    "removed {}, which no VM or snapshot refers to",
                    path.display()
                );
            }
        }
        Ok(())
    }
}
