//! What has to happen between a node's boot and the start of its guests.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pvehatch_host::Host;
use pvehatch_host::cloudinit::Reader;
use pvehatch_model::error::{Error, Result};
use pvehatch_plan::cloudinit::CloudInitVm;
use pvehatch_proto::v1::CloudInitPin;
use pvehatch_pve::storage::{Content, Storage};
use pvehatch_pve::{GuestKind, StorageId, VolumeId};

use super::auto_pin::endangered;
use super::{Deviceless, Holds, VmScan, auto_pin};
use crate::engine::Call;

/// A storage that stays away must leave time for the VMs on the others.
const STORAGE_TIME: Duration = Duration::from_secs(30);

/// Copies the holds that the node has missed while it was down and, with `auto_pin`, pins its
/// endangered VMs. The errors are of holds that could not be copied.
pub fn before_guests_start(
    call: &Call,
    deadline: Instant,
    dry_run: bool,
) -> Result<(Vec<CloudInitPin>, Vec<Error>)> {
    let (host, pins_by_itself) = (call.host(), call.agent.settings.cloudinit.auto_pin);
    let mut errors = Vec::new();
    if !dry_run {
        let mut holds = Holds::default();
        holds.refresh(host)?;
        // Proxmox mounts a storage to start a VM, and a hold on a shared one is there already.
        let storages = host.storages()?;
        let mut needed = BTreeSet::from_iter(holds.named().iter().map(VolumeId::storage));
        needed.retain(|id| storages.get(id).is_some_and(|it| !it.shared));
        if pins_by_itself {
            needed.extend(storages_for_pins(host)?);
        }
        await_storages(host, &needed)?;
        errors = holds.keep_up(call)?;
    }
    let (mut pins, mut tried) = (Vec::new(), BTreeSet::new());
    if pins_by_itself {
        // What is known already comes first, as reading the other seeds takes a process for each.
        for deviceless in [Deviceless::Recall, Deviceless::Read] {
            let mut vmids = endangered(&VmScan::with(host, deviceless)?)?;
            vmids.retain(|vmid| tried.insert(*vmid));
            pins.extend(auto_pin(call, vmids, Some(deadline), dry_run)?);
        }
    }
    Ok((pins, errors))
}

/// Those of this node's seed disks and their snippets, and those that may take a new hold.
fn storages_for_pins(host: &Host) -> Result<BTreeSet<StorageId>> {
    let (node, mut needed) = (host.node()?, BTreeSet::new());
    for vmid in host.local_vms()? {
        if let Some(config) = host.listed_config(node, GuestKind::Vm, vmid)? {
            let vm = CloudInitVm::new(vmid, node, &config);
            let volumes = vm.next.drive().into_iter().chain(vm.snippets());
            needed.extend(volumes.filter_map(|it| it.split_once(':')?.0.parse().ok()));
        }
    }
    if !needed.is_empty() {
        needed.extend(
            host.storages()?
                .usable_for(Content::Snippets, node)
                .map(|it| it.id.clone()),
        );
    }
    Ok(needed)
}

/// Nothing has mounted a network storage this early, and its server may be booting too.
fn await_storages(host: &Host, needed: &BTreeSet<StorageId>) -> Result<()> {
    let deadline = Instant::now() + STORAGE_TIME;
    loop {
        let reader = Reader::new(host)?;
        let is_awaited =
            |it: &&Storage| needed.contains(&it.id) && !it.disabled && it.is_on(reader.node);
        let Some(why) = reader
            .storages
            .iter()
            .filter(is_awaited)
            .find_map(|it| reader.reach(it).err())
        else {
            return Ok(());
        };
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            tracing::warn!("going on, though {why}");
            return Ok(());
        }
        if let Err(error) = host.activate_storages(left) {
            tracing::warn!("{why}: {}", error.message());
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
