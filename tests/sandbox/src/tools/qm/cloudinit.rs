//! `qm cloudinit update` and `dump`, and the seed disk that every start rewrites.

use std::fs;

use anyhow::{Result, ensure};

use super::seed::Generator;
use super::{drive, options::CICUSTOM};
use crate::tools::cli::{Syntax, VMID};
use crate::tools::config::{CLOUD_INIT, Config, Settings};
use crate::tools::disk::{self, iso};
use crate::tools::guest::Guest;
use crate::tools::perl::{self, ENOENT, exit, say};
use crate::tools::schema::Kind;
use crate::tools::storage::Volume;
use crate::{GuestKind, Node};

const MAX_SNIPPET: usize = 1 << 20;

pub fn update(node: &Node, args: &[&str]) -> Result<()> {
    const SYNTAX: Syntax = Syntax {
        usage: "qm cloudinit update <vmid>",
        arguments: &[VMID],
        options: &[],
    };
    let (guest, _) = super::parse(node, &SYNTAX, args)?;
    let (_lock, mut config) = guest.edit()?;
    regenerate(guest, &mut config)
}

/// Prints what would be generated, whatever snippets the VM has.
pub fn dump(node: &Node, args: &[&str]) -> Result<()> {
    const SYNTAX: Syntax = Syntax {
        usage: "qm cloudinit dump <vmid> <type>",
        arguments: &[VMID, ("type", Kind::Choice("user network meta"))],
        options: &[],
    };
    let (guest, call) = super::parse(node, &SYNTAX, args)?;
    let config = guest.load()?;
    say(&Generator::new(guest, &config).parts(Settings::new(), false)?[call.argument("type")]);
    Ok(())
}

/// Leaves a VM's seed disk, and the task list, as a start now would.
pub fn write_seed(node: &Node, vmid: u32) -> Result<()> {
    let guest = Guest {
        node,
        kind: GuestKind::Vm,
        vmid,
    };
    write(guest, &guest.load()?)?;
    guest.log_start("OK")
}

/// Rewrites the seed, after which nothing in the config differs from it any more.
pub fn regenerate(guest: Guest, config: &mut Config) -> Result<()> {
    if write(guest, config)? {
        say("generating cloud-init ISO");
    }
    if config
        .sections
        .get(CLOUD_INIT)
        .is_some_and(|changed| !changed.is_empty())
    {
        config.sections.remove(CLOUD_INIT);
        guest.store(config)?;
    }
    Ok(())
}

/// Returns whether the VM has a seed disk.
fn write(guest: Guest, config: &Config) -> Result<bool> {
    let own = format!("vm-{}-cloudinit", guest.vmid);
    let Some((_, id)) = drive::cloud_init_drive(&config.main).filter(|(_, id)| id.contains(&own))
    else {
        return Ok(false);
    };
    let generator = Generator::new(guest, config);
    let (label, files) = if generator.format() == "opennebula" {
        (
            "CONTEXT",
            vec![("context.sh", perl::to_bytes(&generator.context()?))],
        )
    } else {
        let parts = generator.parts(read_snippets(guest.node, config)?, true)?;
        let (label, names) = match generator.format() {
            "nocloud" => (
                "cidata",
                ["meta-data", "network-config", "user-data", "vendor-data"],
            ),
            _ => (
                "config-2",
                [
                    "openstack/latest/meta_data.json",
                    "openstack/content/0000",
                    "openstack/latest/user_data",
                    "openstack/latest/vendor_data.json",
                ],
            ),
        };
        (
            label,
            names
                .into_iter()
                .zip(parts.values().map(|part| perl::to_bytes(part)))
                .collect(),
        )
    };
    let total: usize = files.iter().map(|(_, content)| content.len()).sum();
    ensure!(
        total <= 3 * MAX_SNIPPET,
        "Cloud-Init sum of snippets too big (> 3 MiB)"
    );

    let volume = Volume::find(guest.node, &id)?;
    fs::create_dir_all(volume.file.with_file_name(""))?;
    disk::create_from_bytes(
        &volume.file,
        &volume.format,
        drive::SEED_SIZE,
        &iso::build(label, &files),
    )?;
    volume.activate(guest.node)?;
    Ok(true)
}

fn read_snippets(node: &Node, config: &Config) -> Result<Settings> {
    let read = |(part, id): (String, String)| {
        let volume = Volume::find(node, &id)?;
        ensure!(
            volume.content == "snippets",
            "{id} is not in the snippets directory"
        );
        volume.storage(node)?.check_enabled(node)?;
        let content = fs::read(node.path(&volume.path))
            .map_err(|_| exit(ENOENT, format!("volume '{id}' does not exist")))?;
        ensure!(
            content.len() <= MAX_SNIPPET,
            "file '{}' too long - aborting",
            volume.path
        );
        Ok((part, perl::from_bytes(&content)))
    };
    CICUSTOM
        .parse(config.get("cicustom").unwrap_or_default())?
        .into_iter()
        .map(read)
        .collect()
}
