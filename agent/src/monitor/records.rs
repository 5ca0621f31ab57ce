//! Boot records for VMs that the agent has not seen start, and the end of those of deleted VMs.
//!
//! The seed disk is copied into a record as soon as it is found, because the next backup of a
//! stopped VM overwrites the only trace of what the guest booted with.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use pvehatch_host::Host;
use pvehatch_model::cloudinit::{Basis, BootRecord, SeedDisk};
use pvehatch_model::error::Result;
use pvehatch_plan::cloudinit::CloudInitVm;
use pvehatch_pve::Vmid;

use super::Starts;
use crate::engine::cloudinit::VmScan;

/// A VM that is restored from a backup within this time still has its record.
const KEPT_AFTER_DELETION: SignedDuration = SignedDuration::from_hours(90 * 24);
/// Each write waits for the whole cluster, and alerts wait for the round.
const WRITES_PER_ROUND: usize = 20;

#[derive(Default)]
pub(super) struct Records {
    /// The cluster's guests at the last look.
    guests: Option<BTreeSet<Vmid>>,
    /// Guests that have been created since the agent started, and have not run.
    new: BTreeSet<Vmid>,
    wanted: BTreeSet<Vmid>,
    /// VMs that have started while the agent was down, so that their records are out of date.
    outdated: BTreeSet<Vmid>,
    blocked: bool,
}

impl Records {
    pub fn want(&mut self, vmids: &[Vmid]) {
        self.wanted.extend(vmids);
    }

    pub fn is_busy(&self) -> bool {
        !self.blocked && !self.wanted.is_empty()
    }

    /// `guests` are the cluster's, if they may have changed. Returns the VMs whose records changed.
    pub fn keep_up(
        &mut self,
        host: &Host,
        guests: Option<&BTreeSet<Vmid>>,
        starts: &Starts,
    ) -> Vec<Vmid> {
        if let Some(guests) = guests {
            self.compare(host, guests);
        }
        self.new.retain(|vmid| !starts.is_following(*vmid));
        self.wanted.retain(|vmid| !starts.is_following(*vmid));
        let mut written = Vec::new();
        let result = self.write(host, &mut written);
        if let Some(error) = result.as_ref().err().filter(|_| !self.blocked) {
            tracing::warn!("cannot write boot records yet: {}", error.message());
        }
        self.blocked = result.is_err();
        written
    }

    fn compare(&mut self, host: &Host, guests: &BTreeSet<Vmid>) {
        let before = self.guests.replace(guests.clone());
        match &before {
            Some(before) => self.new.extend(guests.difference(before)),
            None => {
                for (vmid, began) in host.last_starts() {
                    let record = host.boot_record(vmid).ok().flatten();
                    self.outdated
                        .extend(record.is_some_and(|r| r.accounted < began).then_some(vmid));
                }
            }
        }
        self.new.retain(|vmid| guests.contains(vmid));
        if before.is_some_and(|before| before.is_subset(guests)) {
            return;
        }
        for &vmid in host.recorded_vms().unwrap_or_default().difference(guests) {
            let expired = |record: BootRecord| {
                !record.machine.is_distinct()
                    || Timestamp::now().duration_since(record.accounted) > KEPT_AFTER_DELETION
            };
            if host.boot_record(vmid).ok().flatten().is_some_and(expired) {
                // Without quorum it stays until the next guest is deleted.
                let _ = host.set_boot_record(vmid, None);
            }
        }
    }

    fn write(&mut self, host: &Host, written: &mut Vec<Vmid>) -> Result<()> {
        if self.wanted.is_empty() && self.outdated.is_empty() {
            return Ok(());
        }
        host.require_quorum()?;
        let scan = VmScan::new(host)?;
        let batch = self
            .outdated
            .iter()
            .chain(self.wanted.iter().take(WRITES_PER_ROUND));
        for vmid in batch.copied().collect::<Vec<_>>() {
            let outdated = self.outdated.contains(&vmid);
            // The scope of one that runs tells more than the task list does.
            let applies = |vm: &CloudInitVm| {
                if outdated {
                    !vm.running
                } else {
                    vm.own_record().is_none() && vm.lock.is_none()
                }
            };
            if let Some(vm) = scan.each(vec![vmid], Some)?.pop().filter(applies) {
                let record = self
                    .basis(&vm)
                    .map(|basis| BootRecord::new(&vm.machine, &vm.node, Timestamp::now(), basis));
                if record.is_some() || outdated {
                    host.set_boot_record(vmid, record.as_ref())?;
                    written.push(vmid);
                }
            }
            self.outdated.remove(&vmid);
            self.wanted.remove(&vmid);
        }
        Ok(())
    }

    fn basis(&self, vm: &CloudInitVm) -> Option<Basis> {
        let idle = !vm.running && !self.outdated.contains(&vm.vmid());
        match &vm.disk {
            // Proxmox writes a seed as soon as the drive is attached, long before a first boot.
            _ if idle && self.new.contains(&vm.vmid()) => Some(Basis::Creation),
            SeedDisk::Blank if idle => Some(Basis::Creation),
            SeedDisk::Seed(seed) => Some(Basis::SeedDisk {
                seed: (**seed).clone(),
            }),
            SeedDisk::Blank | SeedDisk::Unreadable(_) => None,
        }
    }
}
