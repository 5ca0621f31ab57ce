//! Compares the API with each earlier release's, and writes the tables of `src/releases.rs`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::fs;

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};

use crate::PACKAGE;

/// By full name, with the entries of maps.
type Messages = BTreeMap<String, DescriptorProto>;

fn messages(descriptors: &FileDescriptorSet) -> Messages {
    let mut all = Messages::new();
    let files = descriptors.file.iter().filter(|it| it.package() == PACKAGE);
    for message in files.flat_map(|file| &file.message_type) {
        let name = format!(".{PACKAGE}.{}", message.name());
        for entry in &message.nested_type {
            all.insert(format!("{name}.{}", entry.name()), entry.clone());
        }
        all.insert(name, message.clone());
    }
    all
}

pub fn tables(descriptors: &FileDescriptorSet) -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=releases");
    let mut releases = Vec::new();
    for entry in fs::read_dir("releases")? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "binpb") {
            let version = path.file_stem().unwrap_or_default().display().to_string();
            let api = FileDescriptorSet::decode(&*fs::read(&path)?)?;
            releases.push((version, messages(&api)));
        }
    }

    let current = messages(descriptors);
    let mut fields = String::new();
    for (name, message) in &current {
        for field in &message.field {
            let lacks =
                |old: &DescriptorProto| old.field.iter().all(|it| it.number != field.number);
            let lacking = releases
                .iter()
                .filter(|(_, old)| old.get(name).is_some_and(lacks));
            let lacking = Vec::from_iter(lacking.map(|(version, _)| version));
            if !lacking.is_empty() || current.contains_key(field.type_name()) {
                writeln!(
                    fields,
                    "({}, {name:?}) => Some(Field {{ name: {:?}, holds: {:?}, unknown_to: &{lacking:?} }}),",
                    field.number(),
                    field.name(),
                    field.type_name(),
                )?;
            }
        }
    }
    let mut requests = String::new();
    for service in descriptors.file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let path = format!("/{PACKAGE}.{}/{}", service.name(), method.name());
            writeln!(requests, "{path:?} => {:?},", method.input_type())?;
        }
    }
    Ok(format!(
        "fn field(number: u32, message: &str) -> Option<Field> {{ match (number, message) {{ {fields} _ => None }} }}
         fn request(path: &str) -> &'static str {{ match path {{ {requests} _ => \"\" }} }}"
    ))
}
