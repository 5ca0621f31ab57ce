//! Records what a VM boots with, when its `VMID.scope` appears.
//!
//! The scope is there before QEMU is, and QEMU also runs for backups and migrations. So the seed is
//! read at once, but the record is written only when it is clear that the guest has booted.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use pvehatch_host::Host;
use pvehatch_host::systemd::{self, ActiveUnit};
use pvehatch_model::cloudinit::{Basis, BootRecord, Inputs, SeedDisk};
use pvehatch_model::error::Result;
use pvehatch_plan::cloudinit::{CloudInitVm, StartingNode};
use pvehatch_pve::Vmid;

use super::Verdicts;
use crate::engine::cloudinit::{Deviceless, VmScan};

/// A QEMU that cannot start has usually ended by then.
const PROBATION: Duration = Duration::from_secs(1);
/// A scope that is found this young was as good as seen starting.
const JUST_NOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Starts {
    appeared: Vec<(Vmid, ActiveUnit)>,
    following: BTreeMap<Vmid, Start>,
}

struct Start {
    unit: ActiveUnit,
    /// What to do with the record if the guest boots.
    if_boot: Outcome,
    /// Whether the last look found nothing to wait for but time.
    imminent: bool,
}

enum Outcome {
    Keep,
    Write(Box<BootRecord>),
    /// The record is out of date, and nothing can replace it.
    Remove,
}

#[derive(Debug, PartialEq, Eq)]
enum Phase {
    /// Proxmox is still bringing QEMU up.
    Launching,
    /// The guest's memory comes from another node or from a file.
    Resumed,
    Booted,
    Ended,
}

fn phase<'a>(commands: impl IntoIterator<Item = &'a str>) -> Phase {
    let commands: Vec<&str> = commands.into_iter().collect();
    let resumes = |command: &&str| {
        command
            .split(' ')
            .any(|word| matches!(word, "-incoming" | "-loadstate"))
    };
    if commands.is_empty() {
        Phase::Ended
    } else if commands.iter().any(resumes) {
        Phase::Resumed
    } else if commands
        .iter()
        .any(|command| command.contains("task UPID:"))
    {
        Phase::Launching
    } else {
        Phase::Booted
    }
}

impl Starts {
    pub fn note(&mut self, unit: ActiveUnit) {
        let vmid = unit
            .name
            .strip_suffix(".scope")
            .and_then(|name| name.parse().ok());
        self.appeared.extend(vmid.map(|vmid| (vmid, unit)));
    }

    pub fn is_busy(&self) -> bool {
        self.following.values().any(|start| start.imminent)
    }

    pub fn is_following(&self, vmid: Vmid) -> bool {
        self.following.contains_key(&vmid) || self.appeared.iter().any(|(other, _)| *other == vmid)
    }

    /// Returns the VMs that need another look.
    pub fn follow(&mut self, host: &Host, verdicts: &Verdicts) -> Result<Vec<Vmid>> {
        let mut changed = Vec::new();
        let waiting: Vec<Vmid> = self.following.keys().copied().collect();
        if !self.appeared.is_empty() {
            // What was read before the start is not the seed that the start has written.
            let scan = VmScan::with(host, Deviceless::Skip)?;
            let local = host.local_vms()?;
            while let Some((vmid, unit)) = self.appeared.first().cloned() {
                // The config of a VM that is migrating here is still on the other node.
                let vmids = Vec::from_iter(local.binary_search(&vmid).is_ok().then_some(vmid));
                let capture = |vm| Some(capture(&scan, &scan.node_for(&vm), &vm, &unit));
                let if_boot = scan.each(vmids, capture)?.pop().unwrap_or(Outcome::Keep);
                self.following.insert(
                    vmid,
                    Start {
                        unit,
                        if_boot,
                        imminent: true,
                    },
                );
                self.appeared.remove(0);
                changed.push(vmid);
            }
        }
        // Those that have just appeared wait a round, in which `verdicts` learns their locks.
        for vmid in waiting
            .into_iter()
            .filter(|vmid| !changed.contains(vmid))
            .collect::<Vec<_>>()
        {
            let Some(start) = self.following.get_mut(&vmid) else {
                continue;
            };
            // A backup holds its lock until it has stopped the QEMU that it started. One that
            // outlives the lock was let run: a stop-mode backup reboots a running guest.
            start.imminent = verdicts.lock(vmid) != Some("backup");
            if !start.imminent {
                continue;
            }
            match start.conclude(host, vmid) {
                Ok(false) => {}
                Ok(true) => {
                    self.following.remove(&vmid);
                    changed.push(vmid);
                }
                Err(error) => {
                    start.imminent = false;
                    tracing::debug!("cannot yet record the start of VM {vmid}: {error}");
                }
            }
        }
        Ok(changed)
    }
}

impl Start {
    /// Returns whether the start is settled.
    fn conclude(&self, host: &Host, vmid: Vmid) -> Result<bool> {
        let (root, name) = (host.root(), &self.unit.name);
        let failed = |error| {
            pvehatch_model::error::Error::io(format_args!("ask systemd about {name}"), error)
        };
        let units = systemd::active_units(root, name).map_err(failed)?;
        let processes = match units
            .iter()
            .any(|unit| unit.invocation == self.unit.invocation)
        {
            true => systemd::unit_processes(root, name).map_err(failed)?,
            false => Vec::new(),
        };
        match (
            phase(processes.iter().map(|(_, command)| command.as_str())),
            &self.if_boot,
        ) {
            (Phase::Launching, _) => return Ok(false),
            (Phase::Booted, _) if self.unit.since.elapsed().is_ok_and(|age| age < PROBATION) => {
                return Ok(false);
            }
            (Phase::Booted, Outcome::Write(record)) => {
                host.set_boot_record(vmid, Some(record))?;
                tracing::info!(
                    guest = vmid.get(),
                    "recorded the cloud-init seed that VM {vmid} booted with"
                );
            }
            (Phase::Booted, Outcome::Remove) => host.set_boot_record(vmid, None)?,
            (Phase::Resumed, _) => {
                // Proxmox's task list calls this a start too.
                let since = time(self.unit.since);
                if let Ok(Some(record)) = host.boot_record(vmid)
                    && record.accounted < since
                {
                    host.set_boot_record(
                        vmid,
                        Some(&BootRecord {
                            accounted: since,
                            ..record
                        }),
                    )?;
                }
            }
            (Phase::Booted, Outcome::Keep) | (Phase::Ended, _) => {}
        }
        Ok(true)
    }
}

fn time(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or_default()
}

fn capture(scan: &VmScan, starting: &StartingNode, vm: &CloudInitVm, unit: &ActiveUnit) -> Outcome {
    let since = time(unit.since);
    let Some(drive) = vm.main.drive() else {
        return Outcome::Keep;
    };
    let seen = unit.witnessed || unit.since.elapsed().is_ok_and(|age| age < JUST_NOW);
    // Proxmox writes the seed just before it makes the scope.
    let untouched = scan
        .reader
        .disk_written(drive)
        .is_some_and(|written| written <= unit.since);
    let known = vm.own_record().is_some_and(|record| match record.basis {
        Basis::Creation => false,
        Basis::SeedDisk { .. } if seen || untouched => false,
        _ => record.accounted >= since,
    });
    if known && !unit.witnessed {
        return Outcome::Keep;
    }
    let computed = starting.summary(&vm.main).ok();
    let start = |seed| {
        let inputs = Inputs::new(&vm.main, starting.dns, starting.qemu_server);
        let inputs = (computed.as_ref() == Some(&seed)).then(|| inputs.into());
        Basis::Start { seed, inputs }
    };
    let basis = match (&vm.disk, &computed) {
        (SeedDisk::Seed(seed), _) if seen || untouched => start((**seed).clone()),
        (SeedDisk::Seed(seed), _) => Basis::SeedDisk {
            seed: (**seed).clone(),
        },
        (_, Some(computed)) if seen => start(computed.clone()),
        _ => return Outcome::Remove,
    };
    Outcome::Write(BootRecord::new(&vm.machine, &vm.node, since, basis).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_processes_of_a_scope_tell_a_boot_from_what_is_none() {
        let worker = "\"task UPID:pve1:0000AAAA:000BBBBB:6F000000:qmstart:200:root@pam:\"";
        assert_eq!(phase([]), Phase::Ended);
        assert_eq!(phase([worker, "/usr/bin/kvm -id 200"]), Phase::Launching);
        assert_eq!(
            phase(["swtpm socket", "/usr/bin/kvm -id 200"]),
            Phase::Booted
        );
        assert_eq!(
            phase(["/usr/bin/kvm -id 200 -incoming defer -S"]),
            Phase::Resumed
        );
        assert_eq!(
            phase(["/usr/bin/kvm -id 200 -loadstate /dev/a"]),
            Phase::Resumed
        );
    }
}
