//! What is mounted where in a container, and which device nodes Proxmox has made for it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::idmap::IdMap;
use super::{check_bind_source, check_device, is_on, lxc};
use crate::Node;
use crate::tools::config::{Config, Settings};
use crate::tools::guest::Guest;
use crate::tools::perl;
use crate::tools::storage::Volume;

#[derive(Clone, Deserialize, Serialize)]
pub struct Mount {
    /// In the container.
    pub target: PathBuf,
    /// On this machine. `None` for a file system that starts empty.
    pub source: Option<PathBuf>,
    pub read_only: bool,
    /// Whether the source is the host's own, and not a volume.
    pub is_bind: bool,
    /// The file systems beneath the source that the bind leaves out.
    pub left_out: Vec<PathBuf>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Inside {
    pub mounts: Vec<Mount>,
    /// Each lasts until the container stops, whatever becomes of its `devN`.
    nodes: BTreeSet<String>,
}

impl Mount {
    pub fn empty(target: &Path) -> Self {
        Self {
            target: target.into(),
            source: None,
            read_only: false,
            is_bind: false,
            left_out: Vec::new(),
        }
    }

    pub fn bind(node: &Node, source: &Path, target: &Path, read_only: bool) -> Self {
        let real = |path: &Path| node.path(path).canonicalize().unwrap_or(node.path(path));
        let source = real(source);
        let points = node
            .mount_points()
            .into_iter()
            .map(|point| real(point.as_ref()));
        Self {
            left_out: points
                .filter(|point| point.starts_with(&source) && *point != source)
                .collect(),
            // Nothing is ever made outside the node's folder.
            read_only: read_only || !source.starts_with(real("/".as_ref())),
            source: Some(source),
            is_bind: true,
            ..Self::empty(target)
        }
    }
}

impl Inside {
    /// The state of a running container: what it was started with, and what was plugged in since.
    pub fn load(guest: Guest) -> Result<Self> {
        let read = |name| fs::read(guest.node.path(Node::run_state(guest.vmid, name)));
        if let Ok(saved) = read("inside") {
            return Ok(serde_json::from_slice(&saved)?);
        }
        // A test has shown it as running, perhaps with a config that could not start.
        let started = Config::parse(guest.kind, guest.vmid, &read("config").unwrap_or_default());
        Ok(lxc::start(guest, &started).0)
    }

    pub fn save(&self, guest: Guest) -> Result<()> {
        guest.node.write(
            Node::run_state(guest.vmid, "inside"),
            serde_json::to_vec(self)?,
        )
    }

    /// The mount that shows `path`. A later one covers every earlier one beneath it.
    pub fn holder(&self, path: &Path) -> Option<&Mount> {
        self.mounts
            .iter()
            .rfind(|mount| path.starts_with(&mount.target))
    }

    /// Where the container's `path` lies on this machine.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let mount = self.holder(path)?;
        let mut real = mount.source.clone()?;
        real.extend(path.strip_prefix(&mount.target).ok()?);
        let hidden = mount
            .left_out
            .iter()
            .any(|point| real.starts_with(point) && real != *point);
        let climbs = path.iter().any(|part| part == "..");
        (!hidden && !climbs).then_some(real)
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.holder(path).is_some_and(|mount| mount.target == path)
            || self
                .resolve(path)
                .is_some_and(|real| real.symlink_metadata().is_ok())
    }

    /// Makes a missing file or folder to mount on, as the root of `user`. In a bind, that is on the
    /// host. An error is the system's word for the cause.
    pub fn make(&self, path: &Path, is_folder: bool, user: &IdMap) -> Result<()> {
        let Some((mount, real)) = self
            .holder(path)
            .zip(self.resolve(path))
            .filter(|_| !self.exists(path))
        else {
            return Ok(());
        };
        ensure!(!mount.read_only, "Read-only file system");
        let parent = real
            .ancestors()
            .find(|folder| folder.exists())
            .unwrap_or(&real);
        ensure!(parent.is_dir() || !mount.is_bind, "Not a directory");
        ensure!(
            !mount.is_bind || permits(user, parent, 0o3),
            "Permission denied"
        );
        if is_folder {
            return Ok(fs::create_dir_all(real)?);
        }
        fs::create_dir_all(real.with_file_name(""))?;
        Ok(fs::write(real, "")?)
    }

    /// Mounts the root or an `mpN`, as the host's root.
    pub fn mount_slot(&mut self, node: &Node, slot: &Settings) -> Result<()> {
        let (source, read_only) = (&slot["volume"], is_on(slot, "ro"));
        let target = Path::new("/").join(slot.get("mp").map_or("", String::as_str));
        let mount = if source.starts_with("/dev/") {
            ensure!(
                node.path(source).exists(),
                "special device {source} does not exist"
            );
            Mount::empty(&target)
        } else if source.starts_with('/') {
            check_bind_source(node, source)?;
            Mount::bind(node, &perl::to_path(source), &target, read_only)
        } else {
            let volume = Volume::find(node, source)?;
            volume.activate(node)?;
            let storage = volume.storage(node)?;
            ensure!(
                storage.holds("rootdir"),
                "storage '{}' does not support containers",
                storage.id
            );
            fs::create_dir_all(volume.files())?;
            Mount {
                source: Some(volume.files()),
                read_only,
                ..Mount::empty(&target)
            }
        };
        for part in target.ancestors() {
            let is_no_folder =
                |real: PathBuf| real.symlink_metadata().is_ok_and(|file| !file.is_dir());
            ensure!(
                !self.resolve(part).is_some_and(is_no_folder),
                "symlink encountered at: {}",
                part.display()
            );
        }
        let made = self.make(&target, true, &IdMap(Vec::new()));
        made.with_context(|| format!("failed to create path: {}", target.display()))?;
        self.mounts.push(mount);
        Ok(())
    }

    /// Makes the node that a `devN` is bound from.
    pub fn make_node(&mut self, guest: Guest, path: &str) -> Result<()> {
        check_device(guest.node, path)?;
        ensure!(
            self.nodes.insert(path.into()),
            "failed to mknod /var/lib/lxc/{}/passthrough{path}: File exists",
            guest.vmid
        );
        Ok(())
    }

    /// Hot-plugs a `devN`. The container's root must be able to open or create the file at its path.
    pub fn plug_device(&mut self, guest: Guest, user: &IdMap, path: &str) -> Result<()> {
        self.make_node(guest, path)?;
        let target = Path::new(path);
        let opened = match self.resolve(target).filter(|real| real.exists()) {
            Some(real) if !permits(user, &real, 0o4) => Err(anyhow::anyhow!("Permission denied")),
            _ => self.make(target, false, user),
        };
        if let Err(cause) = opened {
            bail!(
                "failed to create '/proc/{}/root{path}': {cause}",
                std::process::id()
            );
        }
        self.mounts.push(Mount::empty(target));
        Ok(())
    }
}

/// Whether the root of `user` has these `rwx` bits on a file of the host.
pub fn permits(user: &IdMap, file: &Path, bits: u32) -> bool {
    let Ok(file) = file.metadata() else {
        return true;
    };
    let (uid, gid) = (file.uid().into(), file.gid().into());
    let shift = match (user.root('u') == Some(uid), user.root('g') == Some(gid)) {
        (true, _) => 6,
        (_, true) => 3,
        _ => 0,
    };
    let overrides =
        user.0.is_empty() || (user.maps_host_id('u', uid) && user.maps_host_id('g', gid));
    overrides || (file.mode() >> shift) & bits == bits
}
