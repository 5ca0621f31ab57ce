//! Finds the fields of a request that an older agent would silently drop.

use std::collections::{BTreeMap, BTreeSet};

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::v1::ImageContent;

struct Field {
    name: &'static str,
    /// Its type's full name, unless it is a scalar.
    holds: &'static str,
    /// The releases that have its message, but not the field.
    unknown_to: &'static [&'static str],
}

include!(concat!(env!("OUT_DIR"), "/releases.rs"));

type ByRelease = BTreeMap<&'static str, BTreeSet<&'static str>>;

/// For each earlier release, the fields that it lacks of an encoded request to the call at `path`.
pub fn newer_fields(path: &str, encoded: &[u8]) -> ByRelease {
    let mut found = ByRelease::new();
    search(request(path), encoded, &mut found);
    found
}

fn search(message: &str, mut bytes: &[u8], found: &mut ByRelease) -> Option<()> {
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes).ok()?;
        let mut value = bytes;
        skip_field(kind, number, &mut bytes, DecodeContext::default()).ok()?;
        let Some(field) = field(number, message) else {
            continue;
        };
        // A number's value, or the length of anything else.
        let first = decode_varint(&mut value).unwrap_or_default();
        if !may_be_dropped(message, &field, first) {
            for release in field.unknown_to {
                found.entry(release).or_default().insert(field.name);
            }
        }
        if kind == WireType::LengthDelimited && !field.holds.is_empty() {
            search(field.holds, value.get(..first.try_into().ok()?)?, found);
        }
    }
    Some(())
}

/// Whether an agent that drops this field still does what is asked.
fn may_be_dropped(message: &str, field: &Field, value: u64) -> bool {
    match (message, field.name) {
        // It only shortens a list, in which the caller then looks for that file.
        (".pvehatch.v1.ListImagesRequest" | ".pvehatch.v1.ListSnippetsRequest", "name") => true,
        // An agent without it always overwrites.
        (".pvehatch.v1.Snippet", "replace") => true,
        _ => field.holds == ".pvehatch.v1.ImageContent" && value == ImageContent::Import as u64,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::v1::{Image, ListImagesRequest, Manifest, PlanRequest, Snippet, Vm, VmDisk};

    fn unknown_to_the_first_release(call: &str, request: impl Message) -> Vec<&'static str> {
        let mut found = newer_fields(&format!("/pvehatch.v1.{call}"), &request.encode_to_vec());
        Vec::from_iter(found.remove("0.1.0").unwrap_or_default())
    }

    #[test]
    fn a_newer_field_is_found_at_any_depth_even_if_it_is_false() {
        let plan = |mark, checksum: Option<&str>| {
            let mut manifest = Manifest::default();
            let mut vm = Vm {
                name: Some("web".into()),
                ..Vm::default()
            };
            let disk = VmDisk {
                mark,
                ..VmDisk::default()
            };
            vm.disks.insert("scsi0".into(), disk);
            manifest.vms.insert(200, vm);
            let image = Image {
                checksum: checksum.map(Into::into),
                ..Image::default()
            };
            manifest.images.insert("debian".into(), image);
            let snippet = Snippet {
                replace: true,
                ..Snippet::default()
            };
            manifest.snippets.insert("user.yaml".into(), snippet);
            let request = PlanRequest {
                manifest: Some(manifest),
                ..PlanRequest::default()
            };
            unknown_to_the_first_release("ManifestService/Plan", request)
        };
        assert_eq!(plan(None, None), [""; 0]);
        assert_eq!(plan(Some(false), Some("md5:00")), ["checksum", "mark"]);
    }

    #[test]
    fn a_filter_and_the_old_meaning_need_no_new_agent() {
        let list = |content: ImageContent| {
            let request = ListImagesRequest {
                storage: Some("local".into()),
                content: content.into(),
                name: Some("debian".into()),
            };
            unknown_to_the_first_release("ImageService/ListImages", request)
        };
        assert_eq!(list(ImageContent::Import), [""; 0]);
        assert_eq!(list(ImageContent::Iso), ["content"]);
    }
}
