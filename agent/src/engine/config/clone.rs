//! Clones: what one inherits is judged like what a request gives.

use pvehatch_model::error::{Error, Result};
use pvehatch_model::{Facts, Guest};
use pvehatch_plan::config::CloneSpec;
use pvehatch_plan::{Origins, Plan};
use pvehatch_policy as policy;
use pvehatch_proto::v1::Report;
use pvehatch_pve::GuestKind;

use crate::engine::Call;
use crate::engine::driver::{self, Job, Subject};

/// Whether only the agent may make the clone.
pub fn check_clone(call: &Call, spec: &CloneSpec) -> Result<bool> {
    let source = source(call, spec)?;
    if source.kind() == GuestKind::Vm {
        driver::preview(call, &mut CloneJob(spec))?;
        return spec.needs_root(&source);
    }
    let (clone, pool) = (spec.of_container(&source)?, spec.pool.as_deref());
    let judge =
        |facts: &Facts| policy::check_container_clone(&call.caller, spec.vmid, pool, &clone, facts);
    driver::judged(
        call,
        None,
        &mut Facts::default(),
        &Origins::default(),
        judge,
    )?;
    Ok(false)
}

/// `qm clone` takes back by itself what it has made when it fails.
pub fn clone_vm(call: &Call, spec: &CloneSpec) -> Result<Report> {
    super::succeeded(driver::carry_out(call, &mut CloneJob(spec), false)?)
}

fn source(call: &Call, spec: &CloneSpec) -> Result<Guest> {
    call.clone_source(spec.source).map_err(|error| {
        match call
            .caller
            .require_new_guest(GuestKind::Vm, spec.vmid, spec.pool.as_deref())
        {
            Ok(()) => error,
            Err(other) => error.and(&other),
        }
    })
}

struct CloneJob<'a>(&'a CloneSpec);

impl Job for CloneJob<'_> {
    const RUNS_ONCE: bool = true;

    fn subject(&self) -> Subject<'_> {
        Subject::NewGuest(self.0.vmid)
    }

    fn plan(&mut self, call: &Call, facts: &mut Facts) -> Result<Plan> {
        let source = source(call, self.0)?;
        if source.kind() != GuestKind::Vm {
            return Err(Error::invalid(format!(
                "{source} is no VM, and a token can clone it"
            )));
        }
        let mut plan = self.0.plan_vm(&source)?;
        facts.guest.insert(source.vmid, Ok(Some(source)));
        let CloneSpec { vmid, pool, .. } = self.0;
        // Whether there is one is told only to a caller who may have the id.
        let may_have = call
            .caller
            .require_new_guest(GuestKind::Vm, *vmid, pool.as_deref());
        if may_have.is_ok()
            && let Some(left) = call.host().unfinished_vm(*vmid)?
        {
            pvehatch_plan::vm::discard_first(&mut plan, *vmid, left);
            facts.guest.insert(*vmid, Ok(None));
        }
        Ok(plan)
    }
}
