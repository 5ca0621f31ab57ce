//! Has the seeds read that have no device. Each takes a process, during which the monitor must go on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use pvehatch_model::cloudinit::SeedDisk;
use pvehatch_plan::cloudinit::CloudInitVm;
use pvehatch_pve::Vmid;

use crate::engine::Agent;
use crate::engine::cloudinit::{Deviceless, VmScan};

/// So that the first VMs' alerts do not wait for the last VM's seed.
const AT_A_TIME: usize = 8;

#[derive(Default)]
pub(super) struct Seeds {
    wanted: BTreeSet<Vmid>,
    worker: Option<JoinHandle<Vec<Vmid>>>,
}

impl Seeds {
    pub fn want<'a>(&mut self, vmids: impl Iterator<Item = &'a Vmid>) {
        self.wanted.extend(vmids);
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_some()
    }

    /// The VMs whose seeds the host has come to know.
    pub fn take_read(&mut self) -> Vec<Vmid> {
        let ended = self.worker.take_if(|it| it.is_finished());
        ended.and_then(|it| it.join().ok()).unwrap_or_default()
    }

    pub fn read(&mut self, agent: &Arc<Agent>) {
        if self.is_busy() || self.wanted.is_empty() {
            return;
        }
        let vmids = Vec::from_iter(std::iter::from_fn(|| self.wanted.pop_first()).take(AT_A_TIME));
        let agent = agent.clone();
        let work = move || {
            let is_read =
                |vm: CloudInitVm| (!matches!(vm.disk, SeedDisk::Unreadable(_))).then(|| vm.vmid());
            let scan = VmScan::with(&agent.host, Deviceless::Read);
            scan.and_then(|scan| scan.each(vmids, is_read))
                .unwrap_or_default()
        };
        let worker = thread::Builder::new().name("seeds".into()).spawn(work);
        self.worker = worker
            .inspect_err(|error| tracing::error!("cannot read seeds: {error}"))
            .ok();
    }
}
