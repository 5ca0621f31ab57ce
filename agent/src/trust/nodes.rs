//! Where the cluster's agents listen. Each writes down its own addresses for the others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use pvehatch_host::{Host, Scope, Stored, network};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::DEFAULT_PORT;
use pvehatch_proto::v1::Node;
use pvehatch_pve::NodeName;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

/// Where an agent listens unless told otherwise: IPv6 and IPv4, on every interface.
pub const EVERYWHERE: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), DEFAULT_PORT);

/// A router can have dozens, and an invite has to be copied by hand.
const MOST_ADDRESSES: usize = 4;

#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    addresses: Vec<String>,
}

impl Stored for Published {
    const SCOPE: Scope = Scope::Cluster;
    const FOLDER: &str = "nodes/";

    fn remedy(node: &str, _: &str) -> String {
        format!("the agent of {node} writes it anew; run there: systemctl restart pvehatchd")
    }
}

/// Every node of the cluster, this one first.
pub fn list(host: &Host, settings: &Settings) -> Result<Vec<Node>> {
    let members = host.members()?;
    let mut nodes = Vec::new();
    for (name, member) in &members.nodes {
        let addresses = match published(host, name).ok().flatten() {
            Some(published) => published.addresses,
            None if *name == members.local => {
                own_addresses(host, settings, settings.listen.unwrap_or(EVERYWHERE))?
            }
            None => member
                .ip
                .iter()
                .map(|&ip| SocketAddr::new(ip, DEFAULT_PORT).to_string())
                .collect(),
        };
        nodes.push(Node {
            name: name.to_string(),
            addresses,
            online: member.online,
        });
    }
    nodes.sort_by_key(|node| node.name != members.local.as_str());
    Ok(nodes)
}

/// Whether an agent has ever run on that node.
pub fn has_agent(host: &Host, node: &NodeName) -> bool {
    published(host, node).map_or_else(|it| it.reason() == Reason::DamagedFile, |it| it.is_some())
}

/// Each node whose file cannot be read, for which [`list`] guesses an address.
pub fn unreadable(host: &Host) -> Result<Vec<(NodeName, Error)>> {
    let nodes = host.members()?.nodes.into_keys();
    let failure = |node: NodeName| published(host, &node).err().map(|error| (node, error));
    Ok(nodes.filter_map(failure).collect())
}

/// The addresses at which clients can reach an agent that is bound to `bound`.
pub fn own_addresses(host: &Host, settings: &Settings, bound: SocketAddr) -> Result<Vec<String>> {
    if !settings.advertise.is_empty() {
        return settings
            .advertise
            .iter()
            .map(|address| with_port(address, bound.port()))
            .collect();
    }
    if !bound.ip().is_unspecified() {
        return Ok(vec![bound.to_string()]);
    }
    let main = host.main_address()?;
    let mut ips = network::interface_addresses();
    ips.retain(|ip| bound.is_ipv6() || ip.is_ipv4());
    ips.sort_by_key(|&ip| (Some(ip) != main, ip.is_ipv6()));
    ips.truncate(MOST_ADDRESSES);
    if ips.is_empty() {
        ips.push(Ipv4Addr::LOCALHOST.into());
    }
    Ok(ips
        .into_iter()
        .map(|ip| SocketAddr::new(ip, bound.port()).to_string())
        .collect())
}

/// Writes only if they have changed, since every write to /etc/pve goes to every node's disk.
pub fn publish(host: &Host, addresses: Vec<String>) -> Result<()> {
    let (node, addresses) = (host.node()?, Published { addresses });
    match published(host, node) {
        Ok(Some(known)) if known == addresses => return Ok(()),
        Err(error) if error.reason() == Reason::DamagedFile => {
            tracing::warn!("{}, and is written anew", error.message());
        }
        _ => {}
    }
    host.store().save(node, &addresses)
}

/// Checks `HOST` or `HOST:PORT`, and gives the latter.
pub fn with_port(text: &str, port: u16) -> Result<String> {
    if let Ok(address) = text.parse().or_else(|_| {
        text.trim_matches(['[', ']'])
            .parse()
            .map(|ip| SocketAddr::new(ip, port))
    }) {
        return Ok(address.to_string());
    }
    let (name, port) = text
        .rsplit_once(':')
        .map_or((text, Ok(port)), |(name, port)| (name, port.parse()));
    match (rustls::pki_types::DnsName::try_from(name), port) {
        (Ok(_), Ok(port)) => Ok(format!("{name}:{port}")),
        _ => Err(Error::invalid(format!(
            "{text:?} is not an address such as pve1.example.org or 192.0.2.10:8016"
        ))),
    }
}

fn published(host: &Host, node: &NodeName) -> Result<Option<Published>> {
    host.store().load(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_port_only_if_it_has_none() {
        for (text, address) in [
            ("pve1.example.org", "pve1.example.org:8016"),
            ("pve1.example.org:443", "pve1.example.org:443"),
            ("192.0.2.1", "192.0.2.1:8016"),
            ("2001:db8::1", "[2001:db8::1]:8016"),
            ("[2001:db8::1]:1", "[2001:db8::1]:1"),
        ] {
            assert_eq!(with_port(text, 8016).unwrap(), address);
        }
        assert!(with_port("https://pve1:8016", 8016).is_err());
    }
}
