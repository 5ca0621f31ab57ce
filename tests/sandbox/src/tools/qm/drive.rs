//! A VM's drives, and the volumes that `qm set` and `qm create` allocate for them.

use anyhow::{Context, Result, bail, ensure};

use super::options::DRIVE;
use crate::Node;
use crate::tools::cli::Call;
use crate::tools::config::{CLOUD_INIT, Config, Settings};
use crate::tools::disk::Image;
use crate::tools::guest::Guest;
use crate::tools::perl::{self, say};
use crate::tools::schema::{slot, split_volume};
use crate::tools::storage::{Storage, Volume};

pub const SEED_SIZE: u64 = 4 << 20;
const TPM_SIZE: u64 = 4 << 20;

/// In the order in which Proxmox walks them.
const BUSES: [&str; 6] = ["ide", "scsi", "virtio", "sata", "efidisk", "tpmstate"];

pub fn is_drive(key: &str) -> bool {
    BUSES.iter().any(|bus| slot(key, bus).is_some())
}

/// Each drive's key and properties.
pub fn drives(settings: &Settings) -> Vec<(String, Settings)> {
    let on_bus = |bus| {
        let mut keys: Vec<_> = settings
            .keys()
            .filter(|key| slot(key, bus).is_some())
            .collect();
        keys.sort_by_key(|key| slot(key, bus));
        keys
    };
    let parsed = |key: &String| Some((key.clone(), DRIVE.parse(&settings[key]).ok()?));
    BUSES
        .into_iter()
        .flat_map(on_bus)
        .filter_map(parsed)
        .collect()
}

pub fn is_seed(drive: &Settings) -> bool {
    let name = drive["file"].rsplit(['/', ':']).next().unwrap_or_default();
    name.split('.')
        .next()
        .is_some_and(|stem| stem.ends_with("cloudinit"))
}

pub fn is_cdrom(drive: &Settings) -> bool {
    drive.get("media").is_some_and(|media| media == "cdrom")
}

/// The key and volume of the cloud-init drive.
pub fn cloud_init_drive(settings: &Settings) -> Option<(String, String)> {
    let (key, drive) = drives(settings)
        .into_iter()
        .find(|(_, drive)| is_seed(drive))?;
    Some((key, drive["file"].clone()))
}

/// Reading a config puts a disk's properties in order.
pub fn normalise_drive(key: &str, value: String) -> String {
    if !BUSES[..4].iter().any(|bus| slot(key, bus).is_some()) {
        return value;
    }
    DRIVE
        .parse(&value)
        .map_or(value, |drive| DRIVE.print(&drive))
}

/// The storage and the size in bytes of `STORAGE:GIB`, which asks for a new disk.
fn new_disk(file: &str) -> Option<(&str, u64)> {
    let (storage, size) = split_volume(file).ok()?;
    let plain = size
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    let gib = size.parse::<f64>().ok().filter(|_| plain)?;
    Some((storage, (gib * f64::from(1 << 20)).ceil() as u64 * 1024))
}

/// The checks that come before any change.
pub fn check_request(node: &Node, call: &Call) -> Result<()> {
    for (key, drive) in drives(&call.values) {
        let new = new_disk(&drive["file"]);
        let source = drive.get("import-from");
        if source.is_some() && new.is_none_or(|(_, size)| size != 0) {
            return Err(call.refuse(
                &key,
                "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>",
            ));
        }
        if let Some((id, _)) = new
            && !Storage::find(node, id)?.holds("images")
        {
            return Err(call.refuse(
                "storage",
                &format!("storage '{id}' does not support vm images"),
            ));
        }
        let is_iso = Volume::find(node, &drive["file"]).is_ok_and(|volume| volume.content == "iso");
        if is_iso && !is_cdrom(&drive) {
            return Err(call.refuse(&key, "explicit 'media=cdrom' is required for iso images"));
        }
        if let Some(source) = source.filter(|source| !source.starts_with('/')) {
            let content = Volume::find(node, source)?.content;
            if !["images", "import"].contains(&content) {
                return Err(call.refuse(
                    &key,
                    &format!(
                        "{source} has wrong type '{content}' - needs to be 'images' or 'import'"
                    ),
                ));
            }
        }
    }
    Ok(())
}

/// A replicated VM takes only disks that its other node can have too.
pub fn check_replication(guest: Guest, call: &Call) -> Result<()> {
    for (_, drive) in drives(&call.values) {
        let left_out = drive.get("replicate").is_some_and(|value| value == "0");
        if !guest.is_replicated() || left_out || is_cdrom(&drive) {
            continue;
        }
        match split_volume(&drive["file"]) {
            Ok((_, "cloudinit")) => {}
            Ok((id, _)) => Storage::find(guest.node, id)?.check_replicates()?,
            Err(_) => bail!("cannot add non-managed/pass-through volume to a replicated VM"),
        }
    }
    Ok(())
}

/// The volumes that a VM's drives name.
pub fn volumes(node: &Node, config: &Config) -> Result<Vec<Volume>> {
    let files = drives(&config.main)
        .into_iter()
        .map(|(_, drive)| drive["file"].clone());
    files
        .filter(|file| split_volume(file).is_ok())
        .map(|id| Volume::find(node, &id))
        .collect()
}

/// Allocates what `drive` asks for, and returns the value to store.
pub fn create(guest: Guest, config: &Config, key: &str, mut drive: Settings) -> Result<String> {
    let Guest { node, vmid, .. } = guest;
    let file = drive["file"].clone();
    let format = drive.get("format").cloned();
    let format = format.as_deref();
    let volume = if let Ok((id, "cloudinit")) = split_volume(&file) {
        let attached = [&config.main, &config.pending]
            .into_iter()
            .filter_map(cloud_init_drive);
        if let Some((other, _)) = attached.into_iter().find(|(other, _)| other != key) {
            bail!("{key} - cloud-init drive is already attached at '{other}'");
        }
        let storage = Storage::find(node, id)?;
        drive.insert("media".into(), "cdrom".into());
        storage.allocate(
            node,
            vmid,
            Some("cloudinit"),
            storage.format_of_new(format.or(storage.folder().and(Some("qcow2"))))?,
            SEED_SIZE,
            None,
        )?
    } else if let Some((id, size)) = new_disk(&file) {
        let storage = Storage::find(node, id)?;
        let source = drive
            .remove("import-from")
            .map(|source| open_source(node, &source))
            .transpose()?;
        let size = match (&source, key) {
            (Some((image, _)), _) => image.size,
            (None, "efidisk0") if drive.get("efitype").is_some_and(|kind| kind == "4m") => {
                528 << 10
            }
            (None, "efidisk0") => 128 << 10,
            (None, "tpmstate0") => TPM_SIZE,
            (None, _) => size,
        };
        let format = match &source {
            Some((_, own)) => storage.format_of_copy(format, own.as_deref()),
            None => storage.format_of_new(format)?,
        };
        drive.insert("size".into(), size.to_string());
        let volume = storage.allocate(
            node,
            vmid,
            None,
            format,
            size,
            source.as_ref().map(|(image, _)| image),
        )?;
        if config.is_on("template") {
            make_base(node, &volume)?
        } else {
            volume
        }
    } else {
        if file.starts_with('/') {
            let size =
                Image::open(&node.path(perl::to_path(&file)), Some("raw")).map(|image| image.size);
            // The sandbox's block devices cannot be opened, and have no size of their own.
            ensure!(
                node.path(perl::to_path(&file)).exists(),
                "volume {file} does not exist"
            );
            drive.insert(
                "size".into(),
                size.ok()
                    .filter(|size| *size > 0)
                    .unwrap_or(1 << 30)
                    .to_string(),
            );
        } else if split_volume(&file).is_ok() {
            let volume = Volume::find(node, &file)?;
            let usable = ["images", "iso"].contains(&volume.content);
            ensure!(
                usable,
                "cannot use volume {file} - content type needs to be 'images' or 'iso'"
            );
            drive.insert("size".into(), volume.size()?.to_string());
            volume.activate(node)?;
        }
        return Ok(DRIVE.print(&drive));
    };
    drive.remove("format");
    drive.insert("file".into(), volume.id);
    let value = DRIVE.print(&drive);
    say(format!("{key}: successfully created disk '{value}'"));
    Ok(value)
}

/// Opens what `import-from` names. A copy of a volume keeps its format, and that is returned too.
fn open_source(node: &Node, source: &str) -> Result<(Image, Option<String>)> {
    if source.starts_with('/') {
        ensure!(node.path(source).exists(), "can't find file '{source}'");
        let image = vet(Image::open(&node.path(source), None)?, source)?;
        ensure!(image.size > 0, "could not get file size of {source}");
        return Ok((image, None));
    }
    let volume = Volume::find(node, source)?;
    let image = match volume.open() {
        Ok(image) if volume.content == "import" => vet(image, &volume.path)?,
        Err(error) if volume.content == "images" => {
            bail!("{error}\ncannot import from '{source}' - could not get size of {source}")
        }
        opened => opened?,
    };
    say(format!("create full clone of drive ({source})"));
    Ok((image, Some(volume.format)))
}

fn vet(image: Image, path: &str) -> Result<Image> {
    ensure!(
        image.backing.is_none(),
        "backing file not allowed for untrusted image '{path}'!"
    );
    Ok(image)
}

/// Renames a template's volume from `vm-…` to `base-…`.
pub fn make_base(node: &Node, volume: &Volume) -> Result<Volume> {
    let owner = volume.owner.context("a disk has an owner")?;
    let base = Volume::find(
        node,
        &volume
            .id
            .replace(&format!("vm-{owner}-"), &format!("base-{owner}-")),
    )?;
    volume.remove_device(node);
    std::fs::rename(&volume.file, &base.file)?;
    Ok(base)
}

/// Deals with a drive that has left its slot: a seed is deleted, and an own disk kept as unused.
pub fn release(guest: Guest, config: &mut Config, value: &str) {
    let Ok(drive) = DRIVE.parse(value) else {
        return;
    };
    let Ok(volume) = Volume::find(guest.node, &drive["file"]) else {
        return;
    };
    if is_seed(&drive) {
        volume.free(guest.node);
        config.sections.remove(CLOUD_INIT);
    } else if !is_cdrom(&drive) && volume.owner == Some(guest.vmid) {
        config.add_unused(&volume.id);
    }
}
