//! `qm set`: every change is written as pending first, and then applied as far as it can be.

use std::fs;

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::options::{BOOT, DRIVE, KEY_FILE, MACHINE, MEMORY, NET, NIC_MODELS, OPTIONS};
use super::{drive, is_windows, pending};
use crate::tools::cli::{Call, Syntax, VMID};
use crate::tools::config::{Config, Settings};
use crate::tools::guest::{self, Guest};
use crate::tools::perl::{self, ENOENT, say};
use crate::tools::schema::{self, Kind, slot};
use crate::tools::storage::Volume;
use crate::{Node, random};

const SYNTAX: Syntax = Syntax {
    usage: "qm set <vmid> [OPTIONS]",
    arguments: &[VMID],
    options: &[
        KEY_FILE,
        OPTIONS,
        &[
            ("delete|revert", Kind::List),
            ("digest", Kind::Text),
            ("skiplock", Kind::Bool),
        ],
    ],
};

pub fn run(node: &Node, args: &[&str]) -> Result<()> {
    let (guest, mut call) = super::parse(node, &SYNTAX, args)?;
    let digest = call.take("digest");
    read_key_file(node, &mut call)?;
    let shown = |(key, value): (&String, &String)| {
        format!(
            " -{key} {}",
            if key == "cipassword" {
                "<hidden>"
            } else {
                value
            }
        )
    };
    let summary: String = call.values.iter().map(shown).collect();
    let skip_lock = call.take("skiplock").is_some_and(|value| value == "1");
    ensure!(!call.values.is_empty(), "no options specified");
    let (mut deletes, reverts) = guest.take_removals(&mut call)?;
    drive::check_replication(guest, &call)?;
    prepare(node, &mut call)?;

    let _lock = guest.lock()?;
    let mut config = guest.load()?;
    ensure!(
        digest.is_none_or(|digest| digest == config.digest),
        "checksum mismatch (file change by other user?)"
    );
    if !skip_lock {
        config.check_lock()?;
    }
    for key in reverts {
        match config.get(&key) {
            Some(value) => _ = call.values.insert(key.clone(), value.to_owned()),
            None if config.pending.contains_key(&key) => deletes.push(key),
            None => {}
        }
    }
    check_balloon(&config, &call)?;
    perl::fork();
    say(format!("update VM {}:{summary}", guest.vmid));

    // Proxmox writes after each key, so a failure or a death leaves the earlier ones pending.
    for key in &deletes {
        queue_delete(guest, &mut config, key)?;
        guest.store(&config)?;
    }
    for (key, value) in &call.values {
        queue(guest, &mut config, &call, key, value)?;
        guest.store(&config)?;
    }
    config.tidy_pending();
    guest.store(&config)?;

    let named = |key: &str| call.get(key).is_some() || deletes.iter().any(|deleted| deleted == key);
    call.refuse_all(255, &pending::apply(guest, &mut guest.load()?, named)?)
}

/// `--sshkeys` names a file, whose content is stored percent-encoded. The API takes it so encoded.
pub fn read_key_file(node: &Node, call: &mut Call) -> Result<()> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    let Some(path) = call.take("sshkeys") else {
        return Ok(());
    };
    let keys = match path.as_str() {
        encoded if perl::from_api() => Ok(percent_decode_str(encoded).collect()),
        "/dev/stdin" => fs::read(&path),
        _ => fs::read(node.path(&path)),
    };
    let keys = keys.with_context(|| format!("can't open '{path}'"))?;
    let is_key =
        |line: &str| line.trim().is_empty() || line.starts_with('#') || line.contains(" AAAA");
    ensure!(
        perl::from_bytes(&keys).lines().all(is_key),
        "SSH public key validation error"
    );
    let stored = if perl::from_api() {
        path
    } else {
        percent_encode(&keys, RESERVED).to_string()
    };
    call.values.insert("sshkeys".into(), stored);
    Ok(())
}

/// Checks and completes the values, before the config is read.
pub fn prepare(node: &Node, call: &mut Call) -> Result<()> {
    drive::check_request(node, call)?;
    if let Some(Err(error)) = call
        .get("hookscript")
        .map(|id| guest::check_hookscript(node, id))
    {
        let code = if error.to_string().ends_with("does not exist") {
            ENOENT
        } else {
            255
        };
        return Err(call.refuse_with(code, "hookscript", &format!("{error}\n")));
    }
    for (key, value) in &mut call.values {
        match key.as_str() {
            "tags" => *value = guest::unique_tags(value),
            "vmgenid" if value == "1" => *value = random::uuid(),
            _ if slot(key, "net").is_some() => *value = print_nic(parse_nic(value)?),
            _ => {}
        }
    }
    Ok(())
}

/// A NIC's properties, with its model under `model` and its address under `macaddr`.
pub fn parse_nic(value: &str) -> Result<Settings> {
    let mut nic = NET.parse(value)?;
    for model in NIC_MODELS.split('|') {
        if let Some(address) = nic.remove(model) {
            nic.extend([("model".into(), model.into()), ("macaddr".into(), address)]);
        }
    }
    ensure!(
        nic.contains_key("model"),
        "model: property is missing and it is not optional"
    );
    nic.entry("macaddr".into())
        .or_insert_with(random::mac_address);
    Ok(nic)
}

pub fn print_nic(mut nic: Settings) -> String {
    let address = nic.remove("macaddr").unwrap_or_else(random::mac_address);
    *nic.entry("model".into()).or_default() += &format!("={address}");
    NET.print(&nic)
}

/// Hashes a password with a new salt each time, unless it is a hash already or meant for Windows.
pub fn stored_password(password: &str, ostype: Option<&str>) -> String {
    const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [usize; 32] = [
        20, 10, 0, 11, 1, 21, 2, 22, 12, 23, 13, 3, 14, 4, 24, 5, 25, 15, 26, 16, 6, 17, 7, 27, 8,
        28, 18, 29, 19, 9, 30, 31,
    ];
    if is_windows(ostype) || schema::matches(r"\$([156]|2[ay])(\$.+){2}", password) {
        return password.to_owned();
    }
    let digits = |bits: u64, count: usize| {
        (0..count).map(move |place| char::from(DIGITS[(bits >> (6 * place)) as usize % 64]))
    };
    let salt: String = digits(random::number(), 8).collect();
    let hash = sha_crypt::sha256_crypt(
        password.as_bytes(),
        salt.as_bytes(),
        sha_crypt::Params::default(),
    );
    let encode = |group: &[usize]| {
        digits(
            group
                .iter()
                .rfold(0, |bits, &index| bits << 8 | u64::from(hash[index])),
            group.len() + 1,
        )
    };
    format!(
        "$5${salt}${}",
        ORDER.chunks(3).flat_map(encode).collect::<String>()
    )
}

/// The versioned machine type to which a Windows guest without one is pinned.
pub fn pinned_machine(machine: Option<&str>, ostype: Option<&str>) -> Option<String> {
    let mut machine = MACHINE
        .parse(machine.unwrap_or_default())
        .ok()
        .filter(|_| is_windows(ostype))?;
    let pinned = match machine.get("type").map_or("pc", String::as_str) {
        "pc" => "pc-i440fx-10.0+pve1",
        "q35" => "pc-q35-10.0+pve1",
        _ => return None,
    };
    say(format!(
        "pinning machine type to '{pinned}' for Windows guest OS"
    ));
    machine.insert("type".into(), pinned.into());
    Some(MACHINE.print(&machine))
}

fn check_balloon(config: &Config, call: &Call) -> Result<()> {
    let mut settings = config.upcoming();
    settings.extend(call.values.clone());
    let memory: u64 =
        MEMORY.parse(settings.get("memory").map_or("512", String::as_str))?["current"].parse()?;
    let balloon: u64 = settings
        .get("balloon")
        .map_or(Ok(0), |balloon| balloon.parse())?;
    let concerned = call.get("memory").or(call.get("balloon")).is_some();
    ensure!(
        !concerned || balloon <= memory,
        "balloon value too large (must be smaller than assigned memory)"
    );
    Ok(())
}

fn boot_order(value: Option<&str>) -> Vec<String> {
    let boot = BOOT.parse(value.unwrap_or_default()).unwrap_or_default();
    perl::split_list(boot.get("order").map_or("", String::as_str))
        .map(str::to_owned)
        .collect()
}

pub fn print_boot_order(devices: &[String]) -> String {
    if devices.is_empty() {
        String::new()
    } else {
        format!("order={}", devices.join(";"))
    }
}

fn queue_delete(guest: Guest, config: &mut Config, key: &str) -> Result<()> {
    if !config.can_delete(key) {
        return Ok(());
    }
    let mut order = boot_order(config.upcoming().get("boot").map(String::as_str));
    if order.iter().any(|device| device == key) {
        order.retain(|device| device != key);
        config.queue("boot", print_boot_order(&order));
    }
    if key.starts_with("unused") {
        let id = config.get(key).unwrap_or_default();
        config.check_protection(&format!("can't remove unused disk '{id}'"))?;
        Volume::find(guest.node, id)?.free(guest.node);
        config.main.remove(key);
        return Ok(());
    }
    if drive::is_drive(key) {
        config.check_protection(&format!("can't remove drive '{key}'"))?;
        if let Some(never_attached) = config.pending.remove(key) {
            drive::release(guest, config, &never_attached);
        }
    }
    config.queue_delete(key);
    Ok(())
}

fn queue(guest: Guest, config: &mut Config, call: &Call, key: &str, value: &str) -> Result<()> {
    let mut value = value.to_owned();
    if config.pending.get(key) == Some(&value) {
        return Ok(());
    }
    if drive::is_drive(key) {
        let wanted = DRIVE.parse(&value)?;
        let mut order = boot_order(config.get("boot"));
        let is_new_cdrom = drive::is_cdrom(&wanted)
            && !drive::is_seed(&wanted)
            && !order.iter().any(|device| device == key);
        if let Some(never_attached) = config.pending.remove(key) {
            drive::release(guest, config, &never_attached);
        }
        value = drive::create(guest, config, key, wanted)?;
        if is_new_cdrom && !order.is_empty() && call.get("boot").is_none() {
            order.push(key.to_owned());
            config.queue("boot", print_boot_order(&order));
        }
    } else if key == "cipassword" {
        // This one key is never pending.
        config
            .main
            .insert(key.into(), stored_password(&value, config.get("ostype")));
        config.pending_deletes.remove(key);
        return Ok(());
    } else if key == "ostype"
        && call.get("machine").is_none()
        && !config.pending.contains_key("machine")
    {
        if let Some(machine) = pinned_machine(config.get("machine"), Some(&value)) {
            config.queue("machine", machine);
        }
    } else if key == "boot" {
        let present = config.upcoming();
        for device in boot_order(Some(&value)) {
            let exists = present.contains_key(&device) || call.get(&device).is_some();
            ensure!(
                exists,
                "invalid bootorder: device '{device}' does not exist'"
            );
        }
    }
    config.queue(key, value);
    Ok(())
}
