//! Problems beside the verdict.

use pvehatch_model::cloudinit::{Hold, SeedDisk, Summary, Unrenderable};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::cloudinit::{Format, Generator, Part, digest};
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::{NodeName, StorageId, Vmid};

use super::assess::Next;
use super::baseline::{Baseline, Booted};
use super::causes::host_dns_at_boot;
use super::{CloudInitVm, StartingNode};

pub(super) fn of(
    vm: &CloudInitVm,
    baseline: &Baseline,
    next: &Result<Next, Unrenderable>,
    starting: &StartingNode,
) -> Vec<Warning> {
    let vmid = vm.vmid();
    let mut findings = Vec::new();
    if Hold::of(&vm.next)
        .and_then(Hold::owner)
        .is_some_and(|owner| owner != vmid)
    {
        let message = "it has the instance id that is held for another VM, as a clone would";
        let hint = format!("to give it an id of its own: pvehatch cloudinit release {vmid}");
        findings.push(WarningCode::IdShared.warning(message).hint(hint));
    }
    let next = match next {
        Ok(next) => next,
        Err(Unrenderable::StartFails(why)) => {
            let who = if vm.next.is_template() {
                "a clone's"
            } else {
                "its next"
            };
            findings
                .push(WarningCode::StartWillFail.warning(format!("{who} start will fail: {why}")));
            return findings;
        }
        Err(Unrenderable::Unknown(_)) => return findings,
    };
    if let Some(later) = &vm.after_resume
        && starting
            .id(later)
            .is_ok_and(|id| id != next.seed.instance_id)
    {
        let keys = vm.next.differing_keys(later).join(", ");
        let message = format!(
            "it resumes without its pending {keys}, which will give it a new instance id at the start after that"
        );
        findings.push(WarningCode::Hibernated.warning(message));
    }
    if let Some(why) = &next.randomness {
        let hint = "give each NIC a MAC address, and a Windows guest a name server";
        findings.push(
            WarningCode::RandomId
                .warning(format!("its id differs at every start: {why}"))
                .hint(hint),
        );
    }
    if !vm.next.has_network() && vm.next.snippet(Part::Network).is_none() && !vm.next.is_template()
    {
        let hint = format!(
            "if the guest should take one from cloud-init: qm set {vmid} --ipconfig0 ip=dhcp"
        );
        findings.push(
            WarningCode::NoNetwork
                .warning("its seed gives no NIC an address")
                .hint(hint),
        );
    }
    let stopped = matches!(baseline, Baseline::Booted(booted) if is_held_back(vm, booted, &next.seed, starting));
    // What a pin itself has changed in the text makes no difference to the guest.
    let only_pinned = |disk: &Summary| {
        Hold::of(&vm.next).is_some() && !stopped && disk.instance_id == next.seed.instance_id
    };
    let lags = |disk: &Summary| {
        next.randomness.is_none() && !disk.same_text(&next.seed) && !only_pinned(disk)
    };
    if matches!(&vm.disk, SeedDisk::Seed(disk) if lags(disk)) {
        findings.push(
            WarningCode::SeedLags
                .warning("its seed disk is not what a start would write now")
                .hint("a start rewrites the disk, but a reboot from inside the guest does not"),
        );
    }
    if stopped {
        findings.push(held_back(
            vm,
            "a change since its first boot does not reach the guest",
        ));
    }
    findings
}

/// The warning that a fixed id stops `what`.
pub(super) fn held_back(vm: &CloudInitVm, what: &str) -> Warning {
    let remedy = match (Hold::of(&vm.next), vm.next.snippet(Part::Meta)) {
        (None, Some(meta)) => format!("change the id in {meta}"),
        _ => format!("pvehatch cloudinit release {}", vm.vmid()),
    };
    WarningCode::ChangeHeldBack
        .warning(format!("its instance id is fixed, so {what}"))
        .hint("cloud-init applies users, keys, packages and network settings once for each id")
        .hint(format!(
            "to have them applied, at the price of new SSH host keys: {remedy}"
        ))
}

fn is_held_back(
    vm: &CloudInitVm,
    booted: &Booted,
    next: &Summary,
    starting: &StartingNode,
) -> bool {
    let fixed = vm.next.snippet(Part::Meta).is_some() && next.format != Format::OpenNebula;
    let Some(id) = next.instance_id.as_ref().filter(|_| fixed) else {
        return false;
    };
    if booted.seed.instance_id.as_ref() != Some(id) {
        return false;
    }
    if Hold::of(&vm.next).is_none() {
        let dns = host_dns_at_boot(vm, booted, starting);
        let same = |g| {
            starting.try_out(&vm.next, &dns, g, |s| {
                Summary::of(&s).same_text(booted.seed)
            })
        };
        return !Generator::ALL
            .into_iter()
            .any(|generator| same(generator) == Ok(true));
    }
    // A held id is the hash of what the guest set itself up from. If the config still leads to
    // that hash once the pin's own changes are taken back, then nothing else has changed.
    let mut unpinned = vm.next.clone();
    unpinned.set_snippet(Part::Meta, None);
    let mut without_domain = unpinned.clone();
    without_domain.set("searchdomain", None);
    let hosts = [vm.next.dns(&Dns::default()), booted.seed.dns.clone()];
    let gives_id = |settings, host, generator| {
        let hash = starting.try_out(settings, host, generator, |seed| {
            seed.randomness.is_some() || digest(&[&seed.user_data, &seed.network_data]) == *id
        });
        hash == Ok(true)
    };
    !Generator::ALL.into_iter().any(|generator| {
        let either = |host| {
            gives_id(&without_domain, host, generator) || gives_id(&unpinned, host, generator)
        };
        hosts.iter().any(either)
    })
}

/// For a VM whose meta snippet `others` name too.
pub fn shared_id(meta: &str, others: &[Vmid]) -> Warning {
    let mut names: Vec<_> = others.iter().take(5).map(ToString::to_string).collect();
    if others.len() > names.len() {
        names.push("…".into());
    }
    WarningCode::IdShared.warning(format!("it shares its instance id with VM {}", names.join(", ")))
        .hint(format!("they all take it from {meta}; a clone that keeps its source's id keeps its SSH host keys too"))
}

/// For a VM whose snippet is out of the reach of `nodes`.
pub fn unshared_snippet(volume: &str, nodes: &[NodeName]) -> Warning {
    let nodes: Vec<_> = nodes.iter().map(NodeName::as_str).collect();
    let message = format!("{} cannot reach its snippet {volume}", nodes.join(", "));
    WarningCode::SnippetNotShared.warning(message)
        .hint("a start there fails unless that node has a copy; `pvehatch cloudinit check --on NODE` tells")
        .hint("to cover every node, keep the snippet on shared storage, or store it with `all_nodes`")
}

/// For a hold of which some nodes get no copy, as they lack its storage or an agent.
pub fn uncopied_hold(
    storage: &StorageId,
    without_storage: &[&str],
    without_agent: &[&str],
) -> Option<Warning> {
    let nodes = [without_storage, without_agent].concat().join(", ");
    let message = format!("it cannot start on {nodes}, which will get no copy of its hold");
    let mut warning = WarningCode::SnippetNotShared.warning(message);
    if !without_storage.is_empty() {
        let nodes = without_storage.join(", ");
        warning = warning.hint(format!(
            "{storage} is not available on {nodes}; let a storage that every node has hold snippets, and pin the VM again"
        ));
    }
    if !without_agent.is_empty() {
        warning = warning.hint(format!(
            "install pvehatch-agent on {}",
            without_agent.join(", ")
        ));
    }
    (!nodes.is_empty()).then_some(warning)
}
