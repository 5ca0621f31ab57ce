//! Fills a `Manifest` from a document's tree, by its descriptor.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};
use pvehatch_proto::v1::{ErrorReason, Manifest};

use super::MAX_BYTES;
use super::schema::{self, FieldRules, parse_scalar};
use super::tree::{self, Entry, Node};
use crate::input::too_large;
use crate::{Content, Error, Result, read_input};

/// The line of each key that was written. A key refers to the key above it by its index.
#[derive(Debug, Default)]
pub(super) struct Lines(Vec<Key>);

#[derive(Debug)]
struct Key {
    parent: Option<usize>,
    name: String,
    line: usize,
}

impl Lines {
    pub fn find(&self, field: &[String]) -> Option<usize> {
        let (mut parent, mut line) = (None, None);
        for name in field {
            let mut below = self.0.iter().enumerate().skip(parent.unwrap_or(0));
            let Some((index, key)) =
                below.find(|(_, key)| key.parent == parent && key.name == *name)
            else {
                break;
            };
            (parent, line) = (Some(index), Some(key.line));
        }
        line
    }

    fn add(&mut self, parent: Option<usize>, name: &str, line: usize) -> Option<usize> {
        self.0.push(Key {
            parent,
            name: name.to_owned(),
            line,
        });
        Some(self.0.len() - 1)
    }

    fn path(&self, at: Option<usize>) -> Vec<&str> {
        let key = |index: Option<usize>| self.0.get(index?);
        let mut path: Vec<_> = std::iter::successors(key(at), |child| key(child.parent))
            .map(|key| key.name.as_str())
            .collect();
        path.reverse();
        path
    }
}

pub(super) fn manifest(root: &Node, name: &str, base_dir: &Path) -> Result<(Manifest, Lines)> {
    let mut reader = Reader {
        name,
        base_dir,
        lines: Lines::default(),
        file_bytes: 0,
    };
    let encoded = reader
        .message(&schema::descriptor()?, root, None)?
        .encode_to_vec();
    if encoded.len() > MAX_BYTES {
        return Err(too_large(
            &format!("{name}, with the files that it names,"),
            MAX_BYTES,
        ));
    }
    Manifest::require_room(&encoded).map_err(|error| *error)?;
    let manifest = Manifest::decode(&*encoded)
        .map_err(|error| Error::new(ErrorReason::Internal, error.to_string()))?;
    Ok((manifest, reader.lines))
}

struct Reader<'a> {
    name: &'a str,
    base_dir: &'a Path,
    lines: Lines,
    file_bytes: usize,
}

impl Reader<'_> {
    fn message(
        &mut self,
        descriptor: &MessageDescriptor,
        node: &Node,
        at: Option<usize>,
    ) -> Result<DynamicMessage> {
        let mut message = DynamicMessage::new(descriptor.clone());
        for entry in self.entries(node, at)? {
            // As in Compose files, these are places to keep anchors.
            if at.is_none() && entry.key.starts_with("x-") {
                continue;
            }
            let here = self.lines.add(at, &entry.key, entry.line);
            let by_name = descriptor
                .get_field_by_name(&entry.key)
                .filter(schema::is_key);
            let from_file = by_name.is_none();
            let by_file_key = || {
                descriptor
                    .fields()
                    .find(|field| FieldRules::of(field).file_key.as_ref() == Some(&entry.key))
            };
            let field = by_name
                .or_else(by_file_key)
                .ok_or_else(|| self.unknown_key(descriptor, entry, at))?;
            if matches!(entry.node.value, tree::Value::Null) {
                continue;
            }
            let value = if from_file {
                self.lines.add(at, field.name(), entry.line);
                self.file(&field, &entry.node, here)?
            } else {
                self.field(&field, &entry.node, here)?
            };
            if let (Value::List(more), true) = (&value, message.has_field(&field)) {
                message
                    .get_field_mut(&field)
                    .as_list_mut()
                    .into_iter()
                    .for_each(|list| list.extend_from_slice(more));
            } else if message.has_field(&field) {
                let file_key = FieldRules::of(&field).file_key.unwrap_or_default();
                return Err(self.invalid(
                    here,
                    entry.line,
                    &format!("give either {} or {file_key}, not both", field.name()),
                ));
            } else {
                message
                    .try_set_field(&field, value)
                    .map_err(|_| self.invalid(here, entry.line, "the value does not fit"))?;
            }
        }
        Ok(message)
    }

    fn field(&mut self, field: &FieldDescriptor, node: &Node, at: Option<usize>) -> Result<Value> {
        match (&node.value, field.kind()) {
            (_, Kind::Message(entry)) if field.is_map() => self.map(&entry, node, at),
            (tree::Value::List(items), _) if field.is_list() => {
                let read = |(index, item): (usize, &std::rc::Rc<Node>)| {
                    let here = self.lines.add(at, &index.to_string(), item.line);
                    self.single(field, item, here)
                };
                items
                    .iter()
                    .enumerate()
                    .map(read)
                    .collect::<Result<_>>()
                    .map(Value::List)
            }
            _ if field.is_list() => Ok(Value::List(vec![self.single(field, node, at)?])),
            _ => self.single(field, node, at),
        }
    }

    fn map(
        &mut self,
        descriptor: &MessageDescriptor,
        node: &Node,
        at: Option<usize>,
    ) -> Result<Value> {
        let (key_field, value_field) = (
            descriptor.map_entry_key_field(),
            descriptor.map_entry_value_field(),
        );
        let (mut map, mut lines) = (HashMap::new(), HashMap::new());
        for entry in self.entries(node, at)? {
            let key = parse_scalar(&key_field, &entry.key).map_err(|problem| {
                let error = self.invalid(at, entry.line, &problem);
                match entry.key.starts_with(|c: char| c.is_ascii_digit()) {
                    true => error,
                    false => error.hint("the keys here are guest ids; check the indentation"),
                }
            })?;
            // `142` and `"142 "` are one guest.
            let name = schema::format_scalar(&key_field, &key).unwrap_or_default();
            if let Some(first) = lines.insert(name.clone(), entry.line) {
                return Err(tree::repeated(&name, entry.line, first).into_error(self.name));
            }
            if !matches!(entry.node.value, tree::Value::Null) {
                let here = self.lines.add(at, &name, entry.line);
                let value = self.single(&value_field, &entry.node, here)?;
                map.extend(key.into_map_key().map(|key| (key, value)));
            }
        }
        Ok(Value::Map(map))
    }

    fn single(&mut self, field: &FieldDescriptor, node: &Node, at: Option<usize>) -> Result<Value> {
        match field.kind() {
            Kind::Message(descriptor) => self.message(&descriptor, node, at).map(Value::Message),
            _ => parse_scalar(field, self.scalar(node, at)?)
                .map_err(|problem| self.invalid(at, node.line, &problem)),
        }
    }

    fn file(&mut self, field: &FieldDescriptor, node: &Node, at: Option<usize>) -> Result<Value> {
        let path = self.resolve(self.scalar(node, at)?);
        let bytes = match field.full_name() {
            "pvehatch.v1.Snippet.content" => Content::SNIPPET.read(&path),
            "pvehatch.v1.VmIgnition.content" => Content::IGNITION.read(&path),
            "pvehatch.v1.VmCloudInit.ssh_keys" => Content::SSH_KEYS.read(&path),
            _ => read_input(&path, MAX_BYTES),
        };
        let bytes = bytes.map_err(|error| self.place(error, at, node.line))?;
        self.file_bytes += bytes.len();
        if self.file_bytes > MAX_BYTES {
            return Err(self.place(
                too_large("the content of the files named so far", MAX_BYTES),
                at,
                node.line,
            ));
        }
        if field.kind() == Kind::Bytes {
            return Ok(Value::Bytes(bytes.into()));
        }
        let invalid = |problem: String| {
            self.invalid(at, node.line, &format!("{}: {problem}", path.display()))
        };
        let text =
            pvehatch_proto::text::decode(&bytes).map_err(|error| invalid(error.to_string()))?;
        if !field.is_list() {
            return parse_scalar(field, &text).map_err(invalid);
        }
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let values: Vec<_> = lines
            .map(|line| parse_scalar(field, line))
            .collect::<Result<_, _>>()
            .map_err(invalid)?;
        if values.is_empty() {
            return Err(invalid("the file is empty".to_owned()));
        }
        Ok(Value::List(values))
    }

    fn resolve(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), etcetera::home_dir()) {
            (Some(rest), Ok(home)) => home.join(rest),
            // In a manifest, `-` is a file like any other.
            _ if path == "-" => self.base_dir.join("./-"),
            _ => self.base_dir.join(path),
        }
    }

    fn entries<'n>(&self, node: &'n Node, at: Option<usize>) -> Result<&'n [Entry]> {
        match &node.value {
            tree::Value::Map(entries) => Ok(entries),
            tree::Value::List(_) => Err(self.invalid(
                at,
                node.line,
                "expected `key: value` pairs, but found a list",
            )),
            _ => Err(self
                .invalid(
                    at,
                    node.line,
                    "expected `key: value` pairs, but found a single value",
                )
                .hint("a colon needs a space after it")),
        }
    }

    fn scalar<'n>(&self, node: &'n Node, at: Option<usize>) -> Result<&'n str> {
        let found = |what| {
            self.invalid(
                at,
                node.line,
                &format!("expected a single value, but found {what}"),
            )
        };
        match &node.value {
            tree::Value::Scalar(text) => Ok(text),
            tree::Value::Null => Err(found("nothing")),
            tree::Value::List(_) => Err(found("a list")),
            tree::Value::Map(_) => Err(found("`key: value` pairs")
                .hint("put text that holds a colon or a brace in quotes")),
        }
    }

    fn unknown_key(
        &self,
        descriptor: &MessageDescriptor,
        entry: &Entry,
        at: Option<usize>,
    ) -> Error {
        let names = |field: FieldDescriptor| {
            std::iter::once(field.name().to_owned()).chain(FieldRules::of(&field).file_key)
        };
        let known: Vec<String> = schema::keys(descriptor).flat_map(names).collect();
        let error = self.invalid(at, entry.line, &format!("unknown key {:?}", entry.key));
        let error = error.at(self.lines.path(at).into_iter().chain([entry.key.as_str()]));
        let typed: String = entry.key.to_lowercase().chars().take(64).collect();
        let likeness = |key: &&String| (strsim::jaro_winkler(&typed, key) * 100.0) as u8;
        match known
            .iter()
            .rev()
            .max_by_key(likeness)
            .filter(|key| likeness(key) >= 82)
        {
            Some(key) => error.hint(format!("did you mean {key:?}?")),
            None => error.hint(format!("the keys here are {}", known.join(", "))),
        }
    }

    fn invalid(&self, at: Option<usize>, line: usize, problem: &str) -> Error {
        let path = self.lines.path(at).join(".");
        let message = if path.is_empty() {
            problem.to_owned()
        } else {
            format!("{path}: {problem}")
        };
        self.place(Error::invalid(message), at, line)
    }

    fn place(&self, error: Error, at: Option<usize>, line: usize) -> Error {
        error.at(self.lines.path(at)).located(self.name, line)
    }
}
