//! The meta snippet in which a pin holds an id.

use jiff::Timestamp;
use pvehatch_pve::cloudinit::{Format, Part, Settings, digest, meta_data};
use pvehatch_pve::{InvalidName, StorageId, Vmid, VolumeId};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "snippets/pvehatch-hold-";

/// A snippet to write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub volume: VolumeId,
    pub content: String,
}

impl Hold {
    /// The name follows from the content, so a hold that a clone or a snapshot still uses is never
    /// overwritten, and it names the VM, so that a clone can be told from its source.
    pub fn new(
        storage: &StorageId,
        vmid: Vmid,
        format: Format,
        id: &str,
    ) -> Result<Self, InvalidName> {
        let content = meta_data(format, id);
        let hash = digest(&[content.as_bytes()]);
        let extension = if format == Format::NoCloud {
            "yaml"
        } else {
            "json"
        };
        let volume = VolumeId::new(storage, &format!("{PREFIX}{vmid}-{hash:.12}.{extension}"))?;
        Ok(Self { volume, content })
    }

    /// The hold of this name, if `content` is what the name was made from.
    pub fn found(volume: &VolumeId, content: &[u8]) -> Option<Self> {
        let (stem, _) = volume.name().rsplit_once('.')?;
        let (_, hash) = stem.rsplit_once('-')?;
        Self::owner(volume.as_str()).filter(|_| hash == format!("{:.12}", digest(&[content])))?;
        Some(Self {
            volume: volume.clone(),
            content: String::from_utf8(content.to_vec()).ok()?,
        })
    }

    /// The volume id of the hold that the settings name.
    pub fn of(settings: &Settings) -> Option<&str> {
        settings
            .snippet(Part::Meta)
            .filter(|volume| Self::owner(volume).is_some())
    }

    /// The VM that a snippet was made for, if it is a hold.
    pub fn owner(volume: &str) -> Option<Vmid> {
        let (_, name) = volume.split_once(':')?;
        let (vmid, _) = name.strip_prefix(PREFIX)?.split_once('-')?;
        vmid.parse().ok()
    }
}

/// A hold as the whole cluster knows it. Each node's agent writes its own copy of the snippet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HoldRecord {
    pub content: String,
    /// When it was last written.
    pub time: Timestamp,
}

/// What keeps a node's copies and the cluster's records in line with the configs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HoldUpkeep {
    /// Gives the cluster a hold that only this node has.
    SaveRecord(Hold),
    WriteCopy(Hold),
    /// Does nothing while any config of the cluster names the file.
    RemoveCopy(VolumeId),
    RemoveRecord(VolumeId),
}
