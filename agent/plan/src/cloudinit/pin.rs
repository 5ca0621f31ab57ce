//! Pinning: DNS settings of the VM's own, and a hold on its id where they alone would change it.

use std::net::IpAddr;

use pvehatch_model::cloudinit::{Hold, Unrenderable};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{CloudInitCertainty as Certainty, Warning};
use pvehatch_pve::StorageId;
use pvehatch_pve::cloudinit::{Format, Part, Settings};
use pvehatch_pve::resolv::Dns;

use super::baseline::{Baseline, baseline};
use super::causes::host_dns_at_boot;
use super::{CloudInitVm, StartingNode, assess, foresee};

/// DNS values that the caller asks for. An empty list asks for nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WantedDns(Dns);

impl WantedDns {
    pub fn new(nameservers: Vec<String>, search: Vec<String>) -> Result<Self> {
        let invalid = |message: String| Err(Error::new(Reason::InvalidInput, message));
        if nameservers.len() > 16 || search.len() > 16 {
            return invalid("a pin takes at most 16 name servers and 16 search domains".into());
        }
        if let Some(bad) = nameservers
            .iter()
            .find(|text| text.parse::<IpAddr>().is_err())
        {
            return invalid(format!("the name server {bad:?} is not an IP address"));
        }
        if let Some(bad) = search.iter().find(|text| !is_domain(text)) {
            return invalid(format!("the search domain {bad:?} is not a DNS name"));
        }
        Ok(Self(Dns {
            nameservers,
            search,
        }))
    }
}

fn is_domain(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && !text.starts_with('-')
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// What to change on one VM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pin {
    /// The VM's settings afterwards.
    pub after: Settings,
    /// A snippet to write first.
    pub write: Option<Hold>,
    /// The id that the next start gives, afterwards.
    pub instance_id: Option<String>,
    pub warnings: Vec<Warning>,
}

/// Plans a pin, which either keeps the booted id or is refused. `storage` matters only for a hold.
pub fn pin(
    vm: &CloudInitVm,
    starting: &StartingNode,
    wanted: &WantedDns,
    storage: Result<StorageId>,
) -> Result<Pin> {
    let vmid = vm.vmid();
    let refuse = |why: &str| {
        Error::new(
            Reason::PreconditionFailed,
            format!("cannot pin VM {vmid}: {why}"),
        )
    };
    let baseline = baseline(vm);
    let (keep, inherited_dns) = match &baseline {
        Baseline::Unknown(why) => {
            let error = refuse(&format!("the id that it booted with is unknown, as {why}"));
            return Err(error.hint("it can be pinned once the agent has seen it start"));
        }
        Baseline::Booted(booted) if booted.certainty == Certainty::Doubtful => {
            let error = refuse(
                "it has been rolled back or restored, so the id that its disks remember is unknown",
            );
            return Err(error.hint("it can be pinned once the agent has seen it start"));
        }
        Baseline::Booted(booted) => (
            Some(&booted.seed.instance_id),
            host_dns_at_boot(vm, booted, starting),
        ),
        Baseline::NeverBooted(_) => (None, starting.dns.clone()),
    };
    let id_of = |starting: &StartingNode, settings: &Settings| {
        starting.id(settings).map_err(|error| match error {
            Unrenderable::StartFails(why) => refuse(&format!("its next start will fail, as {why}")),
            Unrenderable::Unknown(why) => refuse(&why),
        })
    };

    let mut after = with_dns(&vm.next, starting, &wanted.0, &inherited_dns);
    let mut warnings = Vec::new();
    let mut write = None;
    let own_hold = Hold::of(&after).is_some();
    let is_elsewhere = |hold: &str| {
        storage
            .as_ref()
            .is_ok_and(|id| !hold.starts_with(&format!("{id}:")))
    };
    let moves = Hold::of(&after).is_some_and(is_elsewhere);
    // A hold that has gone missing is made anew.
    let unheld_id = match id_of(starting, &after) {
        Err(_) if own_hold && keep.is_some() => None,
        id => Some(id?),
    };
    match keep {
        None if starting.exposes(&after) => warnings.push(
            WarningCode::StillExposed.warning("its id still follows the node's DNS settings, as the node lacks a value to pin",
            )
            .hint("give --nameserver and --search, or pin it again after its first boot"),
        ),
        Some(keep) if moves || unheld_id.as_ref() != Some(keep) || starting.exposes(&after) => {
            let Some(id) = keep
                .as_ref()
                .filter(|_| after.format() != Format::OpenNebula)
            else {
                return Err(refuse(
                    "either the seed that it booted with or its next has no instance id",
                ));
            };
            if let Some(meta) = after.snippet(Part::Meta).filter(|_| !own_hold) {
                let error = refuse(&format!("its id comes from its own meta snippet, {meta}"));
                return Err(error.hint(format!(
                    "to keep the id that it booted with, set it to {id:?} there"
                )));
            }
            let hold = Hold::new(&storage?, vmid, after.format(), id)?;
            after.set_snippet(Part::Meta, Some(hold.volume.as_str()));
            write = Some(hold);
        }
        _ => {}
    }

    // The proof: render what would be written, as Proxmox will.
    let mut starting = starting.clone();
    starting.snippets.extend(
        write
            .iter()
            .map(|it| (it.volume.to_string(), Ok(it.content.as_bytes().into()))),
    );
    let instance_id = id_of(&starting, &after)?;
    if keep.is_some_and(|keep| *keep != instance_id || starting.exposes(&after)) {
        return Err(refuse("no pin would keep the id that it booted with"));
    }
    let pinned = CloudInitVm {
        main: after.clone(),
        next: after.clone(),
        ..vm.clone()
    };
    warnings.extend(aftermath(
        &pinned,
        &starting,
        write.is_some(),
        after != vm.next,
    ));
    Ok(Pin {
        after,
        write,
        instance_id,
        warnings,
    })
}

/// Sets what is wanted, and whatever else the VM would go on taking from the node.
fn with_dns(
    settings: &Settings,
    starting: &StartingNode,
    wanted: &Dns,
    inherited: &Dns,
) -> Settings {
    let mut after = settings.clone();
    let reaches = match settings.snippet(Part::Meta) {
        Some(_) => Default::default(),
        None => starting.inherited(settings),
    };
    let mut set =
        |key, wanted: &[String], reaches: bool, inherited: &[String], valid: fn(&str) -> bool| {
            let values = if wanted.is_empty() && reaches {
                inherited
            } else {
                wanted
            };
            // Proxmox cannot set an empty list, and a value read from a disk can be anything.
            if !values.is_empty() && values.iter().all(|value| valid(value)) {
                after.set(key, Some(&values.join(" ")));
            }
        };
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
    set(
        "nameserver",
        &wanted.nameservers,
        reaches.nameservers,
        &inherited.nameservers,
        is_address,
    );
    set(
        "searchdomain",
        &wanted.search,
        reaches.search,
        &inherited.search,
        is_domain,
    );
    after
}

fn aftermath(
    pinned: &CloudInitVm,
    starting: &StartingNode,
    new_hold: bool,
    changed: bool,
) -> Vec<Warning> {
    let vmid = pinned.vmid();
    let assessment = assess(pinned, starting);
    let mut warnings = assessment.status.findings.clone();
    warnings.retain(|finding| finding.is(WarningCode::ChangeHeldBack));
    if assessment.causes == [super::Cause::SeedRewritten] {
        warnings.push(
            WarningCode::SeedRewritten
                .warning(
                    "its seed disk has another id, which a reboot from inside the guest would read",
                )
                .hint(format!(
                    "to rewrite the disk now, run on the node: qm cloudinit update {vmid}"
                )),
        );
    }
    if changed && assessment.status.certainty() == Certainty::Inferred {
        warnings.push(
            WarningCode::IdInferred
                .warning("the id that it keeps was read from its seed disk, as no start was seen")
                .hint("to be sure, compare it with /var/lib/cloud/data/instance-id in the guest"),
        );
    }
    if new_hold && pinned.next.is_windows() {
        let message = "while its id is held, its meta data carries no password and no SSH keys";
        warnings.push(WarningCode::WindowsMetaData.warning(message));
    }
    warnings
}

/// Plans the end of a hold. A VM without one is left as it is.
pub fn release(vm: &CloudInitVm, starting: &StartingNode) -> Pin {
    let mut after = vm.next.clone();
    if Hold::of(&after).is_some() {
        after.set_snippet(Part::Meta, None);
    }

    let warnings = foresee(vm, starting, &after, starting)
        .into_iter()
        .collect();
    let instance_id = starting.id(&after).ok().flatten();
    Pin {
        after,
        write: None,
        instance_id,
        warnings,
    }
}

/// The block that declares a VM's DNS settings to bpg/proxmox. Without it they stay, but bpg's plan
/// never empties and each apply restarts the VM. Empty if it has none.
pub fn terraform_dns(settings: &Settings) -> String {
    let quote = |text: &str| {
        let json = serde_json::Value::from(text).to_string();
        json.replace("${", "$${").replace("%{", "%%{")
    };
    let servers = settings.dns(&Dns::default()).nameservers;
    let servers: Vec<_> = servers.iter().map(|server| quote(server)).collect();
    match (settings.get("searchdomain").map(quote), servers.join(", ")) {
        (None, servers) if servers.is_empty() => String::new(),
        (None, servers) => format!("dns {{\n  servers = [{servers}]\n}}\n"),
        (Some(domain), servers) if servers.is_empty() => {
            format!("dns {{\n  domain = {domain}\n}}\n")
        }
        (Some(domain), servers) => {
            format!("dns {{\n  domain  = {domain}\n  servers = [{servers}]\n}}\n")
        }
    }
}
