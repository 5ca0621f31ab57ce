//! Every device beneath a folder, and udev's stable names for them.

use std::fs;
use std::path::Path;

use pvehatch_model::device::Inventory;
use pvehatch_pve::DevicePath;

use super::{Devices, is_foreign, names_in};

impl Devices<'_> {
    pub fn inventory(&self) -> Inventory {
        self.walk(Path::new("/dev"))
    }

    pub(super) fn walk(&self, folder: &Path) -> Inventory {
        let mut inventory = Inventory::default();
        self.walk_into(folder, &mut inventory);
        inventory
    }

    fn walk_into(&self, folder: &Path, inventory: &mut Inventory) {
        let is_stable = folder.ends_with("by-id") || folder.ends_with("by-path");
        for name in names_in(&self.host.path(folder)) {
            let entry = folder.join(name);
            let path = entry.to_str().and_then(|it| it.parse::<DevicePath>().ok());
            let file = fs::symlink_metadata(self.host.path(&entry));
            match (path, file) {
                _ if is_foreign(&entry) => {}
                (_, Ok(file)) if file.is_dir() => self.walk_into(&entry, inventory),
                (Some(path), Ok(file)) if !file.is_symlink() => {
                    inventory.nodes.extend(self.node(path, &file));
                }
                (Some(link), Ok(_)) if is_stable => {
                    if let Ok(Some(node)) = self.resolve(&link) {
                        inventory.stable.entry(node).or_insert(link);
                    }
                }
                _ => {}
            }
        }
    }
}
