//! Quorum, as Proxmox tests it: `lstat` of `/etc/pve/local` shows the owner's write bit.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

use anyhow::Result;

use super::Node;

const LOCAL: &str = "/etc/pve/local";

impl Node {
    pub(crate) fn has_quorum(&self) -> bool {
        let local = self.path(LOCAL).symlink_metadata();
        local.is_ok_and(|local| local.permissions().mode() & 0o200 != 0)
    }

    /// Only pmxcfs can give a link a mode, so without quorum an empty folder takes its place.
    pub(crate) fn show_quorum(&self, quorate: bool) -> Result<()> {
        match (self.has_quorum(), quorate) {
            (true, false) => {
                fs::remove_file(self.path(LOCAL))?;
                Ok(DirBuilder::new().mode(0o555).create(self.path(LOCAL))?)
            }
            (false, true) => {
                let _ = fs::remove_dir(self.path(LOCAL));
                self.link(LOCAL, &format!("/etc/pve/nodes/{}", self.name))
            }
            _ => Ok(()),
        }
    }

    /// Shows `/etc/pve` as a cluster's node has it at boot, until pmxcfs reaches corosync: there is
    /// no quorum, and `.members` is that of a node on its own.
    pub fn cut_off_from_corosync(&self) -> Result<()> {
        self.show_quorum(false)?;
        self.write_lone_members()
    }

    pub(super) fn write_lone_members(&self) -> Result<()> {
        let members = format!("{{\n\"nodename\": \"{}\",\n\"version\": 0\n}}\n", self.name);
        self.write("/etc/pve/.members", members)
    }
}
