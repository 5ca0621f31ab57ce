//! Finds what changed an id, by putting the inputs back one at a time.

use pvehatch_model::cloudinit::{Hold, Summary};
use pvehatch_proto::v1::{CloudInitCause, CloudInitCauseKind as Kind};
use pvehatch_pve::NodeName;
use pvehatch_pve::cloudinit::{Generator, Part, Settings};
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::version::Version;

use super::baseline::Booted;
use super::{CloudInitVm, StartingNode};

/// One reason why the next id is not the booted one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    /// With the values that the VM booted with.
    HostDns(Dns),
    /// With the version that the VM booted under, if that was recorded.
    Generator(Option<Version>),
    /// With its volume id.
    Snippet(String),
    /// With the keys, as far as they are known.
    OwnConfig(Vec<String>),
    Pending(Vec<String>),
    Random(String),
    SeedRewritten,
}

impl Cause {
    /// Whether it came about without anybody touching the VM or its snippets.
    pub fn is_accident(&self) -> bool {
        matches!(self, Self::HostDns(_) | Self::Generator(_))
    }

    /// `booted_on` is the node of the VM's last start.
    pub(super) fn describe(&self, starting: &StartingNode, booted_on: &NodeName) -> CloudInitCause {
        let node = starting.node;
        let moved = booted_on != node;
        let listed = |start: &str, keys: &[String]| match keys {
            [] => start.to_owned(),
            keys => format!("{start}: {}", keys.join(", ")),
        };
        let (kind, subject, message) = match self {
            Self::HostDns(was) => {
                let now = starting.dns;
                let has = match starting.dns_is_supposed {
                    true => "would have",
                    false => "has",
                };
                let message =
                    format!("/etc/resolv.conf on {node} {has} {now}; the VM booted with {was}");
                (Kind::HostDns, String::new(), message)
            }
            Self::Generator(was) => {
                let name = |version: Option<Version>, or: &str| {
                    version.map_or_else(|| or.to_owned(), |v| format!("qemu-server {v}"))
                };
                let (now, was) = (
                    name(starting.qemu_server, "qemu-server"),
                    name(*was, "the version"),
                );
                let message =
                    format!("{now} on {node} writes another seed than {was} that it booted under");
                (Kind::QemuServerUpgrade, String::new(), message)
            }
            Self::Snippet(volume) => {
                let message =
                    format!("the snippet {volume} on {node} is not what the VM booted with");
                (Kind::Snippet, volume.clone(), message)
            }
            Self::OwnConfig(keys) => (
                Kind::OwnConfig,
                keys.join(","),
                listed("its own config has changed", keys),
            ),
            Self::Pending(keys) => {
                let message = listed("the next start applies a pending change", keys);
                (Kind::PendingChange, keys.join(","), message)
            }
            Self::Random(why) => (Kind::Random, String::new(), why.clone()),
            Self::SeedRewritten => {
                let message = "its seed disk was rewritten with another id while it runs";
                (Kind::SeedRewritten, String::new(), message.into())
            }
        };
        if moved
            && matches!(
                kind,
                Kind::HostDns | Kind::QemuServerUpgrade | Kind::Snippet
            )
        {
            return CloudInitCause {
                kind: Kind::OtherNode.into(),
                subject: node.to_string(),
                message: format!("it booted on {booted_on}, and {message}"),
            };
        }
        CloudInitCause {
            kind: kind.into(),
            subject,
            message,
        }
    }
}

/// The node's DNS values at the VM's last boot, as far as they had a part in its seed.
pub(super) fn host_dns_at_boot(vm: &CloudInitVm, booted: &Booted, starting: &StartingNode) -> Dns {
    if let Some(inputs) = booted.inputs {
        return inputs.host.clone();
    }
    // The seed shows the node's values only where the VM had none of its own.
    let inherited = starting.inherited(&vm.main);
    let shown = |reaches: bool, key| reaches && !vm.was_edited(key) && !vm.was_edited("cicustom");
    let mut dns = starting.dns.clone();
    if shown(inherited.nameservers, "nameserver") {
        dns.nameservers.clone_from(&booted.seed.dns.nameservers);
    }
    if shown(inherited.search, "searchdomain") {
        dns.search.clone_from(&booted.seed.dns.search);
    }
    dns
}

/// Why `next` has another id than `booted`. Never empty.
pub(super) fn causes(
    vm: &CloudInitVm,
    booted: &Booted,
    next: &Summary,
    starting: &StartingNode,
) -> Vec<Cause> {
    let id = |settings: &Settings, dns: &Dns, generator| {
        starting
            .try_out(settings, dns, generator, |seed| seed.instance_id)
            .ok()
    };
    let is_booted = |id: &Option<Option<String>>| id.as_ref() == Some(&booted.seed.instance_id);
    let old_dns = host_dns_at_boot(vm, booted, starting);
    let now = starting.generator();
    let with_old_dns = id(&vm.next, &old_dns, now);
    let mut causes = Vec::new();
    if with_old_dns.as_ref() != Some(&next.instance_id) {
        causes.push(Cause::HostDns(old_dns.clone()));
        if is_booted(&with_old_dns) {
            return causes;
        }
    }

    let old_version = booted.inputs.and_then(|inputs| inputs.qemu_server);
    let then = old_version.map(Generator::of).unwrap_or_else(|| {
        // An edit of `ciupgrade` can look just like another generator's default for it.
        let plausible = |generator: &Generator| {
            !vm.was_edited("ciupgrade")
                && (*generator != Generator::Before8_0_2 || vm.main.get("ciupgrade").is_none())
        };
        let mut candidates = [now]
            .into_iter()
            .chain(Generator::ALL.into_iter().filter(plausible));
        candidates
            .find(|g| is_booted(&id(&vm.main, &old_dns, *g)))
            .unwrap_or(now)
    });
    let on_old_node = id(&vm.next, &old_dns, then);
    if on_old_node != with_old_dns {
        causes.push(Cause::Generator(old_version));
    }
    let summary = |settings: &Settings| {
        starting
            .try_out(settings, &old_dns, then, |s| Summary::of(&s))
            .ok()
    };
    let in_force = summary(&vm.main);
    if in_force.as_ref().map(|seed| &seed.instance_id) != on_old_node.as_ref() {
        let keys = vm.main.differing_keys(&vm.next);
        causes.push(Cause::Pending(keys.into_iter().map(Into::into).collect()));
    }

    let mut own_config = false;
    if let Some(in_force) = in_force.filter(|seed| seed.instance_id != booted.seed.instance_id) {
        let differs = |part: &Part| match part {
            Part::Meta => vm.main.snippet(Part::Meta).is_some(),
            _ if vm.main.snippet(Part::Meta).is_some() => false,
            part => in_force.digest(*part) != booted.seed.digest(*part),
        };
        for part in Part::ALL.into_iter().filter(differs) {
            let was_generated = || {
                let mut without = vm.main.clone();
                without.set_snippet(part, None);
                summary(&without).is_some_and(|seed| match part {
                    Part::Meta => seed.instance_id == booted.seed.instance_id,
                    part => seed.digest(part) == booted.seed.digest(part),
                })
            };
            let used_at_boot = |volume: &&str| match booted.inputs {
                Some(inputs) => inputs.snippets.get(&part).is_some_and(|was| was == volume),
                None => !vm.was_edited("cicustom") && !was_generated(),
            };
            match vm.main.snippet(part).filter(used_at_boot) {
                Some(volume) if Hold::owner(volume).is_none() => {
                    causes.push(Cause::Snippet(volume.into()))
                }
                _ => own_config = true,
            }
        }
    }
    if own_config || causes.is_empty() {
        let keys = match booted.inputs {
            Some(inputs) => inputs.changed_keys(&vm.main),
            None => vm.edited.clone(),
        };
        causes.push(Cause::OwnConfig(keys));
    }
    causes.dedup();
    causes
}
