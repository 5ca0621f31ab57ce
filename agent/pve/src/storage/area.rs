//! The places on the node where storages keep their content.

use std::path::{Path, PathBuf};

use super::{Content, Storage, StorageConfig};
use crate::{StorageId, VolumeId};

/// Where one storage keeps one type of content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Area {
    pub storage: StorageId,
    pub content: Content,
    pub path: PathBuf,
    /// As CIFS does.
    pub ignores_case: bool,
    /// Only what is named for a guest is content, as in a ZFS pool that has other datasets too.
    by_name: bool,
}

/// How a path stands to an area.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Overlap {
    /// It is this volume, or lies in it.
    Volume(VolumeId),
    /// It is the area's folder, or lies in it.
    Within,
    /// It lies above the content.
    Holds,
}

impl StorageConfig {
    pub fn areas(&self) -> Vec<Area> {
        self.iter().flat_map(Storage::areas).collect()
    }
}

impl Storage {
    fn areas(&self) -> Vec<Area> {
        let area = |content, path, by_name| Area {
            storage: self.id.clone(),
            content,
            path,
            ignores_case: self.kind == "cifs",
            by_name,
        };
        let mut content = self.content.clone();
        // A container's volumes lie among the VMs'.
        content.extend(self.holds(Content::Rootdir).then_some(Content::Images));
        let folders = content
            .into_iter()
            .filter_map(|it| Some(area(it, self.folder(it)?, false)));
        let pools = [true, false].map(|is_folder| self.block_folder(is_folder));
        folders
            .chain(
                pools
                    .into_iter()
                    .flatten()
                    .map(|it| area(Content::Images, it.into(), true)),
            )
            .collect()
    }
}

impl Area {
    /// By name alone, so neither path may hold a link.
    pub fn overlap(&self, path: &Path) -> Option<Overlap> {
        let [own, path] = [&self.path, path].map(|it| match self.ignores_case {
            true => PathBuf::from(it.to_string_lossy().to_uppercase().to_lowercase()),
            false => it.to_owned(),
        });
        let Ok(rest) = path.strip_prefix(&own) else {
            return own.starts_with(path).then_some(Overlap::Holds);
        };
        let names = Vec::from_iter(rest.iter().filter_map(|it| it.to_str()));
        let volume = |name: &str| {
            VolumeId::new(&self.storage, name).map_or(Overlap::Within, Overlap::Volume)
        };
        match names[..] {
            [] if self.by_name => Some(Overlap::Holds),
            [name, ..] if self.by_name => {
                super::volume::is_named_for_a_guest(name).then(|| volume(name))
            }
            [owner, name, ..] if self.content == Content::Images && name.ends_with(".subvol") => {
                Some(volume(&format!("{owner}/{name}")))
            }
            _ => Some(Overlap::Within),
        }
    }
}
