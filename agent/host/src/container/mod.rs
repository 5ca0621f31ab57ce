//! What a container's settings need from the node.

mod accounts;
mod source;
mod subids;
mod waiting;

use pvehatch_model::error::Result;
use pvehatch_pve::version::{self, Version};

use super::Host;

impl Host {
    /// `None` if dpkg does not say, and then Proxmox is left to judge.
    pub fn container_version(&self) -> Result<Option<Version>> {
        let status = self.read_text("/var/lib/dpkg/status")?.unwrap_or_default();
        Ok(version::installed(&status, "pve-container"))
    }
}
