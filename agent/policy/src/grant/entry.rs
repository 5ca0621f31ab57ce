//! One value of a grant's rule, checked and in its one spelling.

use std::net::IpAddr;
use std::sync::{LazyLock, OnceLock};

use globset::{Glob, GlobBuilder, GlobMatcher};
use ipnet::IpNet;
use pvehatch_pve::{DevicePath, HostPath, StorageId, Vmid, keys};
use regex::Regex;

use super::Rule;

/// Whoever can write beneath one of these can become root on the node.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/root",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib/lxc",
    "/var/lib/pve-cluster",
    "/var/lib/pvehatch",
    "/var/lock",
    "/var/run",
    "/var/spool/cron",
];

#[derive(Debug, Clone)]
pub struct Entry {
    text: String,
    kind: Kind,
}

#[derive(Debug, Clone)]
enum Kind {
    Exact,
    /// Compiled on first use, because the grant is read for every call.
    Wildcard(Box<Glob>, OnceLock<GlobMatcher>),
    Range(u32, u32),
    Network(IpNet),
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Entry {}

impl Entry {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_wildcard(&self) -> bool {
        matches!(self.kind, Kind::Wildcard(..))
    }

    /// `*` and `?` never match a slash.
    pub fn matches(&self, name: &str) -> bool {
        match &self.kind {
            Kind::Wildcard(glob, matcher) => matcher
                .get_or_init(|| glob.compile_matcher())
                .is_match(name),
            Kind::Exact | Kind::Range(..) | Kind::Network(_) => self.text == name,
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        matches!(self.kind, Kind::Network(network) if network.contains(&address))
    }

    pub(super) fn range(&self) -> Option<(u32, u32)> {
        match self.kind {
            Kind::Range(first, last) => Some((first, last)),
            Kind::Exact | Kind::Wildcard(..) | Kind::Network(_) => None,
        }
    }

    pub(super) fn of_range(first: u32, last: u32) -> Self {
        let text = if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        };
        Self {
            text,
            kind: Kind::Range(first, last),
        }
    }

    /// What is left of this entry once `other` is taken away.
    pub(super) fn without(&self, other: &Self) -> Vec<Self> {
        match (self.range(), other.range()) {
            (Some((first, last)), Some((from, to))) if from <= last && first <= to => {
                let below = (first < from).then(|| Self::of_range(first, from - 1));
                let above = (to < last).then(|| Self::of_range(to + 1, last));
                below.into_iter().chain(above).collect()
            }
            _ if self == other => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    pub(super) fn parse_list(rule: Rule, text: &str) -> Result<Vec<Self>, String> {
        let may_hold_commas = matches!(
            rule,
            Rule::Args | Rule::LxcLine | Rule::Device | Rule::BindRoot
        );
        let items = match may_hold_commas {
            true => vec![text],
            false => text.split(',').collect(),
        };
        items
            .into_iter()
            .map(|item| Self::parse(rule, item.trim()))
            .collect()
    }

    fn parse(rule: Rule, text: &str) -> Result<Self, String> {
        let not = |what: &str| format!("{text:?} is not {what}");
        let made_of = |others: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let lower = text.to_ascii_lowercase();
        let exact = match rule {
            Rule::Guests | Rule::Template | Rule::HostUid | Rule::HostGid => {
                return id_range(rule, text);
            }
            Rule::Device => {
                return pattern(
                    text.parse::<DevicePath>()
                        .map_err(|e| e.to_string())?
                        .as_str(),
                );
            }
            Rule::Snippet | Rule::Image | Rule::Bridge if made_of("-_.+@*?[]") => {
                return pattern(text);
            }
            Rule::Snippet | Rule::Image | Rule::Bridge => {
                return Err(not("a name, or a pattern such as 'tf-*'"));
            }
            Rule::DownloadHost => match text.trim_matches(['[', ']']).parse::<IpAddr>() {
                Ok(address) => address.to_canonical().to_string(),
                Err(_) if made_of("-_.*") => return pattern(lower.trim_end_matches('.')),
                Err(_) => {
                    return Err(not(
                        "a host name: leave out the scheme, the port and the path",
                    ));
                }
            },
            Rule::DownloadNetwork => {
                let network = text
                    .parse()
                    .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
                let network = network
                    .map_err(|_| not("an address or a network such as 192.0.2.0/24"))?
                    .trunc();
                return Ok(Self {
                    text: network.to_string(),
                    kind: Kind::Network(network),
                });
            }
            Rule::Storage => text
                .parse::<StorageId>()
                .map_err(|e| e.to_string())?
                .to_string(),
            Rule::BindRoot => bind_root(text)?,
            Rule::Pool | Rule::Mapping if made_of("-_./") => text.to_owned(),
            Rule::Pool | Rule::Mapping => return Err(not("a name")),
            Rule::Feature
                if keys::features().contains(&text)
                    || (text.starts_with("mount=") && made_of("=_")) =>
            {
                lower
            }
            Rule::Feature => {
                return Err(not(&format!(
                    "one of {}, or mount=FSTYPE",
                    keys::features().join(", ")
                )));
            }
            Rule::Pci => pci_id(&lower)
                .ok_or_else(|| not("a PCI address (0000:00:02.0) or id (8086:46a6)"))?,
            Rule::Usb if is_usb_id(&lower) => lower.replace("0x", ""),
            Rule::Usb => return Err(not("a USB id (1a86:7523) or port (1-2.3)")),
            Rule::Hookscript => sha256(&lower)
                .ok_or_else(|| not("a SHA-256: run sha256sum on the script"))?
                .to_owned(),
            Rule::Args | Rule::LxcLine => approved_text(rule, text)?,
            Rule::Power
            | Rule::Unlock
            | Rule::Privileged
            | Rule::Api
            | Rule::Exec
            | Rule::ReadOnly => {
                return Err(not("true or false"));
            }
        };
        Ok(Self {
            text: exact,
            kind: Kind::Exact,
        })
    }
}

fn pattern(text: &str) -> Result<Entry, String> {
    let mut kind = Kind::Exact;
    if text.contains(['*', '?', '[']) {
        let glob = GlobBuilder::new(text).literal_separator(true).build();
        kind = Kind::Wildcard(
            Box::new(glob.map_err(|error| error.to_string())?),
            OnceLock::new(),
        );
    }
    Ok(Entry {
        text: text.to_owned(),
        kind,
    })
}

fn id_range(rule: Rule, text: &str) -> Result<Entry, String> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let (Ok(first), Ok(last)) = (first.trim().parse::<u32>(), last.trim().parse::<u32>()) else {
        return Err(format!("{text:?} is not an id, or a range such as 100-199"));
    };
    if first > last {
        return Err(format!("the range {text:?} ends before it starts"));
    }
    if matches!(rule, Rule::Guests | Rule::Template) {
        Vmid::try_from(first)
            .and(Vmid::try_from(last))
            .map_err(|error| error.to_string())?;
    } else if first == 0 {
        return Err(
            "id 0 cannot be granted: a guest that is mapped to it would be root on the node".into(),
        );
    }
    Ok(Entry::of_range(first, last))
}

fn bind_root(text: &str) -> Result<String, String> {
    let root = text
        .parse::<HostPath>()
        .map_err(|error| error.to_string())?;
    if text.contains(['*', '?']) {
        return Err(format!(
            "{text:?} has a wildcard; a bind root covers all that lies beneath it"
        ));
    }
    let overlaps = |folder: &&&str| {
        root.as_path().starts_with(folder)
            || std::path::Path::new(folder).starts_with(root.as_path())
    };
    match SYSTEM_FOLDERS.iter().find(overlaps) {
        Some(folder) => Err(format!(
            "{root} cannot be a bind root, because {folder} is the node's own; to share one such path, approve its lxc.mount.entry with --lxc-line"
        )),
        None => Ok(root.to_string()),
    }
}

/// Adds the domain that Proxmox lets people leave out.
fn pci_id(text: &str) -> Option<String> {
    static ADDRESS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?$").ok()
    });
    if is_vendor_and_product(text) {
        return Some(text.to_owned());
    }
    let domain = if ADDRESS.as_ref()?.captures(text)?.get(1).is_some() {
        ""
    } else {
        "0000:"
    };
    Some(format!("{domain}{text}"))
}

fn is_usb_id(text: &str) -> bool {
    let number = |part: &str| part.parse::<u8>().is_ok();
    is_vendor_and_product(&text.replace("0x", ""))
        || text
            .split_once('-')
            .is_some_and(|(bus, ports)| number(bus) && ports.split('.').all(number))
}

fn is_vendor_and_product(text: &str) -> bool {
    text.split_once(':')
        .is_some_and(|(vendor, product)| is_hex(vendor, 4) && is_hex(product, 4))
}

fn sha256(text: &str) -> Option<&str> {
    Some(text.strip_prefix("sha256:").unwrap_or(text)).filter(|hash| is_hex(hash, 64))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn approved_text(rule: Rule, text: &str) -> Result<String, String> {
    if let Some(hash) = sha256(&text.to_ascii_lowercase()) {
        return Ok(format!("sha256:{hash}"));
    }
    if text.is_empty() || text.contains(char::is_control) {
        return Err("approved text must be one line that is not empty".into());
    }
    if rule == Rule::Args {
        return Ok(text.to_owned());
    }
    match text.split_once([':', '=']) {
        Some((key, value)) if key.starts_with("lxc.") => {
            Ok(format!("{}: {}", key.trim(), value.trim())
                .trim_end()
                .to_owned())
        }
        _ => Err(format!(
            "{text:?} is not a line such as 'lxc.cap.drop: sys_time'"
        )),
    }
}
