//! The files of a manifest, as its guests will find them.

use std::collections::BTreeMap;

use pvehatch_pve::VolumeId;

/// In a plan, the files that will be there. In an apply, only those that have been stored.
#[derive(Debug, Default)]
pub struct Staged {
    /// By the image's key in the manifest.
    pub images: BTreeMap<String, StagedImage>,
    pub snippets: BTreeMap<VolumeId, StagedSnippet>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StagedImage {
    pub volume: VolumeId,
    /// The size of the disk in bytes. `None` until the image is stored.
    pub virtual_size: Option<u64>,
    /// The same for the same content. `None` until it is stored, and for a file put there by hand.
    pub content_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StagedSnippet {
    pub content: Vec<u8>,
}
