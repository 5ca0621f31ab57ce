//! The node's devices.

use std::collections::BTreeMap;

use pvehatch_pve::DevicePath;
use pvehatch_pve::lxc::DeviceNumber;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// With every link resolved.
    pub path: DevicePath,
    pub number: DeviceNumber,
    /// The permission bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The USB device or the PCI function that it belongs to.
    pub hardware: Option<Hardware>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Node(Node),
    Folder {
        /// With every link resolved.
        path: DevicePath,
        /// At any depth.
        nodes: Vec<Node>,
    },
}

impl Found {
    pub fn nodes(&self) -> &[Node] {
        match self {
            Self::Node(node) => std::slice::from_ref(node),
            Self::Folder { nodes, .. } => nodes,
        }
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub nodes: Vec<Node>,
    /// For a node's path, its first `by-id` link, or else its first `by-path` link.
    pub stable: BTreeMap<DevicePath, DevicePath>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    Pci,
    Usb,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hardware {
    pub bus: Bus,
    /// `0000:00:02.0`, or a USB port such as `1-2.3`.
    pub address: String,
    /// `8086:46a6`.
    pub id: String,
    /// A USB device gives its own names. Those for PCI are in a database.
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub driver: Option<String>,
    pub iommu_group: Option<u32>,
    /// Of a USB device, by its interfaces.
    pub is_disk_input_or_nic: bool,
}

impl Hardware {
    /// Whether this is one of the PCI functions that an address stands for.
    pub fn is_at(&self, address: pvehatch_pve::qemu::PciAddress) -> bool {
        (self.address.parse()).is_ok_and(|own| address.overlaps(own))
    }
}
