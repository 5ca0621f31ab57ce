//! `/etc/pve/storage.cfg`, and where the volumes that it describes lie.

mod area;
mod parse;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

pub use area::{Area, Overlap};
pub use volume::Volume;

use crate::{NodeName, StorageId};

/// A kind of file that a storage can be set to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Content {
    Backup,
    Images,
    Import,
    Iso,
    Rootdir,
    Snippets,
    Vztmpl,
}

impl Content {
    const ALL: [Self; 7] = [
        Self::Backup,
        Self::Images,
        Self::Import,
        Self::Iso,
        Self::Rootdir,
        Self::Snippets,
        Self::Vztmpl,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::Images => "images",
            Self::Import => "import",
            Self::Iso => "iso",
            Self::Rootdir => "rootdir",
            Self::Snippets => "snippets",
            Self::Vztmpl => "vztmpl",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    fn default_folder(self) -> &'static str {
        match self {
            Self::Backup => "dump",
            Self::Iso => "template/iso",
            Self::Rootdir => "private",
            Self::Vztmpl => "template/cache",
            Self::Images | Self::Import | Self::Snippets => self.as_str(),
        }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One section of storage.cfg, with Proxmox's defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    pub id: StorageId,
    /// The plugin: `dir`, `nfs`, `zfspool`, `lvmthin` and so on.
    pub kind: String,
    pub content: BTreeSet<Content>,
    pub disabled: bool,
    /// Whether every node sees the same files.
    pub shared: bool,
    properties: BTreeMap<String, String>,
}

impl Storage {
    /// A property as written, such as `vgname` or `format`.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    pub fn holds(&self, content: Content) -> bool {
        self.content.contains(&content)
    }

    /// Whether this type of storage could be set to hold `content`.
    pub fn can_hold(&self, content: Content) -> bool {
        parse::possible_content(&self.kind).contains(&content)
    }

    /// Whether the `nodes` restriction, if there is one, includes `node`.
    pub fn is_on(&self, node: &NodeName) -> bool {
        self.property("nodes")
            .is_none_or(|nodes| parse::list(nodes).any(|name| name == node.as_str()))
    }

    /// The top folder of a file storage.
    pub fn path(&self) -> Option<PathBuf> {
        let path = self.property("path").filter(|path| path.starts_with('/'))?;
        Some(PathBuf::from(path).components().collect())
    }

    /// The folder for one type of content on a file storage.
    pub fn folder(&self, content: Content) -> Option<PathBuf> {
        let folder = parse::list(self.property("content-dirs").unwrap_or_default())
            .filter_map(|entry| entry.split_once('='))
            .filter(|(kind, _)| *kind == content.as_str())
            .last()
            .map_or(content.default_folder(), |(_, folder)| folder);
        // Proxmox joins the two as text, so a leading slash does not leave the storage.
        let path = self.path()?.join(folder.trim_start_matches('/'));
        Some(path.components().collect())
    }

    /// What must be mounted, lest files meant for this storage fill the node's own disk.
    pub fn mount_point(&self) -> Option<PathBuf> {
        if matches!(self.kind.as_str(), "nfs" | "cifs" | "cephfs") {
            return self.path();
        }
        let value = self.property("is_mountpoint")?;
        match value.to_ascii_lowercase().as_str() {
            "1" | "on" | "yes" | "true" => self.path(),
            "0" | "off" | "no" | "false" => None,
            _ => Some(PathBuf::from(value)),
        }
    }

    /// The command that adds `content` and keeps the types that are on already.
    pub fn command_to_enable(&self, content: Content) -> String {
        let mut all = self.content.clone();
        all.insert(content);
        let names: Vec<&str> = all.iter().map(|kind| kind.as_str()).collect();
        format!("pvesm set {} --content {}", self.id, names.join(","))
    }
}

/// Every storage of the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageConfig {
    storages: BTreeMap<StorageId, Storage>,
}

impl StorageConfig {
    /// Like Proxmox, this skips what it cannot read. An absent file is the empty text.
    pub fn parse(text: &str) -> Self {
        Self {
            storages: parse::storages(text),
        }
    }

    pub fn get(&self, id: &StorageId) -> Option<&Storage> {
        self.storages.get(id)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Storage> {
        self.storages.values()
    }

    /// The storage, if it exists, is enabled on `node` and holds `content`.
    pub fn usable(
        &self,
        id: &StorageId,
        content: Content,
        node: &NodeName,
    ) -> Result<&Storage, Unusable> {
        let alternatives = || {
            let ids: Vec<&str> = self
                .usable_for(content, node)
                .map(|storage| storage.id.as_str())
                .collect();
            if ids.is_empty() {
                format!("no storage on {node} holds {content} content yet")
            } else {
                format!("{content} content can go on: {}", ids.join(", "))
            }
        };
        let unusable = |problem: String, remedy: String| Err(Unusable { problem, remedy });
        let Some(storage) = self.get(id) else {
            return unusable(format!("storage {id} does not exist"), alternatives());
        };
        if !storage.is_on(node) {
            let problem = format!("storage {id} is not available on node {node}");
            return unusable(problem, alternatives());
        }
        if storage.disabled {
            return unusable(
                format!("storage {id} is disabled"),
                format!("to enable it, run on the node: pvesm set {id} --disable 0"),
            );
        }
        if storage.holds(content) {
            return Ok(storage);
        }
        if !storage.can_hold(content) {
            let kind = &storage.kind;
            let problem = format!("storage {id} is of type {kind}, which cannot hold {content}");
            return unusable(problem, alternatives());
        }
        let command = storage.command_to_enable(content);
        unusable(
            format!("storage {id} is not set to hold {content} content"),
            format!("to enable it, run on the node: {command}"),
        )
    }

    /// The storages that are enabled on `node` and hold `content`.
    pub fn usable_for(&self, content: Content, node: &NodeName) -> impl Iterator<Item = &Storage> {
        self.iter()
            .filter(move |storage| !storage.disabled && storage.is_on(node))
            .filter(move |storage| storage.holds(content))
    }
}

/// Why a storage cannot take some content, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}\n  {remedy}")]
pub struct Unusable {
    pub problem: String,
    pub remedy: String,
}
