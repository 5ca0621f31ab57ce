//! From a config's lines to its sections.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::raw::{self, RUNTIME_ENVIRONMENT};
use super::{GuestConfig, RawLine, Rejected, Section, values};
use crate::GuestKind;

#[derive(PartialEq)]
enum Heading {
    Main,
    Pending,
    Snapshot(String),
    Special(String),
    /// Under a heading that Proxmox does not know, it skips a VM's lines.
    Unknown,
}

struct Parser {
    config: GuestConfig,
    under: Heading,
    section: Section,
    description: Option<String>,
}

pub(super) fn parse(kind: GuestKind, bytes: &[u8]) -> GuestConfig {
    let mut parser = Parser {
        config: GuestConfig {
            kind,
            bytes: bytes.to_vec(),
            main: Section::default(),
            pending: Section::default(),
            snapshots: BTreeMap::new(),
            special: BTreeMap::new(),
            rejected: Vec::new(),
            raw_spans: Vec::new(),
            main_end: 0,
        },
        under: Heading::Main,
        section: Section::default(),
        description: None,
    };
    let mut start = 0;
    for (index, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let span = start..start + line.len();
        start = span.end;
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        if !parser.line(line, span) {
            parser.config.rejected.push(Rejected {
                number: index + 1,
                text: String::from_utf8_lossy(line).into_owned(),
            });
        }
    }
    parser.enter(Heading::Unknown);
    parser.config
}

impl Parser {
    /// Returns whether Proxmox keeps the line.
    fn line(&mut self, bytes: &[u8], span: Range<usize>) -> bool {
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
        let line = text.trim_end_matches(is_space);
        if line.is_empty() {
            return true;
        }
        if let Some(under) = heading(self.config.kind, line) {
            self.enter(under);
            return self.under != Heading::Unknown;
        }
        match self.under {
            Heading::Unknown => return false,
            Heading::Main => self.config.main_end = span.end,
            _ => {}
        }
        if let Some(comment) = bytes.strip_prefix(b"#") {
            self.describe(comment).push('\n');
            return true;
        }
        if self.config.kind == GuestKind::Container
            && let Some((key, value)) = raw::split(line)
        {
            return self.raw_line(key, value, span);
        }
        self.setting(&text)
    }

    fn raw_line(&mut self, key: &str, value: &str, span: Range<usize>) -> bool {
        if key == RUNTIME_ENVIRONMENT {
            let env = match self.section.get("env") {
                Some(earlier) => format!("{earlier}\0{value}"),
                None => value.to_owned(),
            };
            self.section.set("env", &env);
            return true;
        }
        let kept = raw::is_kept(key);
        if kept {
            self.section.raw.push(RawLine::trusted(key, value));
            if self.under == Heading::Main {
                self.config.raw_spans.push(span);
            }
        }
        kept
    }

    fn setting(&mut self, line: &str) -> bool {
        let kind = self.config.kind;
        let Some((key, value)) = line.split_once(':') else {
            return false;
        };
        let value = match trim(value) {
            "" if value.is_empty() || matches!(key, "args" | "delete" | "description") => {
                return false;
            }
            // Proxmox's pattern needs one character, and takes the last blank if there is no other.
            "" => &value[value.len() - 1..],
            value => value,
        };
        if key == "description" {
            self.describe(value.as_bytes());
            return true;
        }
        if let Some(state) = snapshot_state(trim(line)) {
            self.section.set("snapstate", state);
            return true;
        }
        let value = match (&self.under, kind) {
            (under, _) if key == "delete" => (*under == Heading::Pending).then_some(value),
            _ if !is_key(kind, key) => None,
            (Heading::Special(name), _) => {
                (name == "cloudinit" || key == "fleecing-images").then_some(value)
            }
            (_, GuestKind::Container) => Some(values::of_container(key, value)),
            (_, GuestKind::Vm) => values::of_vm(key, value),
        };
        let key = match (kind, key) {
            (GuestKind::Vm, "cdrom") => "ide2",
            _ => key,
        };
        value.map(|value| self.section.set(key, value)).is_some()
    }

    fn describe(&mut self, encoded: &[u8]) -> &mut String {
        let description = self.description.get_or_insert_default();
        description.push_str(&percent_decode(encoded).decode_utf8_lossy());
        description
    }

    /// Files the section that has just ended. A repeated heading replaces the earlier section.
    fn enter(&mut self, next: Heading) {
        let mut section = mem::take(&mut self.section);
        if let Some(text) = self.description.take() {
            let text = match self.config.kind {
                GuestKind::Container => &text,
                GuestKind::Vm => text.trim_end(),
            };
            section.set("description", text);
        }
        match mem::replace(&mut self.under, next) {
            Heading::Main => {
                section.remove("snapstate");
                self.config.main = section;
            }
            Heading::Pending => self.config.pending = section,
            Heading::Snapshot(name) => drop(self.config.snapshots.insert(name, section)),
            Heading::Special(name) => drop(self.config.special.insert(name, section)),
            Heading::Unknown => {}
        }
    }
}

fn heading(kind: GuestKind, line: &str) -> Option<Heading> {
    let name = line.strip_prefix('[')?.strip_suffix(']')?;
    let lower = name.to_ascii_lowercase();
    let is_snapshot = name.len() > 1
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    match (kind, lower.as_str()) {
        (GuestKind::Container, "pve:pending") | (GuestKind::Vm, "pending") => {
            Some(Heading::Pending)
        }
        (GuestKind::Vm, "special:cloudinit" | "special:fleecing") => {
            Some(Heading::Special(name.split_once(':')?.1.to_owned()))
        }
        _ if is_snapshot => Some(Heading::Snapshot(name.to_owned())),
        (GuestKind::Vm, _) if !name.contains(']') => Some(Heading::Unknown),
        _ => None,
    }
}

/// Proxmox looks for this at the end of any line, whatever comes before it.
fn snapshot_state(line: &str) -> Option<&'static str> {
    ["prepare", "delete"].into_iter().find(|state| {
        line.strip_suffix(state)
            .is_some_and(|before| trim(before).ends_with("snapstate:"))
    })
}

fn is_key(kind: GuestKind, key: &str) -> bool {
    let name = key.trim_end_matches(|c: char| c.is_ascii_digit());
    let allowed = |byte: u8| {
        byte.is_ascii_lowercase() || byte == b'_' || (byte == b'-' && kind == GuestKind::Vm)
    };
    name.starts_with(|c: char| c.is_ascii_lowercase()) && name.bytes().all(allowed)
}

/// Perl's `\s` on bytes.
fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}
