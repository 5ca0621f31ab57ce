//! Keys of pvehatch's own resources that Terraform drops without a word.
//!
//! Converting a nested value to its type discards the attributes that the type lacks, so the
//! provider never sees them. A plan still has them, if the value refers to nothing.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use pvehatch_client::manifest::schema::{self, FieldRules};
use pvehatch_proto::v1::GuestKind;
use serde_json::Value;

use super::{Code, Finding, Resource};
use crate::settings::Settings;

pub(super) fn unknown(resource: &Resource) -> Vec<Finding> {
    let Some(guest) = schema_of(&resource.kind) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for field in schema::keys(&guest) {
        let written = &resource.expressions[field.name()]["constant_value"];
        walk(&field, written, field.name(), &mut found);
    }
    let finding = |(path, known): (String, Vec<String>)| {
        let message = format!("{path} is no key of {}, so it is ignored", resource.kind);
        Finding::new(Code::UnknownKey, resource, message)
            .fix(format!("the keys there are {}", known.join(", ")))
    };
    found.into_iter().map(finding).collect()
}

fn schema_of(kind: &str) -> Option<MessageDescriptor> {
    match kind {
        "pvehatch_container" => Settings::schema(GuestKind::Container),
        "pvehatch_vm" => Settings::schema(GuestKind::Vm),
        _ => None,
    }
}

/// Adds the path of each unknown key beneath `value`, with the keys that could stand there.
fn walk(
    field: &FieldDescriptor,
    value: &Value,
    path: &str,
    found: &mut Vec<(String, Vec<String>)>,
) {
    let (Kind::Message(message), Value::Object(entries)) = (field.kind(), value) else {
        return;
    };
    let names = |field: FieldDescriptor| {
        std::iter::once(field.name().to_owned()).chain(FieldRules::of(&field).file_key)
    };
    let known: Vec<_> = schema::keys(&message).flat_map(names).collect();
    for (key, value) in entries {
        let path = format!("{path}.{key}");
        let inner = match field.is_map() {
            true => Some(message.map_entry_value_field()),
            false => message.get_field_by_name(key),
        };
        match inner {
            Some(inner) => walk(&inner, value, &path, found),
            None if known.contains(key) => {}
            None => found.push((path, known.clone())),
        }
    }
}
