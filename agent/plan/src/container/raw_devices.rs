//! Devices as raw lines: a mount entry, and the cgroup rules that belong to it.
//!
//! Nothing in the file ties a rule to an entry, so they are matched by the device's number.

use std::collections::BTreeMap;

use pvehatch_model::Guest;
use pvehatch_model::device::{Found, Node};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::DevicePath;
use pvehatch_pve::config::RawLine;
use pvehatch_pve::lxc::{Allow, IdKind, RawDevice, is_allowed, is_privileged};
use pvehatch_pve::props::Props;

use super::draft::ContainerDraft;

type Devices = BTreeMap<DevicePath, Found>;

/// The rules of one raw device.
#[derive(Default)]
pub(super) struct Rules {
    /// Those that cover one of its nodes.
    pub covering: Vec<(RawLine, Allow)>,
    /// Those that were written for a number that it no longer has.
    pub stale: Vec<(RawLine, Allow)>,
    /// Its nodes that no rule covers.
    pub uncovered: Vec<Node>,
}

pub(super) fn rules(lines: &[RawLine], device: &RawDevice, devices: &Devices) -> Rules {
    let nodes_of = |path: &DevicePath| devices.get(path).map_or(&[][..], Found::nodes);
    let covers = |allow: Allow, nodes: &[Node]| nodes.iter().any(|it| allow.covers(it.number));
    let parsed = |line: &RawLine| Some((line.clone(), Allow::parse(line)?));
    let (own, all) = (nodes_of(&device.path), RawDevice::all(lines));
    let (covering, others): (Vec<_>, Vec<_>) =
        (lines.iter().filter_map(parsed)).partition(|(_, allow)| covers(*allow, own));
    let is_covered = |node: &&Node| is_allowed(lines, node.number, false);
    let uncovered: Vec<Node> = own.iter().filter(|it| !is_covered(it)).cloned().collect();
    // The agent writes a device's rules just before its entry.
    let before = lines.iter().take_while(|line| **line != device.line).last();
    let stale = others.into_iter().filter(|(line, allow)| {
        let fits = |node: &Node| {
            allow.block == node.number.block
                && allow.minor.is_none_or(|minor| minor == node.number.minor)
        };
        let is_orphan = !all
            .iter()
            .any(|other| covers(*allow, nodes_of(&other.path)));
        let is_beside = before == Some(line);
        is_orphan
            && match own {
                [] => {
                    is_beside
                        && !devices.contains_key(&device.path)
                        && (allow.minor.is_some() || allow.is_renumbered())
                }
                _ => uncovered.iter().filter(|it| fits(it)).any(|node| {
                    is_beside || (allow.is_dynamic() && Allow::of(node.number, true).is_dynamic())
                }),
            }
    });
    Rules {
        stale: stale.collect(),
        covering,
        uncovered,
    }
}

pub(super) fn wanted_rules(found: &Found) -> Vec<Allow> {
    let mut allows: Vec<Allow> = (found.nodes().iter())
        .map(|node| match found {
            Found::Folder { .. } => Allow::for_folder(node.number),
            Found::Node(_) => Allow::of(node.number, true),
        })
        .collect();
    allows.sort();
    allows.dedup();
    allows
}

/// Adds what is missing, and replaces stale rules. `found` is `None` for a device that is absent.
pub(super) fn add(
    draft: &mut ContainerDraft,
    path: &DevicePath,
    found: Option<&Found>,
    optional: Option<bool>,
) -> Result<()> {
    let present = RawDevice::all(draft.raw())
        .into_iter()
        .find(|it| it.path == *path);
    let mut allows = found.map(wanted_rules).unwrap_or_default();
    let is_folder = match found {
        Some(found) => matches!(found, Found::Folder { .. }),
        None => present.as_ref().is_some_and(|it| it.has("create=dir")),
    };
    // A folder's driver may load late, which must not stop a start.
    let entry = RawDevice::new(path, is_folder, optional.unwrap_or(is_folder)).line;
    if let Some(device) = &present {
        let Rules {
            stale, uncovered, ..
        } = rules(draft.raw(), device, &draft.own.facts.devices);
        allows.retain(|allow| uncovered.iter().any(|node| allow.covers(node.number)));
        if optional.is_some_and(|it| it != device.has("optional")) {
            draft.remove_line(&device.line);
            draft.add_line(entry.clone());
        }
        if allows.is_empty() {
            return Ok(());
        }
        stale.iter().for_each(|(line, _)| draft.remove_line(line));
    } else if allows.is_empty() && optional != Some(true) {
        let message = format!("{path} holds no device of its own");
        return Err(Error::new(Reason::NotFound, message).hint("name one of the links in it"));
    }

    allows.iter().for_each(|allow| draft.add_line(allow.line()));
    if present.is_none() {
        draft.add_line(entry);
    }
    let is_open = |node: &Node| {
        let is_shared = |kind, id| draft.guest_id(kind, id).is_some();
        node.mode & 0o006 == 0o006
            || (node.mode & 0o060 == 0o060 && is_shared(IdKind::Group, node.gid))
            || is_shared(IdKind::User, node.uid)
    };
    if !is_privileged(&draft.after) && !found.iter().flat_map(|it| it.nodes()).all(is_open) {
        let message = format!("{path} keeps its owner and mode, so the container may be shut out");
        let hint = "open it up with a udev rule on the node, or share its group with `idmap`";
        draft.warn(WarningCode::DevicePermissions.warning(message).hint(hint));
    }
    if allows.iter().any(|allow| allow.is_dynamic()) {
        let message = format!("the major number of {path} can change at a boot or an upgrade");
        let hint = "a slot looks the number up at every start; raw lines do not";
        draft.warn(WarningCode::UnstableDevice.warning(message).hint(hint));
    }
    Ok(())
}

/// Gives a slot the access that the raw lines gave, which showed the host's own node.
pub(super) fn carry_over(draft: &mut ContainerDraft, path: &DevicePath, props: &mut Props) {
    let devices = &draft.own.facts.devices;
    let device = RawDevice::all(draft.raw())
        .into_iter()
        .find(|it| it.path == *path);
    let (Some(device), Some(Found::Node(node))) = (device, devices.get(path)) else {
        return;
    };
    for (kind, id) in [(IdKind::User, node.uid), (IdKind::Group, node.gid)] {
        if let Some(id) = draft.guest_id(kind, id).filter(|id| *id != 0) {
            props.set(&kind.to_string(), id);
        }
    }
    if node.mode & 0o007 != 0 || (props.get("gid").is_some() && node.mode & 0o070 != 0o060) {
        props.set("mode", format_args!("{:04o}", node.mode | 0o600));
    }
    let covering = rules(draft.raw(), &device, devices).covering;
    if !covering.is_empty() && covering.iter().all(|it| !it.1.writable) {
        props.set("deny-write", 1);
    }
    if device.has("optional") {
        let message =
            format!("{path} was optional; in a slot, the container does not start without it");
        let hint = "to go back, give it `optional: true` in a manifest";
        draft.warn(WarningCode::NoLongerOptional.warning(message).hint(hint));
    }
}

/// Removes the entry, and each of its rules that no other device needs.
pub(super) fn remove(draft: &mut ContainerDraft, path: &DevicePath) {
    let devices = &draft.own.facts.devices;
    let (gone, left): (Vec<_>, Vec<_>) =
        (RawDevice::all(draft.raw()).into_iter()).partition(|it| it.path == *path);
    for device in gone {
        let Rules {
            mut covering,
            stale,
            ..
        } = rules(draft.raw(), &device, devices);
        // Beside the agent's own rules, a wider one was there for another reason.
        let own = devices.get(path).map(wanted_rules).unwrap_or_default();
        if own.iter().all(|own| covering.iter().any(|it| it.1 == *own)) {
            covering.retain(|(_, allow)| own.contains(allow));
        }
        for (line, allow) in covering.into_iter().chain(stale) {
            let is_needed = left.iter().any(|other| {
                let theirs = rules(draft.raw(), other, devices).covering;
                let rest = || theirs.iter().filter(|it| it.0 != line && !it.1.legacy);
                let nodes = devices.get(&other.path).map_or(&[][..], Found::nodes);
                let mut served = nodes.iter().filter(|node| allow.covers(node.number));
                served.any(|node| !rest().any(|it| it.1.covers(node.number)))
            });
            if !is_needed {
                draft.remove_line(&line);
            }
        }

        draft.remove_line(&device.line);
    }
}

/// Raw devices whose rules name a number that they no longer have.
pub fn problems(guest: &Guest, lines: &[RawLine], devices: &Devices) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for device in RawDevice::all(lines) {
        let Rules {
            stale, uncovered, ..
        } = rules(lines, &device, devices);
        if let Some(((line, _), node)) = stale.first().zip(uncovered.first()) {
            let message = format!(
                "{guest} is allowed `{}`, which is stale: {} is now {}",
                line.value(),
                node.path,
                node.number
            );
            let hint = format!(
                "a slot never goes stale; to convert, run: pvehatch device convert {}",
                guest.vmid
            );
            warnings.push(WarningCode::StaleDeviceNumber.warning(message).hint(hint));
        }
    }
    warnings.dedup();
    warnings
}
