//! Entries that are found by looking at the node, which a refusal cannot name: the client may not
//! learn what the node holds.

use pvehatch_model::device::Found;
use std::collections::BTreeMap;

use pvehatch_host::Host;
use pvehatch_model::error::{Error, Result};
use pvehatch_plan::container::DeviceName;
use pvehatch_policy::grant::Grant;
use pvehatch_policy::{Caller, Need, device};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{GrantEdit, Warning};
use pvehatch_pve::config::Section;
use pvehatch_pve::keys::{Resource, mentions};
use pvehatch_pve::qemu::PciAddress;
use pvehatch_pve::{GuestKind, Vmid, VolumeId};

#[derive(clap::Args)]
#[command(next_help_heading = "Grant")]
pub struct LookupFlags {
    /// Add what the node has now for a set (gpu, coral), a link or a folder in /dev, or a PCI
    /// address without a function
    #[arg(long, value_name = "NAME")]
    add_devices_of: Vec<String>,
    /// Approve a stored, executable hookscript as it is now. Read it first: it runs as root on the node
    #[arg(long, value_name = "VOLUME")]
    add_hookscript_of: Vec<VolumeId>,
    /// Add the storages and bridges that a clone of this VM inherits
    #[arg(long, value_name = "VMID")]
    add_clone_of: Vec<Vmid>,
}

impl LookupFlags {
    pub fn is_empty(&self) -> bool {
        self.add_devices_of.is_empty()
            && self.add_hookscript_of.is_empty()
            && self.add_clone_of.is_empty()
    }

    /// What is not on the node is a warning, so that the rest of a pasted line holds.
    pub fn apply_to(&self, host: &Host, grant: &mut Grant) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        let absent = |name: &str| {
            WarningCode::NothingToGrant.warning(format!(
                "the node has no {name}, so nothing was added for it"
            ))
        };
        for name in &self.add_devices_of {
            match add_devices(host, name, grant)? {
                None => warnings.push(absent(name)),
                Some(left_out) => warnings.extend(left_out.iter().map(|it| {
                    let path = it.value.as_deref().unwrap_or_default();
                    let message = format!("{name} leads to {path}, which may amount to root on the node, so it was left out");
                    WarningCode::NothingToGrant.warning(message).hint(format!("to grant it, add: {} {}", it.flag, pvehatch_proto::quoted(path)))
                })),
            }
        }
        for volume in &self.add_hookscript_of {
            let file = host.snippet(volume).ok().flatten();
            match file.and_then(|it| Some((it.sha256()?, it.is_executable))) {
                Some((sha256, true)) => {
                    grant.extend(&[GrantEdit::new("--add-hookscript", Some(sha256))])
                }
                Some((_, false)) => {
                    let message = format!(
                        "{volume} is not executable, so a client may have changed it since you read it, and it was left out"
                    );
                    let hint = "read a copy of it, and give --add-hookscript that copy's sha256sum";
                    warnings.push(WarningCode::NothingToGrant.warning(message).hint(hint));
                }
                None => warnings.push(absent(&format!("script {volume}"))),
            }
        }
        for &vmid in &self.add_clone_of {
            let listed = host
                .vmlist()?
                .guests
                .get(&vmid)
                .cloned()
                .filter(|it| it.kind == GuestKind::Vm);
            let config = listed.map(|it| host.listed_config(&it.node, it.kind, vmid));
            match config.transpose()?.flatten() {
                Some(config) => grant.extend(&inherited(config.main())),
                None => warnings.push(absent(&format!("VM {vmid}"))),
            }
        }
        Ok(warnings)
    }
}

/// Adds what policy asks for, and gives what it has left out. `None` if nothing has that name.
fn add_devices(host: &Host, name: &str, grant: &mut Grant) -> Result<Option<Vec<GrantEdit>>> {
    let caller = |grant: &Grant| Caller::client("", grant.clone(), &BTreeMap::new());
    let missing = |result: Result<()>| {
        result
            .err()
            .map(|it| it.wire().missing.clone())
            .unwrap_or_default()
    };
    if let Ok(address) = name.parse::<PciAddress>() {
        let mut functions = host.pci_functions();
        functions.retain(|it| it.is_at(address));
        for function in &functions {
            grant.extend(&missing(
                caller(grant).require(Need::Pci(&[&function.address, &function.id]), ""),
            ));
        }
        return Ok((!functions.is_empty()).then(Vec::new));
    }
    let devices = host.devices();
    let paths = match name.parse().map_err(Error::from)? {
        DeviceName::Path(path) => vec![path],
        DeviceName::Set(set) => pvehatch_plan::device::expand(set, &devices.inventory(), |_| true),
    };
    let mut left_out = None;
    for path in paths {
        let Some(found) = devices.find(&path)? else {
            continue;
        };
        // The owner has seen a mark only if the name itself shows that it amounts to root.
        let unmarked = Caller::client("", Grant::default(), &BTreeMap::new());
        let is_marked = missing(device::require_name(&unmarked, &path, ""))
            .iter()
            .any(|it| it.amounts_to_root);
        let is_harmless = match &found {
            Found::Node(node) => device::is_harmless(node),
            Found::Folder { nodes, .. } => nodes.iter().all(device::is_harmless),
        };
        loop {
            let (before, edits) = (
                grant.clone(),
                missing(device::require(&caller(grant), &path, Some(&found), "")),
            );
            let (held_back, edits): (Vec<_>, Vec<_>) = edits
                .into_iter()
                .partition(|it| !is_marked && !is_harmless && it.value.as_deref() != Some(name));
            grant.extend(&edits);
            if *grant == before {
                left_out.get_or_insert_with(Vec::new).extend(held_back);
                break;
            }
        }
    }
    Ok(left_out)
}

fn inherited(settings: &Section) -> Vec<GrantEdit> {
    let cloned = settings
        .iter()
        .filter(|(key, _)| !key.starts_with("unused"));
    let named = cloned.flat_map(|(key, value)| mentions(GuestKind::Vm, key, value));
    let edit = |resource| match resource {
        Resource::Volume(id) | Resource::Iso(id) => Some(GrantEdit::new(
            "--add-storage",
            Some(id.storage().to_string()),
        )),
        Resource::Bridge(name) => Some(GrantEdit::new("--add-bridge", Some(name))),
        _ => None,
    };
    named.filter_map(|it| edit(it.resource)).collect()
}
