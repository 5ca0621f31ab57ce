//! Which guests of the cluster refer to which files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use pvehatch_model::References;
use pvehatch_model::error::Result;
use pvehatch_model::snippet::Use;
use pvehatch_pve::VolumeId;

use crate::Host;

impl Host {
    /// Reads every guest's config, on every node.
    pub fn references(&self) -> Result<References> {
        let (storages, node) = (self.storages()?, self.node()?);
        let mut references = References::default();
        for (vmid, listed) in self.vmlist()?.guests {
            if let Some(config) = self.listed_config(&listed.node, listed.kind, vmid)? {
                references.add(vmid, &config, listed.node == *node, &storages);
            }
        }
        Ok(references)
    }

    /// The uses of one snippet.
    pub fn snippet_uses(&self, references: &References, volume: &VolumeId) -> Result<Vec<Use>> {
        let storages = self.storages()?;
        let path = storages.volume(volume)?.path.unwrap_or_default();
        let ignores_case = storages
            .get(&volume.storage())
            .map_or(Ok(false), |it| self.is_on_cifs(it))?;
        let is_it = |used: &&Use| {
            (ignores_case && used.path.as_os_str().eq_ignore_ascii_case(&path))
                || self.leads_to(&used.path, &path)
        };
        Ok(references.files.iter().filter(is_it).cloned().collect())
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
