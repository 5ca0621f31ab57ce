//! Clones a VM of this node for another node, whose agent then gives it its settings.

use pvehatch_host::Host;
use pvehatch_model::error::{At, Result};
use pvehatch_model::{Facts, Guest};
use pvehatch_plan::vm::{VmSpec, across, place_first};
use pvehatch_plan::{Manifest, Plan, Staged, guest_report};
use pvehatch_pve::{GuestKind, NodeName, Vmid};

use super::facts::WantedVm;
use super::{VmJob, targets};
use crate::engine::Call;
use crate::engine::driver::{Job, Subject};

pub struct CloneAcross<'a> {
    vm: VmJob<'a>,
    source: Vmid,
    target: &'a NodeName,
}

impl<'a> CloneAcross<'a> {
    /// `None` unless the VM is a clone that is yet to be made, on another node.
    pub fn of(
        call: &Call,
        vmid: Vmid,
        spec: &'a VmSpec,
        manifest: &'a Manifest,
        staged: &'a Staged,
    ) -> Option<Self> {
        let (source, host) = (spec.clone_source()?, call.host());
        let target = spec.create.as_ref()?.node.as_ref()?;
        let applies = host.node() != Ok(target)
            && (matches!(host.find_guest(vmid), Ok(None))
                || matches!(host.unfinished_vm(vmid), Ok(Some(_)))
                || matches!(host.unplaced_vm(vmid), Ok(Some(it)) if it.node.as_ref() == Some(target)));
        applies.then(|| Self {
            vm: VmJob::new(vmid, spec, manifest, staged),
            source,
            target,
        })
    }
}

impl Job for CloneAcross<'_> {
    fn subject(&self) -> Subject<'_> {
        Subject::Guest(self.vm.vmid)
    }

    fn activity(&self) -> Option<String> {
        Some(format!("cloning VM {} for {}", self.vm.vmid, self.target))
    }

    fn plan(&mut self, call: &Call, facts: &mut Facts) -> Result<Plan> {
        call.caller.require_guest(self.vm.vmid)?;
        let config = Host::config_path(self.target, GuestKind::Vm, self.vm.vmid);
        let unplaced = call.host().unplaced_vm(self.vm.vmid)?;
        if unplaced.is_some() || call.host().read(config)?.is_some() {
            let mut plan = Plan::new(guest_report(GuestKind::Vm, self.vm.vmid, None), Vec::new());
            if let Some(left) = unplaced {
                place_first(&mut plan, self.vm.vmid, left);
                across::leave_the_rest(&mut plan, self.target);
            }
            return Ok(plan);
        }
        let ahead = Some(self.vm.manifest).filter(|_| !call.caller.is_changing());
        let mut planned = self.vm.wanted(call).plan(None, ahead, facts)?;
        across::hand_over(&mut planned.plan, self.target);
        self.vm.inherited = planned.inherited;
        Ok(planned.plan)
    }

    fn review(&mut self, call: &Call, facts: &Facts, plan: &mut Plan) -> Result<()> {
        let stored = facts.guest(&self.source).ok().and_then(Option::as_ref);
        let source = facts
            .supposed
            .get(&self.source)
            .or(stored.map(|it| it.config.main()));
        let Some(source) = source.filter(|_| !plan.steps.is_empty()) else {
            return Ok(());
        };
        let (members, storages) = (call.host().members()?, call.host().storages()?);
        across::require_possible(
            self.vm.vmid,
            source,
            &self.vm.inherited,
            self.target,
            &members,
            &storages,
        )
        .at("node")
        .at("create")?;
        targets::check(&self.vm.wanted(call), plan, &self.vm.inherited).map(drop)
    }
}

impl WantedVm<'_> {
    /// The VM to clone. The node that is to get the clone can plan it, but not make it.
    pub(super) fn source_guest(&self, vmid: Vmid) -> Result<Guest> {
        let host = self.call.host();
        let node = self.spec.create.as_ref().and_then(|it| it.node.as_ref());
        if node == Some(host.node()?)
            && !self.call.caller.is_changing()
            && let Some(listed) = host.vmlist()?.guests.get(&vmid)
            && let Some(config) = host.listed_config(&listed.node, GuestKind::Vm, vmid)?
        {
            return Ok(Guest { vmid, config });
        }
        self.call.clone_source(vmid)?.of_kind(GuestKind::Vm)
    }
}
