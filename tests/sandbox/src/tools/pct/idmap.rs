//! A container's id map, and what Proxmox, `newuidmap` and the kernel make of it.

use std::fmt;

use anyhow::{Context, Result, bail};

use super::raw_values;
use crate::Node;
use crate::tools::config::Config;

#[derive(Clone, Copy)]
pub struct Range {
    /// `u` or `g`.
    pub kind: char,
    pub inside: u64,
    pub host: u64,
    pub count: u64,
}

/// Empty for a privileged container.
pub struct IdMap(pub Vec<Range>);

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {}",
            self.kind, self.inside, self.host, self.count
        )
    }
}

impl IdMap {
    pub fn of(config: &Config) -> Result<Self> {
        let mut lines: Vec<_> = raw_values(config, "lxc.idmap").collect();
        if lines.is_empty() && config.is_on("unprivileged") {
            lines = vec!["u 0 100000 65536", "g 0 100000 65536"];
        }
        Self::parse(lines)
    }

    pub fn parse<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let range = |line: &str| match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [kind @ ("u" | "g"), inside, host, count] => Some(Range {
                kind: kind.parse().ok()?,
                inside: inside.parse::<u32>().ok()?.into(),
                host: host.parse::<u32>().ok()?.into(),
                count: count.parse::<u32>().ok()?.into(),
            }),
            _ => None,
        };
        let parse = |line| range(line).with_context(|| format!("failed to parse idmap: {line}"));
        lines
            .into_iter()
            .map(parse)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn ranges(&self, kind: char) -> Vec<Range> {
        self.0
            .iter()
            .copied()
            .filter(|range| range.kind == kind)
            .collect()
    }

    /// The host's id for the container's root user or group.
    pub fn root(&self, kind: char) -> Option<u64> {
        let first = self
            .ranges(kind)
            .into_iter()
            .find(|range| range.inside == 0);
        first.map(|range| range.host)
    }

    pub fn maps_host_id(&self, kind: char, id: u64) -> bool {
        let mut ranges = self.ranges(kind).into_iter();
        ranges.any(|range| (range.host..range.host + range.count).contains(&id))
    }

    pub fn check_overlap(&self, kind: char) -> Result<()> {
        for side in ["container", "host"] {
            let start = |range: &Range| {
                if side == "host" {
                    range.host
                } else {
                    range.inside
                }
            };
            let mut ranges = self.ranges(kind);
            ranges.sort_by_key(start);
            for (earlier, later) in ranges.iter().zip(ranges.iter().skip(1)) {
                let id = start(later);
                if start(earlier) + earlier.count > id {
                    bail!(
                        "invalid map entry '{later}': {side} {kind}id {id} is also mapped by entry '{earlier}'"
                    );
                }
            }
        }
        Ok(())
    }

    /// Why `newuidmap` or `newgidmap` would fail, in its words.
    pub fn refusal(&self, node: &Node, kind: char) -> Option<String> {
        let ranges = self.ranges(kind);
        if let Some(range) = ranges.iter().find(|range| !is_delegated(node, range)) {
            let Range {
                inside,
                host,
                count,
                ..
            } = range;
            let (inside_end, host_end) = (inside + count, host + count);
            return Some(format!(
                "{kind}id range [{inside}-{inside_end}) -> [{host}-{host_end}) not allowed"
            ));
        }
        // The kernel takes no more lines than this.
        let invalid = ranges.len() > 340 || self.check_overlap(kind).is_err();
        invalid.then(|| format!("write to {kind}id_map failed: Invalid argument"))
    }
}

/// Root may map its own id, and what `/etc/subuid` or `/etc/subgid` gives it.
fn is_delegated(node: &Node, range: &Range) -> bool {
    let granted = node
        .read(format!("/etc/sub{}id", range.kind))
        .unwrap_or_default();
    let parse = |line: &str| {
        let (start, length) = line
            .strip_prefix("root:")
            .or(line.strip_prefix("0:"))?
            .split_once(':')?;
        let start: u64 = start.parse().ok()?;
        Some(start..start + length.parse::<u64>().ok()?)
    };
    let granted: Vec<_> = granted.lines().filter_map(parse).collect();
    let mut next = range.host;
    while let Some(covering) = granted.iter().find(|granted| granted.contains(&next)) {
        next = covering.end;
    }
    (range.host, range.count) == (0, 1) || (range.count > 0 && next >= range.host + range.count)
}
