//! Finds the files that give a container's users and groups their numbers.
//!
//! Mounting a stopped container's root is the last resort, and only an apply does it.

use std::collections::BTreeMap;

use pvehatch_model::error::{Error, Result};
use pvehatch_model::{Guest, Step};
use pvehatch_plan::Plan;
use pvehatch_plan::container::{ContainerFacts, ContainerSpec};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Change, Report};
use pvehatch_pve::lxc::{Account, IdKind};

use crate::engine::Call;

/// What one job has read by mounting, so that it mounts only once for each file.
#[derive(Default)]
pub(super) struct Accounts(BTreeMap<IdKind, Result<Vec<u8>>>);

/// Whether a plan could not look up a name, so that an apply may find more to do.
pub(in crate::engine) fn lacks_accounts(report: &Report) -> bool {
    report
        .warnings
        .iter()
        .any(|it| it.is(WarningCode::AccountUnknown))
}

impl Accounts {
    pub fn gather(
        &self,
        call: &Call,
        guest: &Guest,
        spec: &ContainerSpec,
        facts: &mut ContainerFacts,
    ) -> Result<()> {
        let host = call.host();
        for kind in IdKind::BOTH
            .into_iter()
            .filter(|kind| names_any(spec, *kind))
        {
            let file = match self.0.get(&kind) {
                Some(mounted) => mounted.clone().ok(),
                None => host.guest_accounts(guest, kind),
            };
            if let Some(file) = file {
                facts.accounts.insert(kind, file);
            } else if !self.0.contains_key(&kind) && host.has_unmounted_root(guest)? {
                facts.deferred.insert(kind);
            }
        }
        Ok(())
    }

    /// In an apply, reads what the plan has left open. If so, the guest must be planned anew.
    pub fn read_deferred(
        &mut self,
        call: &Call,
        guest: &Guest,
        facts: &ContainerFacts,
        plan: &Plan,
    ) -> Result<bool> {
        if !call.caller.is_changing() || facts.deferred.is_empty() || !lacks_accounts(&plan.report)
        {
            return Ok(false);
        }
        let vmid = guest.vmid;
        for &kind in &facts.deferred {
            let step = Step::ReadAccounts { vmid, kind };
            let approved = guest.require_unlocked().and_then(|()| call.approve(step));
            let file = match approved {
                Ok(approved) => {
                    let file = call.host().read_accounts(approved);
                    let after = format!("mounted to read /etc/{}", kind.file_name());
                    let change = Change::new("rootfs", None, Some(after));
                    call.actor.record_change(&guest.to_string(), &change);
                    // Whatever was read, an unmount that failed must not go unnoticed.
                    call.guest(vmid)?.require_unlocked()?;
                    file
                }
                Err(error) => Err(error),
            };
            self.0.insert(kind, file);
        }
        Ok(true)
    }

    /// Adds why mounting did not help.
    pub fn explain(&self, error: Error) -> Error {
        let failures = self.0.values().filter_map(|it| it.as_ref().err());
        let lines =
            failures.flat_map(|it| [&it.wire().message].into_iter().chain(&it.wire().hints));
        lines.fold(error, Error::hint)
    }
}

fn names_any(spec: &ContainerSpec, kind: IdKind) -> bool {
    let devices = spec
        .devices
        .iter()
        .map(|it| (it.user.as_ref(), it.group.as_ref()));
    let owners = spec.mounts.iter().filter_map(|it| it.create.as_ref());
    let owners = owners.map(|(user, group)| (Some(user), Some(group)));
    devices.chain(owners).any(|(user, group)| {
        let account = if kind == IdKind::User { user } else { group };
        matches!(account, Some(Account::Name(_)))
    })
}
