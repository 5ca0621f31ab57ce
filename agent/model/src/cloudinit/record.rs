//! What each VM last booted with.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use pvehatch_pve::cloudinit::{Part, Settings, digest};
use pvehatch_pve::config::Section;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::version::Version;
use pvehatch_pve::{NodeName, props};
use serde::{Deserialize, Serialize};

use super::Summary;

/// pmxcfs holds 128 MiB for the whole cluster, so a record keeps only short texts.
const MAX_TEXT_BYTES: usize = 2048;

/// Tells a VM from another that has, or had, its VMID.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// From `smbios1`. A clone gets a new one.
    uuid: Option<String>,
    /// From `meta`.
    created: Option<String>,
    /// `vmgenid`, which Proxmox renews when it rolls the disks back or restores them.
    pub generation: Option<String>,
}

impl Machine {
    pub fn of(config: &Section) -> Self {
        let property = |key, name| {
            let (_, value) = props::split(config.get(key)?).find(|(key, _)| *key == Some(name))?;
            Some(value.to_owned())
        };
        Self {
            uuid: property("smbios1", "uuid"),
            created: property("meta", "ctime"),
            generation: config.get("vmgenid").map(Into::into),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.uuid == other.uuid && self.created == other.created
    }

    /// Without a UUID, nothing would tell it from the next VM with its VMID.
    pub fn is_distinct(&self) -> bool {
        self.uuid.is_some()
    }
}

/// What a seed was made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub host: Dns,
    pub qemu_server: Option<Version>,
    /// Their volume ids.
    pub snippets: BTreeMap<Part, String>,
    /// A short hash of each config value, which is enough to name the keys that have changed.
    keys: BTreeMap<String, String>,
}

impl Inputs {
    pub fn new(settings: &Settings, host: &Dns, qemu_server: Option<Version>) -> Self {
        Self {
            host: host.clone(),
            qemu_server,
            snippets: settings
                .snippets()
                .map(|(part, volume)| (part, volume.into()))
                .collect(),
            keys: Self::hashes(settings),
        }
    }

    fn hashes(settings: &Settings) -> BTreeMap<String, String> {
        let hash = |value: &str| format!("{:.8}", digest(&[value.as_bytes()]));
        settings
            .iter()
            .map(|(key, value)| (key.to_owned(), hash(value)))
            .collect()
    }

    pub fn changed_keys(&self, now: &Settings) -> Vec<String> {
        let now = Self::hashes(now);
        let keys: BTreeSet<_> = self.keys.keys().chain(now.keys()).collect();
        keys.into_iter()
            .filter(|key| self.keys.get(*key) != now.get(*key))
            .cloned()
            .collect()
    }
}

/// How the agent came to know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// It saw the VM new, or with a blank seed disk, and has seen no start since.
    Creation,
    /// It found this seed on the disk.
    SeedDisk { seed: Summary },
    /// It saw the VM start. `inputs` are kept only if they do give that seed.
    Start {
        seed: Summary,
        inputs: Option<Box<Inputs>>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootRecord {
    pub machine: Machine,
    pub node: NodeName,
    /// Of the start, or of the finding.
    pub time: Timestamp,
    /// Each start of QEMU up to this time is accounted for, those that were no boots too.
    pub accounted: Timestamp,
    pub basis: Basis,
}

impl BootRecord {
    pub fn new(machine: &Machine, node: &NodeName, time: Timestamp, mut basis: Basis) -> Self {
        if let Basis::SeedDisk { seed } | Basis::Start { seed, .. } = &mut basis {
            seed.shorten(MAX_TEXT_BYTES);
        }
        Self {
            machine: machine.clone(),
            node: node.clone(),
            time,
            accounted: time,
            basis,
        }
    }
}
