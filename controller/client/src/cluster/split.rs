//! Divides a manifest among the nodes that it concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pvehatch_proto::v1::{GetStatusResponse, Manifest, Snippet, Vm};

/// Each node's share. `None` stands for the default node.
pub(super) type Shares = BTreeMap<Option<String>, Manifest>;

/// The node of each guest that exists.
pub(super) fn owners(status: &GetStatusResponse) -> HashMap<u32, &str> {
    (status.guests.iter().chain(&status.templates))
        .map(|guest| (guest.vmid, guest.node.as_str()))
        .collect()
}

/// Whether the manifest asks for something to go to another node than this one.
pub(super) fn names_another_node(manifest: &Manifest, node: &str) -> bool {
    let images = manifest.images.values().map(|image| &image.node);
    let snippets = manifest.snippets.values().map(|snippet| &snippet.node);
    let vms = manifest
        .vms
        .values()
        .filter_map(|vm| Some(&vm.create.as_ref()?.node));
    manifest.snippets.values().any(|snippet| snippet.all_nodes)
        || images
            .chain(snippets)
            .chain(vms)
            .flatten()
            .any(|named| named != node)
}

/// A guest goes where it is, or where it is to be made. A file goes to its `node`, and to each node
/// whose guests use it; with neither, to each node that has a guest of the manifest.
/// `nodes` are all of the cluster's, for a snippet with `all_nodes`.
pub(super) fn split(manifest: &Manifest, owners: &HashMap<u32, &str>, nodes: &[String]) -> Shares {
    let mut shares = Shares::new();
    for (&vmid, container) in &manifest.containers {
        let share = shares
            .entry(owners.get(&vmid).map(|&node| node.to_owned()))
            .or_default();
        share.containers.insert(vmid, container.clone());
    }
    for (&vmid, vm) in &manifest.vms {
        let share = shares
            .entry(node_of_vm(vmid, manifest, owners))
            .or_default();
        share.vms.insert(vmid, vm.clone());
    }
    let used = BTreeMap::from_iter(
        shares
            .iter()
            .map(|(node, it)| (node.clone(), UsedFiles::of(it))),
    );
    for (name, image) in &manifest.images {
        for node in destinations(&used, &image.node, |it| it.has_image(name)) {
            let mut image = image.clone();
            image.node = image.node.filter(|named| Some(named) == node.as_ref());
            shares
                .entry(node)
                .or_default()
                .images
                .insert(name.clone(), image);
        }
    }
    for (name, snippet) in &manifest.snippets {
        let nodes = match snippet.all_nodes {
            true => nodes
                .iter()
                .chain(&snippet.node)
                .cloned()
                .map(Some)
                .collect(),
            false => destinations(&used, &snippet.node, |it| it.has_snippet(name, snippet)),
        };
        for node in nodes {
            let mut snippet = Snippet {
                all_nodes: false,
                ..snippet.clone()
            };
            snippet.node = snippet.node.filter(|named| Some(named) == node.as_ref());
            shares
                .entry(node)
                .or_default()
                .snippets
                .insert(name.clone(), snippet);
        }
    }
    shares
}

pub(super) fn merge(into: &mut Manifest, from: Manifest) {
    let Manifest {
        images,
        snippets,
        containers,
        vms,
        cluster: _,
    } = from;
    into.images.extend(images);
    into.snippets.extend(snippets);
    into.containers.extend(containers);
    into.vms.extend(vms);
}

/// A clone is made where its source is, which the manifest may itself be about to make.
fn node_of_vm(mut vmid: u32, manifest: &Manifest, owners: &HashMap<u32, &str>) -> Option<String> {
    for _ in 0..=manifest.vms.len() {
        if let Some(&node) = owners.get(&vmid) {
            return Some(node.to_owned());
        }
        let create = manifest.vms.get(&vmid)?.create.as_ref()?;
        if create.node.is_some() {
            return create.node.clone();
        }
        vmid = create.clone?;
    }
    None
}

/// `used` has an entry for each node that has a guest of the manifest.
fn destinations(
    used: &BTreeMap<Option<String>, UsedFiles>,
    named: &Option<String>,
    uses: impl Fn(&UsedFiles) -> bool,
) -> BTreeSet<Option<String>> {
    let users = used
        .iter()
        .filter(|(_, files)| uses(files))
        .map(|(node, _)| node.clone());
    let nodes: BTreeSet<_> = users.chain(named.clone().map(Some)).collect();
    match (nodes.is_empty(), used.is_empty()) {
        (false, _) => nodes,
        (true, false) => used.keys().cloned().collect(),
        (true, true) => BTreeSet::from([None]),
    }
}

/// The files that a manifest's guests name.
pub(super) struct UsedFiles {
    images: BTreeSet<String>,
    snippets: BTreeSet<String>,
}

impl UsedFiles {
    pub fn of(share: &Manifest) -> Self {
        let disks = share.vms.values().flat_map(|vm| vm.disks.values());
        Self {
            images: disks.filter_map(|disk| disk.image.clone()).collect(),
            snippets: snippets_used(share).cloned().collect(),
        }
    }

    pub fn has_image(&self, name: &str) -> bool {
        self.images.contains(name)
    }

    pub fn has_snippet(&self, name: &str, snippet: &Snippet) -> bool {
        let volume = format!("{}:snippets/{name}", snippet.storage);
        self.snippets.contains(name) || self.snippets.contains(&volume)
    }
}

fn snippets_used(share: &Manifest) -> impl Iterator<Item = &String> {
    fn of_vm(vm: &Vm) -> impl Iterator<Item = &Option<String>> {
        let parts = vm
            .cloud_init
            .iter()
            .flat_map(|c| [&c.user_data, &c.network_data, &c.meta_data, &c.vendor_data]);
        parts.chain([&vm.hookscript])
    }
    let containers = share
        .containers
        .values()
        .map(|container| &container.hookscript);
    containers
        .chain(share.vms.values().flat_map(of_vm))
        .flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Document;

    /// Each node with what it gets, where 100 and 200 are on pve1, and 101 and 201 on pve2.
    fn shares(yaml: &str) -> Vec<String> {
        let manifest = Document::parse(yaml.as_bytes(), "test", "".as_ref())
            .unwrap()
            .manifest;
        let owners = HashMap::from([(100, "pve1"), (200, "pve1"), (101, "pve2"), (201, "pve2")]);
        let describe = |(node, share): (Option<String>, Manifest)| {
            let files = share.images.into_keys().chain(share.snippets.into_keys());
            let guests = share.containers.into_keys().chain(share.vms.into_keys());
            let names: Vec<_> = files.chain(guests.map(|vmid| vmid.to_string())).collect();
            format!(
                "{}: {}",
                node.as_deref().unwrap_or("default"),
                names.join(" ")
            )
        };
        split(&manifest, &owners, &[])
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn a_vm_that_exists_stays_where_it_is_whatever_create_says() {
        assert_eq!(shares("vms: {201: {create: {node: pve3}}}"), ["pve2: 201"]);
    }

    #[test]
    fn a_new_vm_goes_to_its_node_or_its_sources_or_the_default() {
        let yaml = "vms: {300: {create: {node: pve3}}, 301: {create: {clone: 201}}, 302: {create: {clone: 300}},
            303: {create: {}}, 304: {create: {clone: 304}}}";
        assert_eq!(
            shares(yaml),
            ["default: 303 304", "pve2: 301", "pve3: 300 302"]
        );
    }

    #[test]
    fn a_file_goes_to_the_nodes_whose_guests_use_it() {
        let yaml = "{images: {os: {}}, snippets: {a: {storage: local}, b: {node: pve3}},
            containers: {100: {hookscript: 'local:snippets/a'}},
            vms: {201: {disks: {scsi0: {image: os}}, cloud_init: {user_data: b}}}}";
        assert_eq!(shares(yaml), ["pve1: a 100", "pve2: os b 201", "pve3: b"]);
    }

    #[test]
    fn an_unused_file_goes_with_the_guests_or_to_the_default_node() {
        assert_eq!(
            shares("{snippets: {a: {}}, containers: {100: {}, 101: {}}}"),
            ["pve1: a 100", "pve2: a 101"]
        );
        assert_eq!(shares("snippets: {a: {}}"), ["default: a"]);
    }
}
