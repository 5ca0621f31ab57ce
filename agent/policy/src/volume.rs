//! Volumes: each needs its storage, and a guest's needs its owner and each guest that names it.

use pvehatch_model::error::Result;
use pvehatch_pve::VolumeId;
use pvehatch_pve::storage::{Content, Volume};

use crate::judge::{Judge, Verdict};
use crate::{Caller, Need};

/// A guest's disk may be read or attached only by a client that has that guest.
pub fn require_owner(
    caller: &Caller,
    volume: &Volume,
    with_base: bool,
    action: &str,
) -> Result<()> {
    let Some(owner) = volume.owner.filter(|_| volume.content == Content::Images) else {
        return Err(caller.forbid(action, "it is no guest's disk, so no grant covers it"));
    };
    let base = volume.base_owner.filter(|_| with_base);
    let action = |guest| format!("{action}: it is guest {guest}'s");
    base.map_or(Ok(()), |base| {
        caller.require(Need::Template(base), action(base))
    })?;
    caller.require(Need::Guest(owner), action(owner))
}

impl Judge<'_> {
    /// `with_base` is for a guest that does not have the volume yet, and so has not seen its base.
    pub fn volume(&self, id: &VolumeId, with_base: bool, action: &str) -> Verdict {
        self.volume_or(None, id, with_base, action)
    }

    /// A CD-ROM drive can be given any volume, and reads it all.
    pub fn iso(&self, id: &VolumeId, with_base: bool, action: &str) -> Verdict {
        self.volume_or(Some(Content::Iso), id, with_base, action)
    }

    /// What is in `iso` storage can be read through a CD-ROM drive too.
    pub fn import(&self, id: &VolumeId, action: &str) -> Verdict {
        let open = if is_iso(id) {
            Content::Iso
        } else {
            Content::Import
        };
        self.volume_or(Some(open), id, true, action)
    }

    /// A disk is a copy of its image, but a VM reads the ISO image in its drive at every start.
    pub fn change_image(&self, id: &VolumeId, foreign: bool) -> Verdict {
        self.caller.require_storage(&id.storage())?;
        let name = id.name().rsplit('/').next().unwrap_or_default();
        self.require(
            Need::Image(name),
            format_args!("write or remove image {id}"),
        )?;
        if foreign {
            self.require(
                Need::Api,
                format_args!("replace or remove {id}, which pvehatch did not store"),
            )?;
        }
        if !is_iso(id) {
            return Ok(());
        }
        let path = self.facts.storages(&())?.volume(id)?.identity();
        let volumes = self.facts.references(&())?.volumes.iter();
        // CIFS ignores case.
        let same = volumes.filter(|(used, _)| used.as_os_str().eq_ignore_ascii_case(&path));
        let users = same.flat_map(|(_, users)| users).copied();
        Ok(self
            .caller
            .require_users(users, id, &format!("change {id}"))?)
    }

    /// Content of the type `open` belongs to no guest, and needs only its storage.
    fn volume_or(
        &self,
        open: Option<Content>,
        id: &VolumeId,
        with_base: bool,
        action: &str,
    ) -> Verdict {
        self.require(Need::Storage(&id.storage()), action)?;
        let volume = self.facts.storages(&())?.volume(id)?;
        if Some(volume.content) == open {
            return Ok(());
        }
        require_owner(self.caller, &volume, with_base, action)?;
        self.users(id, &volume, action)
    }

    /// Each guest that names the volume must be in the grant.
    pub fn users(&self, id: &VolumeId, volume: &Volume, action: &str) -> Verdict {
        let users = self.facts.references(&())?.volumes.get(&volume.identity());
        Ok(self
            .caller
            .require_users(users.into_iter().flatten().copied(), id, action)?)
    }
}

fn is_iso(id: &VolumeId) -> bool {
    id.name().starts_with("iso/")
}
