//! What pmxcfs says of the cluster: `.vmlist`, `.version`, `.members`, and the pools in `user.cfg`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Deserialize;

use crate::{GuestKind, NodeName, Vmid};

/// `.vmlist`: every guest of the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VmList {
    /// Rises whenever any guest's config is written, created, moved or deleted.
    pub version: u64,
    pub guests: BTreeMap<Vmid, ListedGuest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedGuest {
    pub kind: GuestKind,
    pub node: NodeName,
    /// Changes whenever this guest's config is written. It starts anew when pmxcfs restarts.
    pub version: u64,
    /// When the pmxcfs that counted `version` started, if that tells it from every other.
    pub counted_since: Option<i64>,
}

impl ListedGuest {
    /// Whether the config is certain to be the one that it was at `earlier`.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        self.counted_since.is_some() && self == earlier
    }
}

/// Of `.version`, what tells whether `.vmlist` has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Counters {
    /// When pmxcfs started, in whole seconds.
    pub starttime: i64,
    pub vmlist: u64,
}

impl Counters {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }
}

impl VmList {
    /// The guests that only one of the two lists has, or that they list differently.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Vmid> + 'a {
        let (ours, theirs) = (&self.guests, &other.guests);
        let changed = ours.iter().filter(|(id, it)| theirs.get(id) != Some(it));
        let gone = theirs.iter().filter(|(id, _)| !ours.contains_key(id));
        changed.chain(gone).map(|(vmid, _)| *vmid)
    }

    /// Leaves out what pmxcfs lists but Proxmox cannot run, such as a stray `5.conf`.
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct File<'a> {
            version: u64,
            #[serde(default, borrow)]
            ids: BTreeMap<&'a str, Entry<'a>>,
        }
        #[derive(Deserialize)]
        struct Entry<'a> {
            node: &'a str,
            r#type: &'a str,
            version: u64,
        }
        let file: File = serde_json::from_slice(bytes)?;
        let guests = file.ids.into_iter().filter_map(|(id, entry)| {
            let kind = match entry.r#type {
                "lxc" => GuestKind::Container,
                "qemu" => GuestKind::Vm,
                _ => return None,
            };
            let (node, version) = (entry.node.parse().ok()?, entry.version);
            Some((
                id.parse().ok()?,
                ListedGuest {
                    kind,
                    node,
                    version,
                    counted_since: None,
                },
            ))
        });
        Ok(Self {
            version: file.version,
            guests: guests.collect(),
        })
    }
}

/// `.members`: this node and its peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Members {
    pub local: NodeName,
    /// The cluster's name, or `None` on a single node.
    pub cluster: Option<String>,
    pub quorate: bool,
    /// Every node, the local one included.
    pub nodes: BTreeMap<NodeName, Member>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub online: bool,
    pub ip: Option<IpAddr>,
}

impl Members {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct File {
            nodename: NodeName,
            cluster: Option<Cluster>,
            #[serde(default)]
            nodelist: BTreeMap<NodeName, Entry>,
        }
        #[derive(Deserialize)]
        struct Cluster {
            name: String,
            quorate: u8,
        }
        #[derive(Deserialize)]
        struct Entry {
            online: u8,
            ip: Option<String>,
        }
        let file: File = serde_json::from_slice(bytes)?;
        let member = |entry: Entry| Member {
            online: entry.online != 0,
            ip: entry.ip.and_then(|ip| ip.parse().ok()),
        };
        let listed = file.nodelist.into_iter();
        let mut nodes: BTreeMap<_, _> = listed.map(|(name, entry)| (name, member(entry))).collect();
        let alone = Member {
            online: true,
            ip: None,
        };
        nodes.entry(file.nodename.clone()).or_insert(alone);
        Ok(Self {
            local: file.nodename,
            quorate: file
                .cluster
                .as_ref()
                .is_none_or(|cluster| cluster.quorate != 0),
            cluster: file.cluster.map(|cluster| cluster.name),
            nodes,
        })
    }
}

/// The ids that Proxmox proposes for new guests, given the text of `datacenter.cfg`.
pub fn next_id_range(datacenter_cfg: &str) -> std::ops::RangeInclusive<u32> {
    let line = datacenter_cfg
        .lines()
        .find_map(|it| it.strip_prefix("next-id:"));
    let bounds = crate::props::Props::parse(line.unwrap_or_default().trim(), None);
    let bound = |key| bounds.get(key)?.parse::<u32>().ok();
    bound("lower").unwrap_or(100)..=bound("upper").unwrap_or(1_000_000).saturating_sub(1)
}

/// The guests of each pool in `user.cfg`.
pub fn pools(user_cfg: &str) -> BTreeMap<String, BTreeSet<Vmid>> {
    let mut pools = BTreeMap::<String, BTreeSet<Vmid>>::new();
    let mut placed = BTreeSet::new();
    for line in user_cfg.lines() {
        let fields: Vec<&str> = line.split(':').map(str::trim).collect();
        let ["pool", name, _comment, guests, ..] = fields[..] else {
            continue;
        };
        let guests = guests
            .split([',', ';', ' '])
            .filter_map(|id| id.parse::<Vmid>().ok());
        // A guest is in one pool at most: Proxmox ignores every mention but the first.
        let guests = guests.filter(|&vmid| placed.insert(vmid));
        pools.entry(name.to_owned()).or_default().extend(guests);
    }
    pools
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_vmlist_gives_each_guest_its_kind_and_version() {
        let list =
            VmList::parse(include_bytes!("../../../tests/recordings/samples/vmlist")).unwrap();
        let guest = &list.guests[&Vmid::try_from(201).unwrap()];
        assert_eq!((list.version, list.guests.len()), (3431, 13));
        assert_eq!((guest.kind, guest.version), (GuestKind::Container, 2205));
    }

    #[test]
    fn a_version_proves_nothing_without_the_start_of_its_pmxcfs() {
        let list = br#"{"version":2,"ids":{"100":{"node":"a","type":"lxc","version":1}}}"#;
        let mut guest = VmList::parse(list).unwrap().guests.pop_first().unwrap().1;
        assert!(!guest.is_unchanged_since(&guest));
        guest.counted_since = Some(1);
        assert!(guest.is_unchanged_since(&guest));
    }

    #[test]
    fn a_vmlist_may_be_empty_or_list_ids_that_cannot_run() {
        let stray = br#"{"version":2,"ids":{"5":{"node":"a","type":"lxc","version":1}}}"#;
        assert!(VmList::parse(stray).unwrap().guests.is_empty());
        assert!(
            VmList::parse(b"{\n\"version\": 1\n}")
                .unwrap()
                .guests
                .is_empty()
        );
    }

    #[test]
    fn a_single_node_is_its_own_quorate_member() {
        let members =
            Members::parse(include_bytes!("../../../tests/recordings/samples/members")).unwrap();
        assert!(members.quorate && members.cluster.is_none());
        assert!(members.nodes[&members.local].online);
    }

    #[test]
    fn a_cluster_tells_its_quorum_and_its_offline_nodes() {
        let members = Members::parse(
            br#"{"nodename":"a","version":3,"cluster":{"name":"lab","version":2,"nodes":2,"quorate":0},
            "nodelist":{"a":{"id":1,"online":1,"ip":"192.0.2.1"},"b":{"id":2,"online":0}}}"#,
        )
        .unwrap();
        assert!(!members.quorate);
        assert_eq!(
            members.nodes[&"b".parse().unwrap()],
            Member {
                online: false,
                ip: None
            }
        );
    }

    #[test]
    fn a_guest_belongs_to_the_first_pool_that_lists_it() {
        let pools =
            pools("user:a@pve:1:0::::::\npool:web:a comment:100,101:local:\npool:db::101,102::\n");
        let ids = |name: &str| pools[name].iter().map(|id| id.get()).collect::<Vec<_>>();
        assert_eq!((ids("web"), ids("db")), (vec![100, 101], vec![102]));
    }
}
