//! Why a VM's devices keep it from starting.

use std::fs;

use anyhow::{Result, bail, ensure};

use super::options::{MACHINE, PCI, RNG};
use super::{drive, set};
use crate::tools::config::{Config, Settings};
use crate::tools::perl::{self, warn};
use crate::tools::schema::slot;
use crate::tools::storage::Volume;
use crate::{GuestKind, Node};

const QEMU_FAILED: &str = "start failed: QEMU exited with code 1";

/// What fails while QEMU's command line is put together.
pub fn check_config(node: &Node, config: &Config) -> Result<()> {
    check_pci(node, config)?;
    if let Some(rng) = config.get("rng0") {
        // Every node has the other two sources.
        let source = &RNG.parse(rng)?["source"];
        ensure!(
            source != "/dev/hwrng" || node.path(source).exists(),
            "cannot create VirtIO RNG device: source file '{source}' doesn't exist"
        );
    }
    for (key, drive) in drive::drives(&config.main) {
        let file = &drive["file"];
        ensure!(
            !file.starts_with('/') || node.path(perl::to_path(file)).exists(),
            "stat for '{file}' failed - No such file or directory"
        );
        let is_iso = Volume::find(node, file).is_ok_and(|volume| volume.content == "iso");
        ensure!(
            !is_iso || drive.contains_key("media"),
            "{key}: explicit media parameter is required for iso images"
        );
    }
    for nic in slots(config, "net") {
        if let Some(bridge) = set::parse_nic(nic)?.get("bridge") {
            ensure!(node.has_bridge(bridge), "bridge '{bridge}' does not exist");
        }
    }
    // The sandbox's CPU is Intel's.
    ensure!(
        config.get("amd-sev").is_none(),
        "Your CPU does not support AMD SEV."
    );
    Ok(())
}

/// What fails after that: taking the devices, and QEMU itself.
pub fn check_host(node: &Node, config: &Config) -> Result<()> {
    for value in slots(config, "hostpci") {
        let device = PCI.parse(value)?;
        for function in functions(node, &device)? {
            if let Some(user) = user_of(node, &function).filter(|_| !device.contains_key("mdev")) {
                bail!("PCI device '{function}' already in use by VMID '{user}'");
            }
            ensure!(
                !names_in(node, "/sys/class/iommu").is_empty(),
                "cannot prepare PCI pass-through, IOMMU not present"
            );
        }
        if let Some(rom) = device
            .get("romfile")
            .map(|name| format!("/usr/share/kvm/{name}"))
            && !node.path(&rom).is_file()
        {
            warn(format!(
                "kvm: -device vfio-pci,romfile={rom}: failed to find romfile \"{rom}\""
            ));
            bail!(QEMU_FAILED);
        }
    }
    let words: Vec<_> = config
        .get("args")
        .unwrap_or_default()
        .split_ascii_whitespace()
        .collect();
    for pair in words.windows(2).filter(|pair| pair[0] == "-fw_cfg") {
        let parts = pair[1].trim_matches(['"', '\'']).split(',');
        let mut files = parts.filter_map(|part| part.strip_prefix("file="));
        if let Some(file) = files.find(|file| !node.path(file).is_file()) {
            warn(format!("kvm: -fw_cfg {}: can't load {file}", pair[1]));
            bail!(QEMU_FAILED);
        }
    }
    Ok(())
}

/// Whether a device that is named by its address on this node keeps the VM from migrating.
pub fn has_local_devices(config: &Config) -> bool {
    let mut devices = slots(config, "hostpci").chain(slots(config, "usb"));
    devices.any(|value| !value.contains("mapping=") && !value.contains("spice"))
}

fn slots<'a>(config: &'a Config, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let own = config
        .main
        .iter()
        .filter(move |(key, _)| slot(key, prefix).is_some());
    own.map(|(_, value)| value.as_str())
}

fn check_pci(node: &Node, config: &Config) -> Result<()> {
    let machine = MACHINE.parse(config.get("machine").unwrap_or_default())?;
    let q35 = machine.get("type").is_some_and(|kind| kind.contains("q35"));
    let mut has_legacy = false;
    for value in slots(config, "hostpci") {
        let device = PCI.parse(value)?;
        let is = |key: &str, value: &str| device.get(key).is_some_and(|own| own == value);
        match (device.contains_key("host"), device.contains_key("mapping")) {
            (true, true) => bail!("Cannot set both 'host' and 'mapping'."),
            (false, false) => bail!("Either 'host' or 'mapping' must be set."),
            _ => {}
        }
        let functions = functions(node, &device)?;
        ensure!(
            q35 || !is("pcie", "1"),
            "q35 machine model is not enabled at /usr/share/perl5/PVE/QemuServer/PCI.pm line 510."
        );
        if !is("legacy-igd", "1") {
            continue;
        }
        ensure!(
            !has_legacy,
            "only one device can be assigned in legacy-igd mode"
        );
        has_legacy = true;
        let elsewhere = functions.iter().any(|address| !address.ends_with("02.0"));
        for (is_wrong, problem) in [
            (
                config.get("vga") != Some("none"),
                "requires VGA mode to be 'none'",
            ),
            (is("rombar", "0"), "requires rombar to be enabled"),
            (is("x-vga", "1"), "is not compatible with x-vga"),
            (device.contains_key("mdev"), "is not compatible with mdev"),
            (q35, "is not compatible with q35"),
            (
                functions.len() > 1,
                "is not compatible with multifunction devices",
            ),
            (elsewhere, "only works for devices on host bus 00:02.0"),
        ] {
            ensure!(!is_wrong, "legacy IGD assignment {problem}");
        }
    }
    Ok(())
}

/// The full addresses of what a `hostpciN` names. A mapping is not looked up.
fn functions(node: &Node, device: &Settings) -> Result<Vec<String>> {
    let (present, mut found) = (names_in(node, "/sys/bus/pci/devices"), Vec::new());
    for address in device
        .get("host")
        .into_iter()
        .flat_map(|list| list.split(';'))
    {
        let domain = if address.matches(':').count() == 1 {
            "0000:"
        } else {
            ""
        };
        let (full, before) = (format!("{domain}{address}"), found.len());
        found.extend(
            present
                .iter()
                .filter(|name| name.starts_with(&full))
                .cloned(),
        );
        ensure!(found.len() > before, "no PCI device found for '{address}'");
    }
    Ok(found)
}

/// The running VM that was started with this function.
fn user_of(node: &Node, function: &String) -> Option<u32> {
    let pid_files = names_in(node, "/run/qemu-server");
    let mut running = pid_files
        .iter()
        .filter_map(|name| name.strip_suffix(".pid")?.parse().ok());
    running.find(|&vmid| {
        let started = fs::read(node.path(Node::run_state(vmid, "config"))).unwrap_or_default();
        slots(&Config::parse(GuestKind::Vm, vmid, &started), "hostpci")
            .filter_map(|value| functions(node, &PCI.parse(value).ok()?).ok())
            .any(|taken| taken.contains(function))
    })
}

fn names_in(node: &Node, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(node.path(folder))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}
