//! A volume. A block volume is a plain file, and an active logical volume has a link under `/dev`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Storage;
use crate::Node;
use crate::tools::disk::{self, Image};
use crate::tools::schema::split_volume;

pub struct Volume {
    pub id: String,
    /// `images`, `import`, `snippets` and so on.
    pub content: &'static str,
    pub format: String,
    pub owner: Option<u32>,
    /// What `pvesm path` prints.
    pub path: String,
    /// Where its content lies on this machine.
    pub file: PathBuf,
    /// The kind of its storage.
    pub kind: String,
}

impl Volume {
    pub fn find(node: &Node, id: &str) -> Result<Self> {
        let (storage, name) = split_volume(id).map_err(anyhow::Error::msg)?;
        Storage::find(node, storage)?.volume(name)
    }

    pub fn storage(&self, node: &Node) -> Result<Storage> {
        Storage::find(node, self.id.split(':').next().unwrap_or_default())
    }

    pub fn exists(&self) -> bool {
        self.file.exists()
    }

    pub fn is_logical(&self) -> bool {
        self.kind.starts_with("lvm")
    }

    /// Whether it is a template's, so that a linked clone can be made of it.
    pub fn is_base(&self) -> bool {
        let name = self.file.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with("base-")
    }

    /// The folder that stands for the file system on a container's volume.
    pub fn files(&self) -> PathBuf {
        if self.format == "subvol" {
            self.file.clone()
        } else {
            self.file.with_added_extension("files")
        }
    }

    /// Writes it so that it holds `source`, or zeros.
    pub fn create(&self, size: u64, source: Option<&Image>) -> Result<()> {
        if self.format == "subvol" {
            return Ok(fs::create_dir_all(&self.file)?);
        }
        fs::create_dir_all(self.file.with_file_name(""))?;
        disk::create(&self.file, &self.format, size, source)
    }

    /// Opens it in the format that its name gives, whatever it holds.
    pub fn open(&self) -> Result<Image> {
        ensure!(self.exists(), "failed to stat '{}'", self.path);
        Image::open(&self.file, Some(&self.format))
    }

    pub fn size(&self) -> Result<u64> {
        ensure!(self.exists(), "volume '{}' does not exist", self.id);
        if self.format == "subvol" {
            Ok(0)
        } else {
            Ok(self.open()?.size)
        }
    }

    /// Checks that it can be used on this node, and gives a logical volume its device.
    pub fn activate(&self, node: &Node) -> Result<()> {
        self.storage(node)?.check_enabled(node)?;
        if !self.is_logical() {
            ensure!(self.exists(), "volume '{}' does not exist", self.id);
            return Ok(());
        }
        let (name, device) = (self.path.trim_start_matches("/dev/"), node.path(&self.path));
        ensure!(self.exists(), "no such logical volume {name}");
        if !device.exists() {
            fs::create_dir_all(device.with_file_name(""))?;
            symlink(&self.file, device)?;
        }
        Ok(())
    }

    /// What a stop does. A thin volume stays active, unless it is a template's.
    pub fn deactivate(&self, node: &Node) {
        if self.kind == "lvm" || self.is_base() {
            self.remove_device(node);
        }
    }

    pub fn remove_device(&self, node: &Node) {
        if self.is_logical() {
            let _ = fs::remove_file(node.path(&self.path));
        }
    }

    pub fn free(&self, node: &Node) {
        // Freeing what is not there is no error in Proxmox either.
        self.remove_device(node);
        let _ = fs::remove_file(&self.file);
        let _ = fs::remove_dir_all(self.files());
    }
}

/// A guest's volumes on LVM and RBD.
pub fn pooled_volumes(node: &Node, vmid: u32) -> Result<Vec<Volume>> {
    let mut volumes = Vec::new();
    for storage in Storage::all(node) {
        let entries = storage.pool().and_then(|pool| fs::read_dir(pool).ok());
        for entry in entries.into_iter().flatten() {
            volumes.push(storage.volume(&entry?.file_name().to_string_lossy())?);
        }
    }
    volumes.retain(|volume| volume.owner == Some(vmid) && volume.file.is_file());
    Ok(volumes)
}

/// Moves a guest's volumes on `local` and on LVM to another node.
pub fn move_volumes(from: &Node, to: &Node, vmid: u32) -> Result<()> {
    let folder = format!("/var/lib/vz/images/{vmid}");
    let mut moves = vec![(from.path(&folder), to.path(&folder))];
    for volume in pooled_volumes(from, vmid)? {
        let moved = Volume::find(to, &volume.id)?;
        volume.remove_device(from);
        moves.extend([(volume.files(), moved.files()), (volume.file, moved.file)]);
    }
    for (old, new) in moves.iter().filter(|(old, _)| old.exists()) {
        fs::create_dir_all(new.with_file_name(""))?;
        fs::rename(old, new)?;
    }
    Ok(())
}
