//! YAML or JSON text as a tree that keeps each scalar as it was written, and its line.
//!
//! What `0660` or `no` means depends on the key that it is given to, so nothing is typed here.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::collections::hash_map::{Entry as Slot, HashMap};
use std::rc::Rc;

use saphyr_parser::{BufferedInput, Event, Parser, ScalarStyle, ScanError, Tag};

use crate::Error;

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 32;
/// How many values a document may stand for once its aliases are written out.
pub const MAX_VALUES: usize = 1_000_000;
/// How much text a document may stand for once its aliases are written out.
const MAX_TEXT: usize = 4 * super::MAX_BYTES;

/// The parser holds all of a list or map in brackets that could turn out to be a key, at some
/// hundred bytes for each mark of punctuation. This lets through any one snippet's text.
const MAX_MARKS_AHEAD: usize = (1 << 20) + 4096;

/// A mistake in a document.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mistake {
    pub line: usize,
    pub message: String,
    pub hint: Option<String>,
}

impl Mistake {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            message: message.into(),
            hint: None,
        }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    pub fn into_error(self, file: &str) -> Error {
        self.hint
            .into_iter()
            .fold(Error::invalid(self.message), Error::hint)
            .located(file, self.line)
    }
}

#[derive(Debug)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
    extent: Extent,
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Scalar(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub key: String,
    pub line: usize,
    pub node: Rc<Node>,
}

/// What a node amounts to with its aliases written out. Aliases share nodes, so a few lines can
/// stand for more than any memory holds.
#[derive(Debug, Clone, Copy)]
struct Extent {
    values: usize,
    text: usize,
    depth: usize,
}

impl Extent {
    fn leaf(text: usize) -> Self {
        Self {
            values: 1,
            text,
            depth: 0,
        }
    }

    fn include(&mut self, child: &Node, line: usize) -> Result<(), Mistake> {
        self.values += child.extent.values;
        self.text += child.extent.text;
        self.depth = self.depth.max(child.extent.depth + 1);
        if self.depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        Ok(())
    }
}

/// Parses one document. `None` is a text with nothing but comments.
pub(super) fn parse(text: &str) -> Result<Option<Rc<Node>>, Mistake> {
    let text = json_as_yaml(text);
    let marks_ahead = &Cell::new(0);
    let is_within_limit = |it: &char| {
        marks_ahead.set(marks_ahead.get() + usize::from(is_mark(*it)));
        marks_ahead.get() <= MAX_MARKS_AHEAD
    };
    let characters = as_document(&text).take_while(is_within_limit);
    let mut builder = Builder {
        text: &text,
        events: Parser::new_from_iter(characters),
        marks_ahead,
        total: Extent::leaf(0),
        anchors: HashMap::new(),
    };
    let mut document: Option<Rc<Node>> = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(document),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let node = builder.node(event, line, 0)?;
                if matches!(node.value, Value::Null) {
                    continue;
                }
                if document.replace(node).is_some() {
                    return Err(Mistake::new(line, "a second document starts here")
                        .hint("a manifest is one document: remove the `---`, or use two files"));
                }
            }
        }
    }
}

/// Whether a token can start or end with it.
fn is_mark(character: char) -> bool {
    matches!(
        character,
        ',' | '[' | ']' | '{' | '}' | ':' | '?' | '-' | '&' | '*' | '!' | '"' | '\'' | '#'
    )
}

/// Puts `---` before a manifest in braces. No key can follow that, so the parser need not read ahead.
fn as_document(text: &str) -> impl Iterator<Item = char> {
    let is_blank =
        |line: &&str| matches!(line.trim(), "" | "---") || line.trim_start().starts_with('#');
    let blank = text.split_inclusive('\n').take_while(is_blank);
    let (before, rest) = text.split_at(blank.map(str::len).sum());
    let start = if rest.trim_start().starts_with('{') {
        "--- "
    } else {
        ""
    };
    before.chars().chain(start.chars()).chain(rest.chars())
}

/// JSON is YAML but for two things: tabs may indent it, and it escapes a character beyond U+FFFF
/// as a surrogate pair. Lines keep their numbers.
fn json_as_yaml(text: &str) -> Cow<'_, str> {
    let differs = text.contains('\t') || text.contains("\\ud") || text.contains("\\uD");
    if !differs || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return Cow::Borrowed(text);
    }
    let mut yaml = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        yaml.push_str(before);
        if let Some((character, after)) = surrogate_pair(after) {
            yaml.push_str(&format!("\\U{:08x}", u32::from(character)));
            rest = after;
        } else {
            let mut escaped = after.chars();
            yaml.push('\\');
            yaml.extend(escaped.next());
            rest = escaped.as_str();
        }
    }
    yaml.push_str(rest);
    Cow::Owned(yaml.replace('\t', " "))
}

fn surrogate_pair(text: &str) -> Option<(char, &str)> {
    let unit = |digits: &str| u16::from_str_radix(digits, 16).ok();
    let (high, rest) = text.strip_prefix('u')?.split_at_checked(4)?;
    let (low, rest) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
    let character = char::decode_utf16([unit(high)?, unit(low)?]).next()?.ok()?;
    (character.len_utf16() == 2).then_some((character, rest))
}

struct Builder<'text, I: Iterator<Item = char>> {
    text: &'text str,
    events: Parser<'text, BufferedInput<I>>,
    /// How many marks the parser has read since its last event.
    marks_ahead: &'text Cell<usize>,
    /// Of all that has been read, whichever lists and maps are still open.
    total: Extent,
    anchors: HashMap<usize, Rc<Node>>,
}

impl<'text, I: Iterator<Item = char>> Builder<'text, I> {
    fn next(&mut self) -> Result<(Event<'text>, usize), Mistake> {
        let next = self.events.next_event();
        if self.marks_ahead.replace(0) > MAX_MARKS_AHEAD {
            let line = match &next {
                Some(Ok((_, span))) => span.start.line(),
                Some(Err(error)) => error.marker().line(),
                None => 1,
            };
            return Err(Mistake::new(line, "a value in brackets or quotes is too long")
                .hint("it may hold a million marks of punctuation; write it without brackets, or take it from a file"));
        }
        match next {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(syntax(&error)),
            None => Ok((Event::StreamEnd, self.text.lines().count())),
        }
    }

    fn count(&mut self, added: Extent, line: usize) -> Result<(), Mistake> {
        self.total.values += added.values;
        self.total.text += added.text;
        if self.total.values > MAX_VALUES || self.total.text > MAX_TEXT {
            let message = "the manifest is too large once its aliases are written out";
            return Err(Mistake::new(line, message).hint(format!(
                "it may hold {MAX_VALUES} values and {} MiB; split it into several files",
                MAX_TEXT >> 20
            )));
        }
        Ok(())
    }

    fn node(
        &mut self,
        event: Event<'text>,
        line: usize,
        depth: usize,
    ) -> Result<Rc<Node>, Mistake> {
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let (anchor, (value, extent)) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    Mistake::new(line, "this alias refers to a value that contains it")
                })?;
                return self.count(node.extent, line).map(|()| node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                refuse_custom(tag.as_deref(), line)?;
                let untyped =
                    style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix == "null");
                let extent = Extent::leaf(text.len());
                if untyped && matches!(&*text, "" | "~" | "null" | "Null" | "NULL") {
                    (anchor, (Value::Null, extent))
                } else {
                    (anchor, (Value::Scalar(text.into_owned()), extent))
                }
            }
            Event::SequenceStart(anchor, tag) => {
                refuse_custom(tag.as_deref(), line)?;
                (anchor, self.list(depth)?)
            }
            Event::MappingStart(anchor, tag) => {
                refuse_custom(tag.as_deref(), line)?;
                (anchor, self.map(depth)?)
            }
            _ => {
                return Err(Mistake::new(
                    line,
                    "the document ends where a value should be",
                ));
            }
        };
        let is_leaf = matches!(value, Value::Null | Value::Scalar(_));
        self.count(if is_leaf { extent } else { Extent::leaf(0) }, line)?;
        let node = Rc::new(Node {
            line,
            value,
            extent,
        });
        if anchor != 0 {
            self.anchors.insert(anchor, Rc::clone(&node));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<(Value, Extent), Mistake> {
        let (mut items, mut extent) = (Vec::new(), Extent::leaf(0));
        loop {
            let (event, line) = self.next()?;
            if event == Event::SequenceEnd {
                return Ok((Value::List(items), extent));
            }
            let item = self.node(event, line, depth + 1)?;
            extent.include(&item, line)?;
            items.push(item);
        }
    }

    fn map(&mut self, depth: usize) -> Result<(Value, Extent), Mistake> {
        let (mut entries, mut extent) = (Vec::new(), Extent::leaf(0));
        let mut lines = HashMap::new();
        let mut merge = None;
        loop {
            let (event, line) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let is_plain = matches!(&event, Event::Scalar(_, ScalarStyle::Plain, ..));
            let key_node = self.node(event, line, depth + 1)?;
            let Value::Scalar(key) = &key_node.value else {
                return Err(Mistake::new(line, "a key must be a name or a number"));
            };
            // A key is no value.
            self.total.values -= 1;
            match lines.entry(key.clone()) {
                Slot::Occupied(first) => return Err(repeated(key, line, *first.get())),
                Slot::Vacant(slot) => slot.insert(line),
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            extent.text += key.len();
            extent.include(&node, line)?;
            if is_plain && key == "<<" {
                merge = Some((node, line));
            } else {
                entries.push(Entry {
                    key: key.clone(),
                    line,
                    node,
                });
            }
        }
        if let Some((source, line)) = merge {
            merge_into(&mut entries, &source, line)?;
        }
        Ok((Value::Map(entries), extent))
    }
}

/// A map's own keys win over merged ones, and an earlier source over a later one.
fn merge_into(entries: &mut Vec<Entry>, source: &Rc<Node>, line: usize) -> Result<(), Mistake> {
    let sources = match &source.value {
        Value::List(sources) => sources.as_slice(),
        _ => std::slice::from_ref(source),
    };
    let mut present: HashSet<String> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in sources {
        let Value::Map(merged) = &source.value else {
            return Err(Mistake::new(line, "`<<` takes a map, or a list of maps"));
        };
        entries.extend(
            merged
                .iter()
                .filter(|entry| present.insert(entry.key.clone()))
                .cloned(),
        );
    }
    Ok(())
}

fn syntax(error: &ScanError) -> Mistake {
    let message = format!("not valid YAML or JSON: {}", error.info());
    Mistake::new(error.marker().line(), message)
}

fn refuse_custom(tag: Option<&Tag>, line: usize) -> Result<(), Mistake> {
    const PLAIN: [&str; 7] = ["str", "int", "float", "bool", "null", "seq", "map"];
    if tag.is_none_or(|tag| tag.is_yaml_core_schema() && PLAIN.contains(&tag.suffix.as_str())) {
        return Ok(());
    }
    Err(Mistake::new(line, "YAML tags are not supported")
        .hint("quote a value that starts with `!`"))
}

pub(super) fn repeated(key: &str, line: usize, first: usize) -> Mistake {
    Mistake::new(line, format!("the key {key:?} is given twice"))
        .hint(format!("it is also on line {first}; keep one of the two"))
}

fn too_deep(line: usize) -> Mistake {
    Mistake::new(
        line,
        format!("lists and maps are nested more than {MAX_DEPTH} deep"),
    )
}
