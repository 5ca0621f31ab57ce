//! The seed that a guest last booted with, and how sure that is.

use jiff::Timestamp;
use pvehatch_model::cloudinit::{Basis, Inputs, SeedDisk, Summary};
use pvehatch_proto::v1::CloudInitCertainty as Certainty;
use pvehatch_pve::NodeName;

use super::CloudInitVm;

pub(super) enum Baseline<'a> {
    Booted(Booted<'a>),
    /// With how that is known.
    NeverBooted(&'static str),
    /// With why.
    Unknown(String),
}

pub(super) struct Booted<'a> {
    pub seed: &'a Summary,
    pub certainty: Certainty,
    pub node: &'a NodeName,
    pub time: Option<Timestamp>,
    /// What the seed was made from, if the start was seen.
    pub inputs: Option<&'a Inputs>,
}

impl CloudInitVm {
    /// Whether nothing but its seed disk can tell what it booted with.
    pub fn needs_seed_disk(&self) -> bool {
        let disk = SeedDisk::Unreadable(String::new());
        matches!(
            baseline(&Self {
                disk,
                ..self.clone()
            }),
            Baseline::Unknown(_)
        )
    }
}

pub(super) fn baseline(vm: &CloudInitVm) -> Baseline<'_> {
    if vm.next.is_template() {
        return Baseline::NeverBooted("it is a template");
    }
    // A backup of a stopped VM runs QEMU, but never lets the guest run.
    let guest_runs = vm.hibernated || vm.running && vm.lock.as_deref() != Some("backup");
    if let Some(record) = vm.own_record() {
        let rewound = record.machine.generation != vm.machine.generation;
        let booted = |seed, certainty, time, inputs| {
            let certainty = if rewound {
                Certainty::Doubtful
            } else {
                certainty
            };
            let node = &record.node;
            Baseline::Booted(Booted {
                seed,
                certainty,
                node,
                time,
                inputs,
            })
        };
        match &record.basis {
            Basis::Start { seed, inputs } => {
                return booted(
                    seed,
                    Certainty::Recorded,
                    Some(record.time),
                    inputs.as_deref(),
                );
            }
            Basis::SeedDisk { seed } => return booted(seed, Certainty::Inferred, None, None),
            Basis::Creation if !guest_runs && !rewound => {
                return Baseline::NeverBooted("it has not been started since it was created");
            }
            Basis::Creation => {}
        }
    }
    match &vm.disk {
        SeedDisk::Seed(seed) => Baseline::Booted(Booted {
            seed,
            certainty: Certainty::Inferred,
            node: &vm.node,
            time: None,
            inputs: None,
        }),
        SeedDisk::Blank if guest_runs => {
            Baseline::Unknown("it is running, but no start was seen and it has no seed".into())
        }
        SeedDisk::Blank => Baseline::NeverBooted("no start was seen, and its seed disk is blank"),
        SeedDisk::Unreadable(why) => Baseline::Unknown(format!("no start was seen, and {why}")),
    }
}
