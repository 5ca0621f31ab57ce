//! YAML as cloud-init's PyYAML loads it, which is version 1.1 and not a manifest's 1.2.
//!
//! libyaml has the same grammar but for tabs, `:` and `?`. The rest is what PyYAML's safe loader refuses.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libyaml_safer::{EventData, MappingStyle, Parser, ScalarStyle, SequenceStyle};

/// Python runs out of stack at about this depth.
const DEEPEST: usize = 300;
/// Stands in for a tab, which PyYAML takes only in quotes, block text and comments.
const TAB: char = '\u{f8fe}';
/// Parts a colon from the `,`, `]` or `}` after it, which only libyaml refuses within brackets.
const GAP: char = '\u{f8fd}';
const STANDARD: &str = "tag:yaml.org,2002:";

/// Its children are places in the document's list, so an alias costs nothing.
pub(super) enum Node {
    Null,
    Text(String),
    Binary,
    /// `<<` or `=`, which only a key can be.
    Special(char),
    List(Vec<usize>),
    /// Keys and values in turn.
    Map(Vec<usize>),
}

#[derive(Default)]
pub(super) struct Document {
    nodes: Vec<Node>,
    anchors: HashMap<String, usize>,
    /// The lists and mappings that have not ended, each with whether it is in brackets.
    open: Vec<(usize, bool)>,
}

impl Document {
    pub fn load(text: &str) -> Result<Self, String> {
        // A backslash before a tab is an escape. The parser panics on some ends without a line end.
        let marked = text
            .replace("\\\t", "\\t\t")
            .replace('\t', &TAB.to_string())
            + "\n";
        let marked = [",", "]", "}"].iter().fold(marked, |text, end| {
            text.replace(&format!(":{end}"), &format!(":{GAP}{end}"))
        });
        let mut parser = Parser::new();
        parser.set_input(marked.as_bytes());
        let mut document = Self::default();
        // The parser panics at a tag that a comma follows, as in `[test, !, -f]`.
        let mut next = || {
            catch_unwind(AssertUnwindSafe(|| parser.next()))
                .map_err(|_| "it is not valid YAML (a value that starts with ! needs quotes)")
        };
        while let Some(event) = next()? {
            let event = event.map_err(|error| match error.problem_mark() {
                Some(mark) => at_line(&marked, mark.line, error.problem()),
                None => format!("it is not valid YAML ({})", error.problem()),
            })?;
            let line = event.start_mark.line;
            document
                .take(event.data)
                .map_err(|problem| at_line(&marked, line, problem))?;
        }
        Ok(document)
    }

    pub fn root(&self) -> &Node {
        self.node(0)
    }

    pub fn node(&self, index: usize) -> &Node {
        self.nodes.get(index).unwrap_or(&Node::Null)
    }

    /// A mapping's value for a key. The last one counts.
    pub fn get(&self, map: usize, key: &str) -> Option<&Node> {
        let Node::Map(items) = self.node(map) else {
            return None;
        };
        // No entry of an archive has more, and an alias must not buy a long search many times.
        let mut pairs = items.as_chunks::<2>().0.iter().rev().take(64);
        let [_, value] =
            pairs.find(|[own, _]| matches!(self.node(*own), Node::Text(it) if it == key))?;
        Some(self.node(*value))
    }

    fn take(&mut self, event: EventData) -> Result<(), &'static str> {
        let (node, anchor, is_flow) = match event {
            EventData::DocumentStart { .. } if !self.nodes.is_empty() => {
                return Err("it holds more than one YAML document");
            }
            EventData::Alias { anchor } => {
                let known = self.anchors.get(&anchor);
                return self.attach(
                    *known.ok_or("a value that starts with * needs quotes, or an anchor")?,
                );
            }
            EventData::Scalar {
                anchor,
                tag,
                value,
                style,
                ..
            } => {
                let is_plain = style == ScalarStyle::Plain;
                if is_plain && value.contains(TAB) {
                    return Err("a tab is allowed only in quotes, block text and comments");
                }
                if is_plain && value.contains('?') && self.open.last().is_some_and(|it| it.1) {
                    return Err("within brackets, a value with a ? needs quotes");
                }
                (
                    scalar(
                        value.replace(TAB, "\t").replace(GAP, ""),
                        tag.as_deref(),
                        is_plain,
                    )?,
                    anchor,
                    None,
                )
            }
            EventData::SequenceStart {
                anchor, tag, style, ..
            } => {
                known_tag(tag.as_deref(), &["seq", "omap", "pairs"])?;
                (
                    Node::List(Vec::new()),
                    anchor,
                    Some(style == SequenceStyle::Flow),
                )
            }
            EventData::MappingStart {
                anchor, tag, style, ..
            } => {
                known_tag(tag.as_deref(), &["map", "set"])?;
                (
                    Node::Map(Vec::new()),
                    anchor,
                    Some(style == MappingStyle::Flow),
                )
            }
            EventData::SequenceEnd | EventData::MappingEnd => {
                self.open.pop();
                return Ok(());
            }
            _ => return Ok(()),
        };
        let index = self.nodes.len();
        self.nodes.push(node);
        if anchor.is_some_and(|anchor| self.anchors.insert(anchor, index).is_some()) {
            return Err("an anchor's name is used twice");
        }
        self.attach(index)?;
        self.open.extend(is_flow.map(|is_flow| (index, is_flow)));
        match self.open.len() > DEEPEST {
            true => Err("it is nested more than 300 deep"),
            false => Ok(()),
        }
    }

    fn attach(&mut self, child: usize) -> Result<(), &'static str> {
        let Some(&(parent, _)) = self.open.last() else {
            return Ok(());
        };
        let (is_key, is_merged) = match self.node(parent) {
            Node::Map(items) if items.len() % 2 == 0 => (true, false),
            Node::Map(items) => (
                false,
                items
                    .last()
                    .is_some_and(|key| matches!(self.node(*key), Node::Special('<'))),
            ),
            _ => (false, false),
        };
        match self.node(child) {
            Node::List(_) | Node::Map(_) if is_key => {
                return Err(
                    "a key is a list or a mapping; a value that starts with {{ needs quotes",
                );
            }
            Node::List(_) | Node::Map(_) => {}
            Node::Special(_) if !is_key => return Err("a value of = or << needs quotes"),
            _ if is_merged => return Err("<< takes only mappings"),
            _ => {}
        }
        if let Some(Node::List(items) | Node::Map(items)) = self.nodes.get_mut(parent) {
            items.push(child);
        }
        Ok(())
    }
}

fn at_line(marked: &str, index: u64, problem: &str) -> String {
    let has_tab = marked
        .lines()
        .nth(index as usize)
        .is_some_and(|it| it.contains(TAB));
    let remark = if has_tab && !problem.contains("a tab") {
        "; it has a tab"
    } else {
        ""
    };
    format!("line {} is not valid YAML ({problem}{remark})", index + 1)
}

/// The standard type that a tag names, if there is a tag.
fn known_tag<'a>(tag: Option<&'a str>, allowed: &[&str]) -> Result<Option<&'a str>, &'static str> {
    let Some(tag) = tag.filter(|it| *it != "!") else {
        return Ok(None);
    };
    let name = tag.strip_prefix(STANDARD).filter(|it| allowed.contains(it));
    name.map(Some)
        .ok_or("a value that starts with ! needs quotes, or a standard tag")
}

fn scalar(value: String, tag: Option<&str>, is_plain: bool) -> Result<Node, &'static str> {
    let types = [
        "binary",
        "bool",
        "float",
        "int",
        "null",
        "python/unicode",
        "str",
        "timestamp",
    ];
    Ok(match (known_tag(tag, &types)?, value.as_str()) {
        (Some("binary"), _) => Node::Binary,
        (Some("null"), _) => Node::Null,
        (Some("int"), text) if !text.contains(|it: char| it.is_ascii_digit()) => {
            return Err("a value tagged !!int is no number");
        }
        (None, "" | "~" | "null" | "Null" | "NULL") if is_plain => Node::Null,
        (None, "<<") if is_plain => Node::Special('<'),
        (None, "=") if is_plain => Node::Special('='),
        (None, text) if is_plain && is_impossible_date(text) => {
            return Err("a date that does not exist needs quotes");
        }
        _ => Node::Text(value),
    })
}

fn is_impossible_date(text: &str) -> bool {
    let is_in_place = |(at, byte): (usize, u8)| {
        if at == 4 || at == 7 {
            byte == b'-'
        } else {
            byte.is_ascii_digit()
        }
    };
    text.len() == 10
        && text.bytes().enumerate().all(is_in_place)
        && (text.starts_with("0000") || text.parse::<jiff::civil::Date>().is_err())
}
