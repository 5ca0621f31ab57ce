//! The versions of the node's packages.

use pvehatch_model::error::Result;
use pvehatch_pve::version::{self, Version};

use super::Host;

pub(crate) const DPKG_STATUS: &str = "/var/lib/dpkg/status";

impl Host {
    /// `None` if dpkg does not say, and then Proxmox is left to judge.
    pub fn package_version(&self, package: &str) -> Result<Option<Version>> {
        let status = self.read_text(DPKG_STATUS)?.unwrap_or_default();
        Ok(version::installed(&status, package))
    }

    pub fn container_version(&self) -> Result<Option<Version>> {
        self.package_version("pve-container")
    }

    pub fn qemu_server(&self) -> Result<Option<Version>> {
        self.package_version("qemu-server")
    }
}
