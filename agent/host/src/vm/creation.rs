//! Runs `qm create` and `qm clone` so that what a dead one leaves can be told from all else.
//!
//! `qm` takes the id with a config that holds only a lock, and names a volume there only once it
//! is complete. Neither says who made it. So the agent notes beforehand what it is about to run and
//! which volumes there are, and, if it sees `qm` die, what there is then.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::{Guest, Placement, Unfinished};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::qemu::{CreationMark, Drive, Entry, holds_volume};
use pvehatch_pve::{GuestKind, NodeName, StorageId, Vmid, VolumeId};
use serde::{Deserialize, Serialize};

use super::volumes::Volumes;
use crate::{Command, Host, Scope, Stored, Tool};

/// How long after the note `qm` may take the id. A later config could be anyone's.
const START_SECONDS: i64 = 60;

/// How long after a death a volume that no config names is still taken for the dead one's. On LVM or
/// ZFS, a later one of the same name and size looks the same.
const UNNAMED_SECONDS: i64 = 60 * 60;

/// A VM that `qm` is about to make.
pub(crate) struct Creation<'a> {
    pub vmid: Vmid,
    /// What `qm` locks the config with: `create` or `clone`.
    pub lock: &'static str,
    pub mark: Option<CreationMark>,
    pub pool: Option<&'a str>,
    pub target: Option<&'a NodeName>,
    /// Where it gets volumes.
    pub storages: BTreeSet<StorageId>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    began: i64,
    lock: String,
    /// Its [`CreationMark`], as a name.
    mark: Option<String>,
    pool: Option<String>,
    target: Option<String>,
    /// By storage. One that could not be listed is missing, and nothing is removed from it.
    before: BTreeMap<String, Volumes>,
    death: Option<Death>,
}

/// What there was when `qm` had just died.
#[derive(Serialize, Deserialize)]
struct Death {
    seen: i64,
    digest: String,
    written: i64,
    volumes: Volumes,
}

impl Stored for Note {
    const SCOPE: Scope = Scope::Node;
    const FOLDER: &str = "creations/";
}

impl Note {
    /// `written` is the config's time of change.
    fn made(&self, guest: &Guest, written: i64) -> bool {
        let settings = guest.config.main();
        if settings.get("lock") != Some(&self.lock) {
            return false;
        }
        let is_placeholder = settings.iter().all(|(key, value)| {
            key == "lock" || (key, value.trim()) == ("description", "qmclone temporary file")
        });
        match &self.death {
            Some(death) => death.digest == guest.config.digest() && death.written == written,
            None if is_placeholder => {
                // A file's time comes from a coarser clock.
                (self.began - 1..=self.began + START_SECONDS).contains(&written)
            }
            None => self.marks(guest),
        }
    }

    fn marks(&self, guest: &Guest) -> bool {
        self.mark.is_some() && guest.config.name() == self.mark.as_deref()
    }

    fn is_in_uuid(&self, guest: &Guest) -> bool {
        let smbios = guest.config.main().get("smbios1").unwrap_or_default();
        let smbios = Entry::parse("smbios1", smbios);
        let mark = smbios.get("uuid").and_then(CreationMark::from_uuid);
        self.mark.is_some() && mark.map(|it| it.name()) == self.mark
    }
}

impl Host {
    /// The note is true only if `qm` starts right after it, so the wait for a place comes first.
    pub(crate) fn create_vm(&self, creation: Creation, command: &Command) -> Result<()> {
        self.in_one_tool_place(|host| host.note_and_create(creation, command))
    }

    fn note_and_create(&self, creation: Creation, command: &Command) -> Result<()> {
        let (vmid, notes) = (creation.vmid, self.store::<Note>());
        let list = |it: &StorageId| Some((it.to_string(), self.volumes_of(vmid, it).ok()?));
        let mut note = Note {
            before: creation.storages.iter().filter_map(list).collect(),
            began: Timestamp::now().as_second(),
            lock: creation.lock.to_owned(),
            mark: creation.mark.map(|it| it.name()),
            pool: creation.pool.map(str::to_owned),
            target: creation.target.map(NodeName::to_string),
            death: None,
        };
        if self.config_time(vmid)? != 0 {
            return Err(Error::new(
                Reason::Busy,
                format!("VM {vmid} has appeared meanwhile"),
            ));
        }
        self.claimant.begin();
        notes.save(vmid, &note)?;
        let failure = match self.query(command) {
            Ok(output) if output.code == 0 => return notes.remove(vmid),
            Ok(output) if output.has_died() => output.failure(command),
            // It has taken back its own work, or has found the id taken by someone else.
            Ok(output) => return notes.remove(vmid).and(Err(output.failure(command))),
            Err(error) if error.reason() == Reason::TimedOut => error,
            Err(error) => return Err(error),
        };
        // The task is a process of its own, which can outlive `qm` and even finish.
        let Ok(_lock) = self.lock_config(GuestKind::Vm, vmid) else {
            return Err(failure);
        };
        let guest = self.find_guest(vmid).ok().flatten();
        let Some(guest) = guest.filter(|it| it.config.main().get("lock") == Some(creation.lock))
        else {
            if self.left_to_place(vmid, &note)?.is_none() {
                notes.remove(vmid)?;
            }
            return Err(failure);
        };
        note.death = Some(Death {
            seen: Timestamp::now().as_second(),
            digest: guest.config.digest(),
            written: self.config_time(vmid)?,
            volumes: self.new_volumes(vmid, &note).unwrap_or_default(),
        });
        notes.save(vmid, &note)?;
        // Not `CommandFailed`, after which the driver would start it again by itself.
        let message = format!("`{command}` died before VM {vmid} was complete");
        Err(Error::new(Reason::NotApplied, message)
            .hint(failure.message())
            .hint("run it again: that removes the unfinished VM, and makes it anew"))
    }

    /// What a dead `qm` of this agent has left under this id. `None` for anything else.
    pub fn unfinished_vm(&self, vmid: Vmid) -> Result<Option<Unfinished>> {
        let Some(note) = self.store::<Note>().load(vmid)? else {
            return Ok(None);
        };
        match self.share_config_lock(GuestKind::Vm, vmid)? {
            Some(_lock) => self.left_by(vmid, note),
            None => Ok(None),
        }
    }

    /// Does what `qm` does when it fails. `qm destroy` would also end the id's ACL entries, and
    /// cannot be told to keep to a config that it was shown.
    pub(crate) fn discard_vm(&self, vmid: Vmid, approved: &Unfinished) -> Result<()> {
        let _lock = self.lock_config(GuestKind::Vm, vmid)?;
        let notes = self.store::<Note>();
        let note = notes.load(vmid)?;
        let is_clone = note.as_ref().is_some_and(|it| it.lock == "clone");
        let found = note.map(|note| self.left_by(vmid, note)).transpose()?;
        if found.flatten().as_ref() != Some(approved) {
            let message = format!("another writer keeps changing VM {vmid}");
            return Err(Error::new(Reason::Busy, message));
        }
        for volume in &approved.volumes {
            self.free_volume(vmid, volume)?;
        }
        let firewall = is_clone.then(|| format!("/etc/pve/firewall/{vmid}.fw"));
        let config = Self::config_path(self.node()?, GuestKind::Vm, vmid);
        for file in firewall.into_iter().chain([config]) {
            crate::files::remove(&self.path(&file))
                .map_err(|error| Error::io(format_args!("remove {file}"), error))?;
        }
        notes.remove(vmid)
    }

    /// Where a VM is yet to go, whose `qm` died after it had unlocked it. `None` for anything else.
    pub fn unplaced_vm(&self, vmid: Vmid) -> Result<Option<Placement>> {
        let notes = self.store::<Note>();
        let Some(note) = notes.load(vmid)? else {
            return Ok(None);
        };
        let Some(_lock) = self.share_config_lock(GuestKind::Vm, vmid)? else {
            return Ok(None);
        };
        let left = self.left_to_place(vmid, &note)?;
        // `qm` ended well with no agent there to see it. The owner may move the VM from now on.
        if left == Some(Placement::default()) {
            return notes.remove(vmid).map(|()| None);
        }
        Ok(left)
    }

    /// Does what `qm` does last. It too hands a clone over by moving its config.
    pub(crate) fn place_vm(&self, vmid: Vmid, approved: &Placement) -> Result<()> {
        self.in_one_tool_place(|host| {
            let _lock = host.lock_config(GuestKind::Vm, vmid)?;
            let notes = host.store::<Note>();
            let left = notes.load(vmid)?.map(|it| host.left_to_place(vmid, &it));
            if left.transpose()?.flatten().as_ref() != Some(approved) {
                let message = format!("another writer keeps changing VM {vmid}");
                return Err(Error::new(Reason::Busy, message));
            }
            if let Some(pool) = &approved.pool {
                let modify = Command::new(Tool::Pveum).args(["pool", "modify", pool]);
                host.run(&modify.option("vms", vmid))?;
            }
            if let Some(node) = &approved.node {
                let path = |node| host.path(Self::config_path(node, GuestKind::Vm, vmid));
                std::fs::rename(path(host.node()?), path(node))
                    .map_err(|error| Error::io(format_args!("move VM {vmid} to {node}"), error))?;
            }
            notes.remove(vmid)
        })
    }

    /// `None` unless there is an unlocked VM that bears the note's mark.
    fn left_to_place(&self, vmid: Vmid, note: &Note) -> Result<Option<Placement>> {
        let target = note
            .target
            .as_deref()
            .map(str::parse::<NodeName>)
            .transpose()?;
        let (here, mut found) = (self.node()?, None);
        for node in target.iter().chain([here]) {
            if let Some(bytes) = self.read(Self::config_path(node, GuestKind::Vm, vmid))? {
                let config = GuestConfig::parse(GuestKind::Vm, &bytes);
                found = Some((Guest { vmid, config }, node == here));
            }
        }
        let Some((guest, is_here)) = found.filter(|(guest, _)| {
            note.death.is_none()
                && guest.config.main().get("lock").is_none()
                && (note.marks(guest) || note.is_in_uuid(guest))
        }) else {
            return Ok(None);
        };
        let pools = self.pools()?;
        let is_in_none = !pools.values().any(|guests| guests.contains(&vmid));
        let is_unused = is_here && note.marks(&guest) && !self.is_running(GuestKind::Vm, vmid)?;
        Ok(Some(Placement {
            pool: (note.pool.clone()).filter(|it| is_in_none && pools.contains_key(it)),
            node: target.filter(|_| is_unused),
        }))
    }

    /// The caller holds the config's lock, so no task is at work on it.
    fn left_by(&self, vmid: Vmid, note: Note) -> Result<Option<Unfinished>> {
        let Some(bytes) = self.read(Self::config_path(self.node()?, GuestKind::Vm, vmid))? else {
            return Ok(None);
        };
        let config = GuestConfig::parse(GuestKind::Vm, &bytes);
        let guest = Guest { vmid, config };
        if !note.made(&guest, self.config_time(vmid)?) {
            if note.death.is_some() && note.marks(&guest) {
                let message = format!("{guest} is a clone that died, and has been changed since");
                return Err(Error::new(Reason::PreconditionFailed, message)
                    .hint("it may lack disks, so it is neither finished nor removed")
                    .hint(format!(
                        "to start anew, run on the node: qm destroy {vmid} --skiplock 1"
                    )));
            }
            return Ok(None);
        }
        let (references, storages) = (self.references()?, self.storages()?);
        let mut unfinished = Unfinished {
            pool: note.pool.clone(),
            ..Unfinished::default()
        };
        for (id, identity) in self.new_volumes(vmid, &note)? {
            let Ok(volume) = id.parse::<VolumeId>() else {
                continue;
            };
            let Ok(found) = storages.volume(&volume) else {
                continue;
            };
            let name = volume.name().rsplit('/').next().unwrap_or_default();
            let label = name.strip_prefix(&format!("vm-{vmid}-"));
            let label = label
                .and_then(|it| it.split('.').next())
                .unwrap_or_default();
            let is_named = |(key, value): (&str, &str)| {
                let named = Drive::parse(key, value).volume();
                let named = named.and_then(|it| storages.volume(&it).ok());
                holds_volume(key) && named.is_some_and(|it| it.identity() == found.identity())
            };
            let is_own = match &note.death {
                // It holds only what each start writes anew, and its fixed name is needed again.
                _ if label == "cloudinit" => true,
                Some(death) => {
                    let is_recent = Timestamp::now().as_second() - death.seen < UNNAMED_SECONDS;
                    label.starts_with("disk-")
                        && death.volumes.get(&id) == Some(&identity)
                        && (is_recent || guest.config.main().iter().any(is_named))
                }
                None => guest.config.main().iter().any(is_named),
            };
            let users = references.volumes.get(&found.identity());
            match is_own
                && references.unread.is_empty()
                && users.into_iter().flatten().all(|it| *it == vmid)
            {
                true => unfinished.volumes.push(volume),
                false => unfinished.doubtful.push(volume),
            }
        }
        Ok(Some(unfinished))
    }

    fn new_volumes(&self, vmid: Vmid, note: &Note) -> Result<Volumes> {
        let mut new = Volumes::new();
        for (storage, before) in &note.before {
            // A linked clone's id may or may not lead with its base.
            let name = |id: &str| id.rsplit(['/', ':']).next().map(str::to_owned);
            let old = BTreeSet::from_iter(before.keys().map(|it| name(it)));
            let now = self.volumes_of(vmid, &storage.parse()?)?;
            new.extend(now.into_iter().filter(|(id, _)| !old.contains(&name(id))));
        }
        Ok(new)
    }

    fn config_time(&self, vmid: Vmid) -> Result<i64> {
        let path = Self::config_path(self.node()?, GuestKind::Vm, vmid);
        Ok(self.entry(path.as_ref())?.map_or(0, |it| it.mtime()))
    }
}
