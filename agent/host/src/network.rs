//! The node's own network addresses.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use pvehatch_model::error::Result;

use super::Host;

/// The addresses at which another machine might reach this one: no loopback, and none link-local.
pub fn interface_addresses() -> Vec<IpAddr> {
    let interfaces = getifaddrs().into_iter().flatten();
    interfaces
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| {
            let address = interface.address?;
            let v4 = address
                .as_sockaddr_in()
                .map(|v4| v4.ip())
                .filter(|ip| !ip.is_link_local());
            let v6 = address
                .as_sockaddr_in6()
                .map(|v6| v6.ip())
                .filter(|ip| !ip.is_unicast_link_local());
            v4.map(IpAddr::from).or(v6.map(IpAddr::from))
        })
        .filter(|ip| !ip.is_loopback())
        .collect()
}

impl Host {
    /// The address that Proxmox takes for this node's own, and puts into its certificate.
    pub fn main_address(&self) -> Result<Option<IpAddr>> {
        let members = self.members()?;
        if let Some(address) = members.nodes.get(&members.local).and_then(|node| node.ip) {
            return Ok(Some(address));
        }
        // Outside a cluster `.members` has no addresses. The installer writes this one.
        let hosts = self.read_text("/etc/hosts")?.unwrap_or_default();
        Ok(hosts.lines().find_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address: IpAddr = words.next()?.parse().ok()?;
            let is_own = words.any(|name| name.eq_ignore_ascii_case(members.local.as_str()));
            (is_own && !address.is_loopback()).then_some(address)
        }))
    }
}
