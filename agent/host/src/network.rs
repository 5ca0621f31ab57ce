//! The node's own network addresses.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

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
