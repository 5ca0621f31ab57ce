//! What a change needs from a grant, and when a grant has it.

use std::net::IpAddr;

use pvehatch_pve::{DevicePath, HostPath, StorageId, Vmid};
use sha2::{Digest, Sha256};

use super::grant::{Entry, Grant, Rule};

/// Longer text is approved by its hash, so that the command in a refusal stays readable.
const LONGEST_QUOTED: usize = 300;

#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    Guest(Vmid),
    /// Cloning this guest, which to have it covers too.
    Template(Vmid),
    /// Putting a guest into this pool. A granted pool covers those nested in it.
    Pool(&'a str),
    Storage(&'a StorageId),
    /// A snippet's file name.
    Snippet(&'a str),
    /// Writing or removing the stored image with this file name.
    Image(&'a str),
    Device(&'a DevicePath),
    /// A device that no wildcard may match, such as a disk.
    ExactDevice(&'a DevicePath),
    /// A path at or beneath a bind root, by name alone.
    Bind(&'a HostPath),
    /// A path that is itself a bind root.
    ExactBind(&'a HostPath),
    /// The first and the last of a range.
    HostUids(u32, u32),
    HostGids(u32, u32),
    Feature(&'a str),
    /// The names of one PCI device, of which one must be granted: `0000:00:02.0`, `8086:46a6`.
    Pci(&'a [&'a str]),
    /// The names of one USB device, of which one must be granted: `1a86:7523`, `1-2.3`.
    Usb(&'a [&'a str]),
    /// A PCI, USB or directory mapping of the datacenter.
    Mapping(&'a str),
    Bridge(&'a str),
    /// A URL's host: a name in lower case, or an address without brackets.
    DownloadHost(&'a str),
    /// An address that is not public: met by a download network, or a download host that is it.
    DownloadAddress(IpAddr),
    /// The SHA-256 of a script, in hex.
    Hookscript(&'a str),
    Args(&'a str),
    /// A whole line, as `key: value`.
    LxcLine(&'a str),
    Power,
    Unlock,
    Privileged,
    Api,
    Exec,
}

impl Need<'_> {
    /// Pools are left out of [`Need::Guest`] here, because their members are not in the grant.
    pub(super) fn is_met_by(self, grant: &Grant) -> bool {
        let (rule, _) = self.remedy();
        let any = |test: &dyn Fn(&Entry) -> bool| grant.entries(rule).any(test);
        let listed = |text: &str| any(&|entry| entry.text() == text);
        match self {
            Self::Image(name) => !grant.is_on(rule) || any(&|entry| entry.matches(name)),
            Self::Guest(vmid) | Self::Template(vmid) => grant.covers(rule, vmid.get(), vmid.get()),
            Self::HostUids(first, last) | Self::HostGids(first, last) => {
                grant.covers(rule, first, last)
            }
            Self::Pool(pool) => any(&|entry| {
                pool.strip_prefix(entry.text())
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }),
            Self::Storage(storage) => listed(storage.as_str()),
            Self::Snippet(name) | Self::Bridge(name) | Self::DownloadHost(name) => {
                any(&|entry| entry.matches(name))
            }
            Self::Device(path) => any(&|entry| entry.matches(path.as_str())),
            Self::ExactDevice(path) => {
                any(&|entry| !entry.is_wildcard() && entry.text() == path.as_str())
            }
            Self::Bind(path) => any(&|entry| path.as_path().starts_with(entry.text())),
            Self::ExactBind(path) => listed(path.as_str()),
            Self::Feature(text) => listed(text) || (text.starts_with("mount=") && listed("mount")),
            Self::Mapping(text) | Self::Hookscript(text) => listed(text),
            Self::Pci(names) | Self::Usb(names) => names.iter().any(|name| listed(name)),
            Self::DownloadAddress(address) => {
                let address = address.to_canonical();
                any(&|entry| entry.contains(address))
                    || grant
                        .values(Rule::DownloadHost)
                        .any(|host| host.parse() == Ok(address))
            }
            // Text that looks like a hash must not pass as the text that the hash stands for.
            Self::Args(text) | Self::LxcLine(text) => {
                listed(&hash_of(text)) || (!text.starts_with("sha256:") && listed(text))
            }
            Self::Power | Self::Unlock | Self::Privileged | Self::Api | Self::Exec => {
                grant.is_on(rule)
            }
        }
    }

    /// The rule that decides, and the narrowest value that would meet the need.
    pub(super) fn remedy(self) -> (Rule, Option<String>) {
        let range = |first, last| match first == last {
            true => format!("{first}"),
            false => format!("{first}-{last}"),
        };
        let approval = |text: &str| match text.len() > LONGEST_QUOTED {
            true => hash_of(text),
            false => text.to_owned(),
        };
        let first = |names: &[&str]| names.first().copied().unwrap_or_default().to_owned();
        let (rule, value) = match self {
            Self::Guest(vmid) => (Rule::Guests, vmid.to_string()),
            Self::Template(vmid) => (Rule::Template, vmid.to_string()),
            Self::Image(name) => (Rule::Image, name.to_owned()),
            Self::Pool(pool) => (Rule::Pool, pool.to_owned()),
            Self::Storage(storage) => (Rule::Storage, storage.to_string()),
            Self::Snippet(name) => (Rule::Snippet, name.to_owned()),
            Self::Device(path) | Self::ExactDevice(path) => (Rule::Device, path.to_string()),
            Self::Bind(path) | Self::ExactBind(path) => (Rule::BindRoot, path.to_string()),
            Self::HostUids(first, last) => (Rule::HostUid, range(first, last)),
            Self::HostGids(first, last) => (Rule::HostGid, range(first, last)),
            Self::Feature(name) => (Rule::Feature, name.to_owned()),
            Self::Pci(names) => (Rule::Pci, first(names)),
            Self::Usb(names) => (Rule::Usb, first(names)),
            Self::Mapping(name) => (Rule::Mapping, name.to_owned()),
            Self::Bridge(name) => (Rule::Bridge, name.to_owned()),
            Self::DownloadHost(host) => (Rule::DownloadHost, host.to_owned()),
            Self::DownloadAddress(address) => {
                (Rule::DownloadNetwork, address.to_canonical().to_string())
            }
            Self::Hookscript(sha256) => (Rule::Hookscript, sha256.to_owned()),
            Self::Args(text) => (Rule::Args, approval(text)),
            Self::LxcLine(text) => (Rule::LxcLine, approval(text)),
            Self::Power => return (Rule::Power, None),
            Self::Unlock => return (Rule::Unlock, None),
            Self::Privileged => return (Rule::Privileged, None),
            Self::Api => return (Rule::Api, None),
            Self::Exec => return (Rule::Exec, None),
        };
        (rule, Some(value))
    }

    /// Whether the entry that meets it lets a client become root on the node. Told by name alone.
    pub(super) fn amounts_to_root(self) -> bool {
        if let Self::Device(path) | Self::ExactDevice(path) = self {
            return crate::device::is_disk_or_memory(path);
        }
        matches!(
            self,
            Self::Hookscript(_) | Self::Args(_) | Self::LxcLine(_) | Self::Privileged
        )
    }

    /// Why a grant that seems to cover it does not.
    pub(super) fn why_exact(self) -> Option<&'static str> {
        if let Self::ExactBind(_) = self {
            return Some(
                "LXC follows links in a raw entry at every start, so the grant must name its source exactly",
            );
        }
        matches!(self, Self::ExactDevice(_))
            .then_some("a wildcard never matches a disk, or any device outside the classes that are known to be harmless")
    }
}

pub(super) fn hash_of(text: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(text)))
}
