//! Compiles the .proto files with protox, so that no protoc is needed, and derives their JSON form.

#[path = "build/releases.rs"]
mod releases;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto};
use tonic_prost_build::Config;

const PACKAGE: &str = "pvehatch.v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=pvehatch");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = Vec::new();
    for entry in fs::read_dir("pvehatch/v1")? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|ext| ext == "proto"));
    files.sort();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(files)?;
    let descriptors = compiler.file_descriptor_set();
    fs::write(out.join("full.bin"), compiler.encode_file_descriptor_set())?;
    let mut lean = protox::Compiler::new(["."])?;
    lean.include_imports(true).include_source_info(false);
    lean.open_files(["pvehatch/v1/options.proto", "pvehatch/v1/manifest.proto"])?;
    fs::write(out.join("manifest.bin"), lean.encode_file_descriptor_set())?;

    let mut config = Config::new();
    config.btree_map(["."]).bytes(["."]);
    // These hold secrets, so `src/invite.rs` gives them a Debug that leaves those out.
    config.skip_debug([
        ".pvehatch.v1.Invite",
        ".pvehatch.v1.EnrolRequest",
        ".pvehatch.v1.ExecCommand",
        ".pvehatch.v1.LeaseTokenResponse",
        ".pvehatch.v1.TradeTokenRequest",
    ]);
    config.type_attribute(
        ".pvehatch",
        "#[derive(serde::Serialize)] #[serde(rename_all = \"snake_case\")]",
    );
    let (mut enums, mut weights) = (String::new(), String::new());
    for file in descriptors.file.iter().filter(|f| f.package() == PACKAGE) {
        for message in &file.message_type {
            json_attributes(&mut config, message)?;
            weight(&mut weights, message)?;
        }
        for enumeration in &file.enum_type {
            short_names(&mut enums, enumeration)?;
        }
    }
    fs::write(out.join("enums.rs"), enums)?;
    fs::write(out.join("weights.rs"), weights)?;
    fs::write(out.join("releases.rs"), releases::tables(&descriptors)?)?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::BoundedCodec")
        .compile_fds_with_config(descriptors, config)?;
    Ok(())
}

/// Points each field that serde would write badly at its writer in `src/json.rs`.
fn json_attributes(config: &mut Config, message: &DescriptorProto) -> Result<(), String> {
    let is_map = |nested: &DescriptorProto| nested.options.as_ref().is_some_and(|o| o.map_entry());
    if !message.enum_type.is_empty() || !message.nested_type.iter().all(is_map) {
        return Err(format!("{}: declare types at the top", message.name()));
    }
    for field in &message.field {
        // Without a leading dot a path matches that field alone, and not a oneof's members too.
        let mut path = format!("v1.{}", message.name());
        let oneof = field.oneof_index.filter(|_| !field.proto3_optional());
        if let Some(oneof) = oneof.and_then(|index| message.oneof_decl.get(index as usize)) {
            path = format!("{path}.{}", oneof.name());
        }
        let writer = match (field.r#type(), field.type_name()) {
            (Type::Enum, name) => {
                let name = name.rsplit('.').next().unwrap_or(name);
                format!("enumeration::<{name}, _, _>")
            }
            (Type::Bytes, _) => "bytes".to_owned(),
            (_, ".google.protobuf.Timestamp") => "timestamp".to_owned(),
            _ => continue,
        };
        config.field_attribute(
            format!("{path}.{}", field.name()),
            format!("#[serde(serialize_with = \"crate::json::{writer}\")]"),
        );
    }
    for (index, oneof) in (0..).zip(&message.oneof_decl) {
        let mut members = message.field.iter();
        if members.any(|field| field.oneof_index == Some(index) && !field.proto3_optional()) {
            let path = format!("v1.{}.{}", message.name(), oneof.name());
            config.field_attribute(path, "#[serde(flatten)]");
        }
    }
    Ok(())
}

/// Implements `ShortName`, which drops the prefix that an enum's values share.
fn short_names(out: &mut String, enumeration: &EnumDescriptorProto) -> std::fmt::Result {
    let first = enumeration.value.first().map_or("", |value| value.name());
    let prefix = first.trim_end_matches("UNSPECIFIED");
    writeln!(out, "impl crate::ShortName for {} {{", enumeration.name())?;
    writeln!(out, "fn short_name(self) -> &'static str {{")?;
    writeln!(out, "match self as i32 {{")?;
    for value in enumeration.value.iter().skip(1) {
        let name = value.name().strip_prefix(prefix).unwrap_or(value.name());
        writeln!(out, "{} => {:?},", value.number(), name.to_lowercase())?;
    }
    writeln!(out, "_ => \"unspecified\" }} }} }}")
}

/// Implements `Weighed`, by which `src/codec.rs` knows a message's lists and maps.
fn weight(out: &mut String, message: &DescriptorProto) -> std::fmt::Result {
    let rust_type = |field: &FieldDescriptorProto| match field.type_name().rsplit_once('.') {
        Some((".pvehatch.v1", name)) if field.r#type() == Type::Message => format!("v1::{name}"),
        _ => "String".to_owned(),
    };
    writeln!(out, "impl Weighed for v1::{} {{", message.name())?;
    let is_request = message.name().ends_with("Request");
    writeln!(out, "const IS_REQUEST: bool = {is_request};")?;
    writeln!(out, "const FIELDS: &[(u32, Weigh)] = &[")?;
    for field in &message.field {
        let suffix = field.type_name().rsplit('.').next();
        let entry = message
            .nested_type
            .iter()
            .find(|it| Some(it.name()) == suffix);
        let (kind, item) = match (entry.and_then(|it| it.field.last()), field.label()) {
            (Some(value), _) => ("map", value),
            (None, Label::Repeated) => ("list", field),
            (None, _) if field.r#type() == Type::Message => ("inline", field),
            (None, _) => continue,
        };
        writeln!(out, "({}, {kind}::<{}>),", field.number(), rust_type(item))?;
    }
    writeln!(out, "]; }}")
}
