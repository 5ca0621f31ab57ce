//! What the node may be made to download.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use pvehatch_model::error::Result;

use super::{Caller, Need};

/// What a request is about to contact.
pub enum Destination<'a> {
    /// Asked before the name is even looked up.
    Host(&'a str),
    Address {
        host: &'a str,
        address: IpAddr,
        /// The networks of the node's interfaces, and the addresses of the other nodes.
        own_networks: &'a [IpNet],
    },
}

/// Every request of a download goes through this, redirects included.
pub fn admit(caller: &Caller, destination: &Destination<'_>) -> Result<()> {
    match *destination {
        Destination::Host(host) => caller.require(
            Need::DownloadHost(host),
            format_args!("download from {host}"),
        ),
        Destination::Address {
            address,
            own_networks,
            ..
        } if is_outside(address, own_networks) => Ok(()),
        Destination::Address { host, address, .. } => caller.require(
            Need::DownloadAddress(address),
            format_args!("download from {host} at {address}, a private or local address"),
        ),
    }
}

/// Whether an address is on the public Internet, and on none of the node's own networks.
fn is_outside(address: IpAddr, own_networks: &[IpNet]) -> bool {
    let address = address.to_canonical();
    if own_networks
        .iter()
        .any(|network| network.contains(&address))
    {
        return false;
    }
    match address {
        IpAddr::V4(v4) => !matches!(
            v4.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0 | 2, _]
                | [192, 88, 99, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
        ),
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 leads on to the IPv4 address in the last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_outside(
                Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
                own_networks,
            ),
            // Teredo and 6to4 tunnel to any IPv4 address, and the others are for documentation.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only judges the text: nothing here is dialled.
    fn admits(grant: &str, address: &str, own_network: &str) -> bool {
        let destination = Destination::Address {
            host: "mirror.example.org",
            address: address.parse().unwrap(),
            own_networks: &Vec::from_iter(own_network.parse()),
        };
        admit(&Caller::granted(grant), &destination).is_ok()
    }

    const ANY_HOST: &str = "download_hosts = ['*']";

    #[test]
    fn private_local_and_special_addresses_are_refused_in_every_spelling() {
        let addresses = "0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 127.255.0.1 169.254.0.1 172.16.0.1 \
            172.31.255.255 192.0.0.1 192.0.2.1 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 \
            2002:a00:1::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1";
        for address in addresses.split(' ') {
            assert!(!admits(ANY_HOST, address, ""), "{address}");
        }
    }

    #[test]
    fn a_public_address_passes_unless_the_node_is_on_its_network() {
        for (address, network) in [
            ("172.32.0.9", "172.32.0.1/24"),
            ("::ffff:100.128.0.9", "100.128.0.1/24"),
            ("64:ff9b::172.15.0.9", "172.15.0.9/32"),
            ("2a00::9", "2a00::1/64"),
        ] {
            assert!(admits(ANY_HOST, address, "192.0.2.1/24"), "{address}");
            assert!(!admits(ANY_HOST, address, network), "{address}");
        }
    }

    #[test]
    fn a_grant_opens_only_the_address_or_network_that_it_names() {
        for grant in [
            "download_hosts = ['192.0.2.7']",
            "download_networks = ['192.0.2.0/29']",
        ] {
            assert!(admits(grant, "192.0.2.7", ""));
            assert!(!admits(grant, "192.0.2.8", ""));
        }
    }
}
