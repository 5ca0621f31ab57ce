//! The verdict on one VM.

use pvehatch_model::cloudinit::{Hold, SeedDisk, Summary, Unrenderable};
use pvehatch_proto::WarningCode;
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::{
    CloudInitCertainty as Certainty, CloudInitStatus, CloudInitVerdict as Verdict,
};
use pvehatch_pve::cloudinit::{Format, Part, Seed, Settings};
use pvehatch_pve::resolv::Dns;

use super::baseline::{Baseline, Booted, baseline};
use super::causes::causes;
use super::{Cause, CloudInitVm, StartingNode, diff, findings};

/// What the next start will do to a VM's id.
#[derive(Debug, Clone)]
pub struct Assessment {
    /// Without its diff, which only [`Self::explained`] works out.
    pub status: CloudInitStatus,
    /// In the order of `status.causes`.
    pub causes: Vec<Cause>,
    /// Why the next start will fail.
    pub start_failure: Option<String>,
    /// The seed that the guest booted with and the next one, where they are worth comparing.
    seeds: Option<Box<(Summary, Summary)>>,
}

impl Assessment {
    /// Whether the id will change although nobody has touched the VM or its snippets.
    pub fn is_endangered(&self) -> bool {
        !self.causes.is_empty() && self.causes.iter().all(Cause::is_accident)
    }

    /// The status with its diff.
    pub fn explained(mut self) -> CloudInitStatus {
        if let Some((booted, next)) = self.seeds.as_deref() {
            self.status.diff = diff::between(booted, next);
        }
        self.status
    }
}

/// The next seed, and what a guest that takes it for a new instance will do.
pub(super) struct Next {
    pub seed: Summary,
    pub randomness: Option<String>,
    consequences: Vec<String>,
}

impl Next {
    pub fn of(settings: &Settings, starting: &StartingNode) -> Result<Self, Unrenderable> {
        starting.look(settings, |seed| Self {
            seed: Summary::of(&seed),
            // A meta snippet fixes the id, whatever the network data says.
            randomness: (seed.randomness.as_ref())
                .filter(|_| settings.snippet(Part::Meta).is_none())
                .map(ToString::to_string),
            consequences: consequences(settings, &seed),
        })
    }

    pub fn consequences(&self) -> &[String] {
        &self.consequences
    }
}

fn consequences(settings: &Settings, seed: &Seed) -> Vec<String> {
    if settings.is_windows() {
        return vec!["Cloudbase-Init sets up the guest again: host name, user and password".into()];
    }
    // User data overrides vendor data.
    let flag = |key: &str| {
        let lines = [&seed.user_data, &seed.vendor_data].into_iter();
        let mut lines = lines.flat_map(|text| text.split(|byte| *byte == b'\n'));
        let value = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"))?;
        let value = String::from_utf8_lossy(value).to_ascii_lowercase();
        Some(matches!(
            value.split_whitespace().next()?,
            "true" | "yes" | "on"
        ))
    };
    let mut lines = Vec::new();
    if flag("ssh_deletekeys") != Some(false) {
        lines.push("the guest gets new SSH host keys".into());
    }
    if flag("package_upgrade") == Some(true) {
        lines.push("it upgrades all its packages".into());
    }
    lines.push("cloud-init's first-boot steps run again".into());
    lines
}

/// Judges a VM that has a cloud-init drive, as if `starting` were to start it next.
pub fn assess(vm: &CloudInitVm, starting: &StartingNode) -> Assessment {
    let own = vm.next.dns(&Dns::default());
    let mut status = CloudInitStatus {
        vmid: vm.vmid().get(),
        name: vm.name.clone(),
        node: vm.node.to_string(),
        format: vm.next.format().name().into(),
        hold: Hold::of(&vm.next).map(Into::into),
        nameservers: own.nameservers,
        search_domains: own.search,
        follows_host_dns: starting.exposes(&vm.next),
        running: vm.running,
        ..CloudInitStatus::default()
    };
    let baseline = baseline(vm);
    let next = Next::of(&vm.next, starting);
    if let SeedDisk::Seed(seed) = &vm.disk {
        status.seed_id.clone_from(&seed.instance_id);
    }
    if let Baseline::Booted(booted) = &baseline {
        status.booted_id.clone_from(&booted.seed.instance_id);
        status.boot_time = booted.time.map(to_wire);
        status.set_certainty(booted.certainty);
    }
    status.next_id = next
        .as_ref()
        .ok()
        .and_then(|next| next.seed.instance_id.clone());
    status.findings = findings::of(vm, &baseline, &next, starting);

    let mut found = Vec::new();
    let (verdict, reason) = match (&baseline, &next) {
        (Baseline::NeverBooted(how), _) => (Verdict::NeverBooted, (*how).to_owned()),
        (_, Err(Unrenderable::StartFails(why))) => {
            (Verdict::Unknown, format!("its next start will fail: {why}"))
        }
        (_, Err(Unrenderable::Unknown(why))) => (Verdict::Unknown, why.clone()),
        (
            _,
            Ok(Next {
                randomness: Some(why),
                ..
            }),
        ) => {
            found.push(Cause::Random(why.clone()));
            (
                Verdict::WillChurn,
                "it gets a new instance id at every start".into(),
            )
        }
        (Baseline::Unknown(why), _) => (Verdict::Unknown, why.clone()),
        (Baseline::Booted(booted), Ok(next)) => compare(
            vm,
            booted,
            &next.seed,
            starting,
            status.follows_host_dns,
            &mut found,
        ),
    };
    status.set_verdict(verdict);
    status.reason = reason;
    let booted_on = match &baseline {
        Baseline::Booted(booted) => booted.node,
        _ => &vm.node,
    };
    status.causes = found
        .iter()
        .map(|cause| cause.describe(starting, booted_on))
        .collect();

    let mut assessment = Assessment {
        status,
        causes: found,
        start_failure: None,
        seeds: None,
    };
    match next {
        Ok(next) => explain(&mut assessment, vm, &baseline, next),
        Err(Unrenderable::StartFails(why)) if !vm.next.is_template() => {
            assessment.start_failure = Some(why);
        }
        Err(_) => {}
    }
    assessment
}

fn compare(
    vm: &CloudInitVm,
    booted: &Booted,
    next: &Summary,
    starting: &StartingNode,
    exposed: bool,
    found: &mut Vec<Cause>,
) -> (Verdict, String) {
    let booted_id = &booted.seed.instance_id;
    let meta = vm.next.snippet(Part::Meta);
    let rewritten = matches!(&vm.disk, SeedDisk::Seed(seed) if seed.instance_id != *booted_id);
    let (verdict, reason) = if next.instance_id != *booted_id {
        *found = causes(vm, booted, next, starting);
        (
            Verdict::WillChurn,
            match vm.hibernated {
                true => {
                    "a resume rewrites its seed, and its next boot then gives it a new instance id"
                }
                false => "its next start gives it a new instance id",
            },
        )
    } else if vm.running && rewritten {
        found.push(Cause::SeedRewritten);
        (
            Verdict::WillChurn,
            "a reboot from inside the guest gives it a new instance id",
        )
    } else if booted.certainty == Certainty::Doubtful {
        (
            Verdict::Unknown,
            "it has been rolled back or restored since its last boot, so its disks may remember another id",
        )
    } else if next.format == Format::OpenNebula {
        (Verdict::Stable, "an OpenNebula seed carries no instance id")
    } else if next.instance_id.is_none() {
        (
            Verdict::Unknown,
            "its meta snippet gives no instance id, so the guest decides on one",
        )
    } else if exposed {
        (
            Verdict::Exposed,
            "its instance id follows the node's DNS settings",
        )
    } else if Hold::of(&vm.next).is_some() {
        (Verdict::Stable, "a pin holds its instance id")
    } else if meta.is_some() {
        (Verdict::Stable, "its meta snippet fixes its instance id")
    } else {
        (
            Verdict::Stable,
            "the node's DNS settings have no part in its instance id",
        )
    };
    (verdict, reason.into())
}

fn explain(assessment: &mut Assessment, vm: &CloudInitVm, baseline: &Baseline, next: Next) {
    let status = &mut assessment.status;
    let churns = status.verdict() == Verdict::WillChurn;
    if churns {
        status.consequences = next.consequences;
    }
    let held_back = status
        .findings
        .iter()
        .any(|f| f.is(WarningCode::ChangeHeldBack));
    let Baseline::Booted(booted) = baseline else {
        return;
    };
    if churns || held_back {
        // A record keeps no long text, but the disk may still have it.
        let (mut before, mut after) = (booted.seed.clone(), next.seed);
        if let SeedDisk::Seed(disk) = &vm.disk {
            before.fill_in(disk);
            if assessment.causes == [Cause::SeedRewritten] {
                after = (**disk).clone();
            }
        }
        assessment.seeds = Some(Box::new((before, after)));
    }
}
