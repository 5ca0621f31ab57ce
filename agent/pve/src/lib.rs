//! Proxmox VE's file formats and names, as pure functions and checked types.
//!
//! Nothing here touches the node. Each reader is held to `tests/recordings`.

pub mod access;
pub mod args;
pub mod cloudinit;
pub mod cluster;
pub mod config;
pub mod fields;
pub mod keys;
pub mod lxc;
mod names;
pub mod props;
pub mod qemu;
pub mod resolv;
pub mod storage;
pub mod tags;
pub mod version;

pub use names::{
    DevicePath, GuestKind, HostPath, InvalidName, NodeName, Slot, StorageId, Vmid, VolumeId,
};
