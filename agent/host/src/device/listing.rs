//! Every device beneath a folder, and udev's stable names for them.

use std::fs;
use std::path::Path;

use pvehatch_model::device::{Inventory, Node};
use pvehatch_pve::DevicePath;

use super::{Devices, is_foreign, names_in};

impl Devices<'_> {
    pub fn inventory(&self) -> Inventory {
        self.walk(Path::new("/dev"))
    }

    /// A name that stays, for a node that the kernel numbers in the order of discovery.
    pub fn stable_name(&self, node: &Node) -> Option<DevicePath> {
        let name = node.path.as_str();
        let folder = match name
            .strip_prefix("/dev/")?
            .trim_end_matches(|c: char| c.is_ascii_digit())
        {
            _ if node.number.block => "/dev/disk",
            "ttyUSB" | "ttyACM" => "/dev/serial",
            "video" => "/dev/v4l",
            "dri/card" | "dri/renderD" => "/dev/dri",
            _ => return None,
        };
        let mut found = self.walk(Path::new(folder));
        // An only render node is always the first. An only card is not, as the firmware's comes before it.
        let is_render = |it: &str| it.starts_with("/dev/dri/renderD");
        let is_only = is_render(name)
            && found
                .nodes
                .iter()
                .filter(|it| is_render(it.path.as_str()))
                .count()
                == 1;
        found.stable.remove(&node.path).filter(|_| !is_only)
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
