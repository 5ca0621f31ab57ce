//! Files that bpg moves over SSH, or that Proxmox cannot unpack.

use serde_json::Value;

use super::plan::{Action, Resource, is_unknown};
use super::{Code, Finding, guest_name};
use crate::bpg::{self, blocks, is_set};

pub(super) fn disks_over_ssh(resource: &Resource) -> Vec<Finding> {
    let is_new = |disk: &Value| {
        let mut old = blocks(&resource.before, "disk");
        resource.is_new() || !old.any(|old| old["interface"] == disk["interface"])
    };
    blocks(&resource.after, "disk")
        .filter(|disk| resource.kind == bpg::VM && is_set(&disk["file_id"]) && is_new(disk))
        .map(|disk| {
            let slot = disk["interface"].as_str().unwrap_or("a disk");
            let vm = guest_name(resource);
            let message = format!("file_id would fill {slot} of {vm}, and bpg does that over SSH");
            Finding::new(Code::NeedsSsh, resource, message)
                .fix("store the image with pvehatch_image, and give its volume_id to import_from")
        })
        .collect()
}

pub(super) fn file(resource: &Resource) -> Option<Finding> {
    if resource.kind != "proxmox_virtual_environment_file" || !resource.is_new() {
        return None;
    }
    let after = &resource.after;
    let name = [
        &after["source_raw"][0]["file_name"],
        &after["source_file"][0]["file_name"],
        &after["source_file"][0]["path"],
    ];
    let name = name.into_iter().find(|name| is_set(name));
    let name = name.and_then(Value::as_str).unwrap_or_default();
    let content = after["content_type"]
        .as_str()
        .filter(|_| !is_unknown(&after["content_type"]));
    match content.unwrap_or_default() {
        "iso" | "import" if is_compressed(name) => Some(compressed(resource)),
        "snippets" => Some(snippet(resource)),
        "" if name.ends_with(".yaml") || name.ends_with(".yml") => Some(snippet(resource)),
        "backup" => {
            let message = "bpg uploads a backup over SSH".to_owned();
            let fix = "pvehatch stores no backups: copy it to the storage in another way";
            Some(Finding::new(Code::NeedsSsh, resource, message).fix(fix))
        }
        _ => None,
    }
}

fn snippet(resource: &Resource) -> Finding {
    let message = "Proxmox has no API for writing a snippet, so bpg does that over SSH".to_owned();
    Finding::new(Code::NeedsSsh, resource, message)
        .fix("replace the resource with pvehatch_snippet, and use its volume_id")
}

pub(super) fn download(resource: &Resource) -> Option<Finding> {
    let is_written = resource.stays() && resource.action != Action::Keep;
    if !resource.kind.ends_with("_download_file") || !is_written {
        return None;
    }
    let text = |name| resource.after[name].as_str().unwrap_or_default();
    let url = text("url").split(['?', '#']).next().unwrap_or_default();
    let unpacks = !text("decompression_algorithm").is_empty();
    let is_disk = [".img", ".qcow2", ".raw", ".vmdk"]
        .iter()
        .any(|format| url.contains(format) || text("file_name").contains(format));
    let is_closed = match text("content_type") {
        "import" => unpacks || is_compressed(url),
        // Proxmox does unpack into ISO storage, but only `file_id` can attach a disk from there.
        "iso" => is_disk && (unpacks || is_compressed(url)),
        _ => false,
    };
    is_closed.then(|| compressed(resource))
}

fn is_compressed(name: &str) -> bool {
    // pvehatch does not unpack lzop, so its own list lacks that.
    pvehatch_client::image::without_packing(name).is_some() || name.ends_with(".lzo")
}

fn compressed(resource: &Resource) -> Finding {
    let message = "the disk image is compressed, and Proxmox cannot unpack into import storage";
    Finding::new(Code::CompressedDownload, resource, message.into())
        .fix("replace the resource with pvehatch_image, and give its volume_id to import_from")
}

/// Whether it is a file that `pvehatch run` stores and removes.
pub(super) fn is_served(resource: &Resource) -> bool {
    matches!(
        bpg::short_name(&resource.kind),
        Some("download_file" | "file")
    ) && resource.after["content_type"] != "backup"
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_lzop_file_is_compressed_too() {
        let names = ["a.img.lzo", "a.img.xz", "a.img"];
        assert_eq!(names.map(super::is_compressed), [true, true, false]);
    }
}
