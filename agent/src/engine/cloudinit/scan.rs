//! Gathers the facts on VMs, always from the files themselves.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use pvehatch_host::Host;
use pvehatch_host::cloudinit::Reader;
use pvehatch_model::cloudinit::SeedDisk;
use pvehatch_model::error::{Reason, Result};
use pvehatch_plan::cloudinit::{CloudInitVm, StartingNode};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::{GuestKind, Vmid};

use crate::engine::in_parallel;

/// With this many VMs, threads and one listing of the records pay for themselves.
const MANY: usize = 32;
const MOST_THREADS: usize = 4;
/// More than ever lies between a VM's scope and its pid file.
const LAUNCH_TIME: SignedDuration = SignedDuration::from_secs(60);

/// One pass over some of this node's VMs.
pub struct VmScan<'a> {
    pub reader: Reader<'a>,
}

impl<'a> VmScan<'a> {
    pub fn new(host: &'a Host) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(host)?,
        })
    }

    /// This node as it is now, with the snippets of one VM.
    pub fn node_for(&self, vm: &CloudInitVm) -> StartingNode<'_> {
        let reader = &self.reader;
        StartingNode {
            node: reader.node,
            dns: &reader.dns,
            dns_is_supposed: false,
            qemu_server: reader.qemu_server,
            snippets: vm
                .snippets()
                .map(|it| (it.to_owned(), reader.snippet(it)))
                .collect(),
        }
    }

    /// The facts on a VM whose config has been read.
    pub fn facts(&self, vmid: Vmid, config: &GuestConfig) -> Result<CloudInitVm> {
        self.gather(vmid, config, None)
    }

    /// Calls `work` for each of the VMs that is still on this node, and keeps what it returns.
    pub fn each<R: Send>(
        &self,
        vmids: Vec<Vmid>,
        work: impl Fn(CloudInitVm) -> Option<R> + Sync,
    ) -> Result<Vec<R>> {
        let (host, node) = (self.reader.host(), self.reader.node);
        let (recorded, threads) = match vmids.len() < MANY {
            true => (None, 1),
            false => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                (Some(host.recorded_vms()?), cores.min(MOST_THREADS))
            }
        };
        let one = |vmid| match host.listed_config(node, GuestKind::Vm, vmid)? {
            Some(config) => Ok(work(self.gather(vmid, &config, recorded.as_ref())?)),
            // It has gone, unless all of /etc/pve has.
            None => host.members().map(|_| None),
        };
        let results = in_parallel(vmids, threads, one);
        results.into_iter().filter_map(Result::transpose).collect()
    }

    fn gather(
        &self,
        vmid: Vmid,
        config: &GuestConfig,
        recorded: Option<&BTreeSet<Vmid>>,
    ) -> Result<CloudInitVm> {
        let host = self.reader.host();
        let mut vm = CloudInitVm::new(vmid, self.reader.node, config);
        if vm.next.drive().or(vm.main.drive()).is_none() {
            return Ok(vm);
        }
        vm.running = host.is_running(GuestKind::Vm, vmid)?;
        if let Some(drive) = vm.main.drive() {
            vm.disk = self.reader.disk(drive, config.snapshots().next().is_some());
        }
        if recorded.is_none_or(|recorded| recorded.contains(&vmid)) {
            match host.boot_record(vmid) {
                Ok(record) => vm.record = record,
                // The record may have known better than the disk does.
                Err(error) if error.reason() == Reason::DamagedFile => {
                    vm.disk = SeedDisk::Unreadable(error.message().to_owned());
                }
                Err(error) => return Err(error),
            }
        }
        // The monitor has not recorded the present run yet, so the seed disk knows better.
        if vm.running && vm.lock.as_deref() != Some("backup") {
            let launched = host.launch_time(vmid);
            vm.record.take_if(|record| {
                launched.is_some_and(|time| time.duration_since(record.accounted) > LAUNCH_TIME)
            });
        }
        Ok(vm)
    }
}
