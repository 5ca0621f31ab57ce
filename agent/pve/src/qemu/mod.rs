//! A VM's settings in normal form, so that defaults and spellings are no drift.

mod clone;
mod drive;
mod entry;
mod hardware;
pub mod ignition;
mod mark;
#[cfg(test)]
mod tests;

pub use clone::{cloned, holds_volume, is_allocation, is_new_volume};
pub use drive::{Drive, Medium, drives, is_drive, seed_drive};
pub use entry::Entry;
pub(crate) use entry::family;
pub(crate) use hardware::hex;
pub use hardware::{PciAddress, UsbDevice};
pub use mark::{CreationMark, ImportMark, Origin};

/// Whether Proxmox treats a guest of this `ostype` as Windows.
pub fn is_windows(ostype: &str) -> bool {
    ostype.starts_with('w')
}
