//! The raw lines that pass a device or a folder through: mount entries and cgroup rules.

use std::fmt;

use crate::config::RawLine;
use crate::props::Props;
use crate::{DevicePath, HostPath};

const ENTRY: &str = "lxc.mount.entry";
const ALLOW: &str = "lxc.cgroup2.devices.allow";
const DENY: &str = "lxc.cgroup2.devices.deny";
const LEGACY_ALLOW: &str = "lxc.cgroup.devices.allow";

/// What the kernel knows a device by. Displays as `c 10:200`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNumber {
    pub block: bool,
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.block { 'b' } else { 'c' };
        write!(f, "{kind} {}:{}", self.major, self.minor)
    }
}

/// A cgroup rule for one major number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allow {
    pub block: bool,
    pub major: u32,
    /// `None` for `*`.
    pub minor: Option<u32>,
    pub writable: bool,
    /// Written for cgroup v1, which Proxmox no longer uses.
    pub legacy: bool,
}

impl Allow {
    pub fn of(number: DeviceNumber, writable: bool) -> Self {
        Self {
            block: number.block,
            major: number.major,
            minor: Some(number.minor),
            writable,
            legacy: false,
        }
    }

    /// `None` for another line, and for a rule as broad as `a` or `c *:*`.
    pub fn parse(line: &RawLine) -> Option<Self> {
        if ![ALLOW, LEGACY_ALLOW].contains(&line.key()) {
            return None;
        }
        let mut words = line.value().split_ascii_whitespace();
        let kind = words.next().filter(|kind| matches!(*kind, "b" | "c"))?;
        let (major, minor) = words.next()?.split_once(':')?;
        let access = words.next().filter(|access| access.contains('r'))?;
        Some(Self {
            block: kind == "b",
            major: major.parse().ok()?,
            minor: match minor {
                "*" => None,
                minor => Some(minor.parse().ok()?),
            },
            writable: access.contains('w'),
            legacy: line.key() == LEGACY_ALLOW,
        })
    }

    pub fn covers(self, number: DeviceNumber) -> bool {
        (self.block, self.major) == (number.block, number.major)
            && self.minor.is_none_or(|minor| minor == number.minor)
    }

    /// The rule for a node that is passed with its folder.
    pub fn for_folder(number: DeviceNumber) -> Self {
        let allow = Self::of(number, true);
        Self {
            minor: allow.minor.filter(|_| !allow.is_renumbered()),
            ..allow
        }
    }

    /// ALSA, USB and DRM: in their folders numbers come and go, and each major serves nothing else.
    pub fn is_renumbered(self) -> bool {
        !self.block && matches!(self.major, 116 | 189 | 226)
    }

    /// Whether the kernel hands this major out as drivers load, so that it can differ at each boot.
    pub fn is_dynamic(self) -> bool {
        matches!(self.major, 234..=254 | 384..=511)
    }

    pub fn line(self) -> RawLine {
        let key = if self.legacy { LEGACY_ALLOW } else { ALLOW };
        let kind = if self.block { 'b' } else { 'c' };
        let minor = self.minor.map_or("*".to_owned(), |minor| minor.to_string());
        let access = if self.writable { "rwm" } else { "r" };
        RawLine::trusted(key, format!("{kind} {}:{minor} {access}", self.major))
    }
}

/// Whether the cgroup v2 rules let a container read a device. The last rule that matches decides,
/// and `otherwise` where none does.
pub fn is_allowed(lines: &[RawLine], number: DeviceNumber, otherwise: bool) -> bool {
    let verdict = |line: &RawLine| {
        let allows = [(ALLOW, true), (DENY, false)]
            .iter()
            .find(|it| it.0 == line.key())?
            .1;
        let fits = |text: &str, own: u32| text == "*" || text.parse() == Ok(own);
        match *Vec::from_iter(line.value().split_ascii_whitespace()) {
            // An empty value drops all rules.
            [] => Some(true),
            ["a", ..] => Some(allows),
            [kind, numbers, access] => {
                let (major, minor) = numbers.split_once(':')?;
                let is_it = (kind == "b") == number.block
                    && fits(major, number.major)
                    && fits(minor, number.minor);
                (is_it && access.contains('r')).then_some(allows)
            }
            _ => None,
        }
    };
    lines.iter().rev().find_map(verdict).unwrap_or(otherwise)
}

/// A mount entry that binds a path of the host into the container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bind {
    pub source: HostPath,
    pub target: HostPath,
    pub options: Vec<String>,
}

impl Bind {
    pub fn parse(line: &RawLine) -> Option<Self> {
        let words: Vec<&str> = line.value().split_ascii_whitespace().collect();
        let (ENTRY, [source, target, _, options, ..]) = (line.key(), &*words) else {
            return None;
        };
        // LXC ignores an absolute target that does not lie in the container's root.
        if target.starts_with('/') {
            return None;
        }
        let path = |text: &str| text.replace("\\040", " ").parse().ok();
        let bind = Self {
            source: path(source)?,
            target: path(&format!("/{target}"))?,
            options: options.split(',').map(str::to_owned).collect(),
        };
        (bind.has("bind") || bind.has("rbind")).then_some(bind)
    }

    /// The entry that mounts what a slot with this source does.
    pub fn of_slot(source: &HostPath, value: &str) -> Self {
        let props = Props::parse(value, "volume");
        let target = format!("/{}", props.get("mp").unwrap_or_default()).parse();
        Self::new(
            source,
            &target.unwrap_or_else(|_| source.clone()),
            props.flag("ro") == Some(true),
        )
    }

    pub fn new(source: &HostPath, target: &HostPath, read_only: bool) -> Self {
        let options = ["bind", "create=dir"]
            .into_iter()
            .chain(read_only.then_some("ro"));
        Self {
            source: source.clone(),
            target: target.clone(),
            options: options.map(Into::into).collect(),
        }
    }

    /// Of `ro` and `rw`, the last counts.
    pub fn is_read_only(&self) -> bool {
        self.options
            .iter()
            .rfind(|it| *it == "ro" || *it == "rw")
            .is_some_and(|it| it == "ro")
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|present| present == option)
    }

    pub fn line(&self) -> RawLine {
        let escape = |path: &HostPath| path.as_str().replace(' ', "\\040");
        let (source, target) = (escape(&self.source), escape(&self.target));
        let (target, options) = (target.trim_start_matches('/'), self.options.join(","));
        RawLine::trusted(ENTRY, format!("{source} {target} none {options}"))
    }
}

/// A mount entry that shows a device, or a folder of devices, at its own path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawDevice {
    pub path: DevicePath,
    pub line: RawLine,
}

impl RawDevice {
    pub fn new(path: &DevicePath, folder: bool, optional: bool) -> Self {
        let optional = if optional { "optional," } else { "" };
        let options = format!(
            "bind,{optional}create={}",
            if folder { "dir" } else { "file" }
        );
        let target = path.as_str().trim_start_matches('/');
        Self {
            path: path.clone(),
            line: RawLine::trusted(ENTRY, format!("{path} {target} none {options}")),
        }
    }

    /// Whether its entry has an option, such as `optional`.
    pub fn has(&self, option: &str) -> bool {
        Bind::parse(&self.line).is_some_and(|it| it.has(option))
    }

    pub fn all(lines: &[RawLine]) -> Vec<Self> {
        let parse = |line: &RawLine| {
            let bind = Bind::parse(line).filter(|bind| bind.source == bind.target)?;
            Some(Self {
                path: bind.source.as_str().parse().ok()?,
                line: line.clone(),
            })
        };
        lines.iter().filter_map(parse).collect()
    }
}

/// A mount entry whose source is not a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawMount {
    pub source: HostPath,
    pub target: HostPath,
    pub read_only: bool,
    /// It has no option but those that a manifest can express.
    pub plain: bool,
    pub line: RawLine,
}

impl RawMount {
    pub fn all(lines: &[RawLine]) -> Vec<Self> {
        const PLAIN: [&str; 5] = ["bind", "create=dir", "defaults", "ro", "rw"];
        let parse = |line: &RawLine| {
            let bind =
                Bind::parse(line).filter(|bind| !bind.source.as_path().starts_with("/dev"))?;
            Some(Self {
                read_only: bind.is_read_only(),
                plain: (bind.options.iter()).all(|option| PLAIN.contains(&option.as_str())),
                source: bind.source,
                target: bind.target,
                line: line.clone(),
            })
        };
        lines.iter().filter_map(parse).collect()
    }
}
