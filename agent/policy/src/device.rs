//! Which devices a caller may pass through: both the name and what it leads to must be granted.

use std::fmt::Display;

use pvehatch_model::device::{Bus, Found, Node};
use pvehatch_model::error::Result;
use pvehatch_pve::DevicePath;

use super::{Caller, Need};

/// Character devices that open up the node as a disk does: its memory, consoles, keyboards,
/// storage controllers and firmware. By the start of the name, since many have no fixed number.
const POWERFUL_NAMES: &str = "bsg/ btrfs-control console cpu/ dax input/ ipmi kmem kmsg \
    loop-control mapper/ megaraid mei mem mpt mtd ng nst nvme nvram port sg snapshot st tpm uhid \
    uinput vcs vfio/ watchdog zfs";

/// Ask this before a look-up, so that a refusal does not tell whether the device exists.
pub fn require_name(caller: &Caller, path: &DevicePath, action: impl Display) -> Result<()> {
    caller.require(Need::Device(path), action)
}

/// `found` is `None` for a device that is absent, of which only the name can be checked.
///
/// The refusal of a name is the same whatever was found.
pub fn require(
    caller: &Caller,
    path: &DevicePath,
    found: Option<&Found>,
    action: impl Display,
) -> Result<()> {
    if let Some(Found::Node(node)) = found
        && has_usb_grant(caller, node)
    {
        return Ok(());
    }
    let every = |folder: &DevicePath| format!("{folder}/*").parse::<DevicePath>();
    let is_node = matches!(found, Some(Found::Node(_)));
    if is_node || !every(path).is_ok_and(|every| caller.allows(Need::Device(&every))) {
        require_name(caller, path, &action)?;
    }
    match found {
        None => Ok(()),
        Some(Found::Node(node)) if node.path == *path => caller.require(need(node), action),
        Some(Found::Node(node)) => {
            if is_powerful(node) {
                caller.require(Need::ExactDevice(path), &action)?;
            }
            let action = format_args!("{action}, because it leads to {}", node.path);
            caller.require(need(node), action)
        }
        // Whatever appears in the folder later is passed through too.
        Some(Found::Folder { path, nodes }) => {
            let is_named = caller.allows(Need::ExactDevice(path));
            if !caller.allows(Need::Device(&every(path)?)) {
                caller.require(Need::ExactDevice(path), &action)?;
            }
            let mut unsettled = nodes.iter().filter(|node| !is_named || is_powerful(node));
            unsettled.try_for_each(|node| {
                let action = format_args!("{action}, because it holds {}", node.path);
                caller.require(need(node), action)
            })
        }
    }
}

/// Whether the caller may pass this node through, under its own name or with its folder.
pub fn allows(caller: &Caller, node: &Node) -> bool {
    let folder = node
        .path
        .as_path()
        .parent()
        .and_then(|it| it.to_str()?.parse().ok());
    has_usb_grant(caller, node)
        || caller.allows(need(node))
        || (!is_powerful(node) && folder.is_some_and(|it| caller.allows(Need::ExactDevice(&it))))
}

fn need(node: &Node) -> Need<'_> {
    match is_powerful(node) {
        true => Need::ExactDevice(&node.path),
        false => Need::Device(&node.path),
    }
}

/// Whoever may give a whole USB device to a VM may give its serial port to a container.
fn has_usb_grant(caller: &Caller, node: &Node) -> bool {
    let usb = node.hardware.as_ref().filter(|it| it.bus == Bus::Usb);
    !is_powerful(node) && usb.is_some_and(|it| caller.allows(Need::Usb(&[&it.id, &it.address])))
}

fn is_powerful(node: &Node) -> bool {
    let name = node.path.as_str().trim_start_matches("/dev/");
    let number = node.number;
    // By number too, in case a node was made under another name.
    number.block
        || matches!(
            (number.major, number.minor),
            (1, 1 | 2 | 4 | 11) | (4, ..64) | (5, 1) | (7 | 9 | 13 | 21 | 90 | 202, _)
        )
        || (POWERFUL_NAMES.split(' ')).any(|start| name.starts_with(start))
}
