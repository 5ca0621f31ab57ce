//! Which guests of the cluster refer to which files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pvehatch_model::error::Result;
use pvehatch_model::snippet::{Role, Use};
use pvehatch_pve::config::Section;
use pvehatch_pve::storage::StorageConfig;
use pvehatch_pve::{VolumeId, props};

use crate::Host;

impl Host {
    /// Reads every guest's config, on every node.
    pub fn file_uses(&self) -> Result<Vec<Use>> {
        let (storages, node) = (self.storages()?, self.node()?);
        let mut uses = Vec::new();
        for (vmid, listed) in self.vmlist()?.guests {
            let Some(config) = self.listed_config(&listed.node, listed.kind, vmid)? else {
                continue;
            };
            let snapshots = config.snapshots().map(|(_, section)| section);
            for section in [config.main(), config.pending()]
                .into_iter()
                .chain(snapshots)
            {
                uses.extend(mentions(section, &storages).map(|(role, path)| Use {
                    vmid,
                    kind: listed.kind,
                    is_on_this_node: listed.node == *node,
                    role,
                    path,
                }));
            }
        }
        Ok(uses)
    }

    /// The uses of one snippet.
    pub fn snippet_uses(&self, volume: &VolumeId) -> Result<Vec<Use>> {
        let path = self.volume(volume)?.path.unwrap_or_default();
        let mut uses = self.file_uses()?;
        uses.retain(|used| self.leads_to(&used.path, &path));
        Ok(uses)
    }

    /// Whether `used` leads to the name `file`, perhaps by a link or through a second storage.
    pub fn leads_to(&self, used: &Path, file: &Path) -> bool {
        // Unrelated paths are not touched, so that one hung mount does not stop every write.
        let is_related = used.parent() == file.parent() || used.file_name() == file.file_name();
        let place = |path: &Path| {
            let path = self.path(path);
            let path = fs::canonicalize(&path).unwrap_or(path);
            let folder = fs::metadata(path.parent()?).ok()?;
            Some((folder.dev(), folder.ino(), path.file_name()?.to_owned()))
        };
        used == file || is_related && place(used).is_some_and(|used| Some(used) == place(file))
    }

    /// Zero for a file that cannot be reached.
    pub fn file_size(&self, path: &Path) -> u64 {
        fs::metadata(self.path(path)).map_or(0, |file| file.len())
    }
}

fn mentions(section: &Section, storages: &StorageConfig) -> impl Iterator<Item = (Role, PathBuf)> {
    let path_of = |volume: &str| match volume.starts_with('/') {
        true => Some(PathBuf::from(volume)),
        false => storages.volume(&volume.trim().parse().ok()?).ok()?.path,
    };
    let code = |path| (Role::Code, path);
    let mut found = Vec::from_iter(section.get("hookscript").and_then(path_of).map(code));

    let parts: Vec<PathBuf> = props::split(section.get("cicustom").unwrap_or_default())
        .filter_map(|(_, volume)| path_of(volume))
        .collect();
    found.extend(
        parts
            .iter()
            .map(|part| (Role::Seed(parts.clone()), part.clone())),
    );

    for (_, value) in section.raw_lines() {
        found.extend(paths_in(value).map(code));
    }
    let mut role = Role::Code;
    for word in section.get("args").unwrap_or_default().split_whitespace() {
        found.extend(paths_in(word).map(|path| (role.clone(), path)));
        role = match word.trim_start_matches('-') {
            "fw_cfg" => Role::Firmware,
            _ => Role::Code,
        };
    }
    found.into_iter()
}

fn paths_in(text: &str) -> impl Iterator<Item = PathBuf> {
    text.split(|c: char| c.is_whitespace() || ",=:;'\"()<>|&".contains(c))
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
}
