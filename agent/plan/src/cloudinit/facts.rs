//! What is known of a VM and of the node that would start it.

use std::collections::BTreeMap;
use std::sync::Arc;

use pvehatch_model::cloudinit::{BootRecord, Machine, SeedDisk, Summary, Unrenderable};
use pvehatch_pve::cloudinit::{Custom, Generator, Seed, Settings, render};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::props::split_list;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::version::Version;
use pvehatch_pve::{NodeName, Vmid};

/// What a start would read for each volume id in `cicustom`.
pub type Snippets = BTreeMap<String, Result<Arc<[u8]>, Unrenderable>>;

/// A node, as far as it has a part in the seeds that it writes.
#[derive(Clone)]
pub struct StartingNode<'a> {
    pub node: &'a NodeName,
    pub dns: &'a Dns,
    /// `dns` is from a file that is not in place yet.
    pub dns_is_supposed: bool,
    pub qemu_server: Option<Version>,
    /// Those of the VM in question.
    pub snippets: Snippets,
}

impl StartingNode<'_> {
    pub fn generator(&self) -> Generator {
        self.qemu_server.map_or(Generator::LATEST, Generator::of)
    }

    /// Looks at the seed that this node would write with other DNS values or another generator.
    pub(super) fn try_out<T>(
        &self,
        settings: &Settings,
        dns: &Dns,
        generator: Generator,
        look: impl FnOnce(Seed) -> T,
    ) -> Result<T, Unrenderable> {
        if let Some(key) = settings.garbled_key() {
            return Err(Unrenderable::Unknown(format!(
                "its {key} is not UTF-8 text"
            )));
        }
        let unread = |volume: &str| {
            Err(Unrenderable::Unknown(format!(
                "the snippet {volume} has not been read"
            )))
        };
        let custom = Custom::load(settings, |volume| {
            self.snippets
                .get(volume)
                .cloned()
                .unwrap_or_else(|| unread(volume))
        })?;
        let seed = render(settings, dns, generator, &custom);
        Ok(look(seed.map_err(|error| {
            Unrenderable::StartFails(error.to_string())
        })?))
    }

    /// Looks at the seed that this node would write now.
    pub(super) fn look<T>(
        &self,
        settings: &Settings,
        look: impl FnOnce(Seed) -> T,
    ) -> Result<T, Unrenderable> {
        self.try_out(settings, self.dns, self.generator(), look)
    }

    pub fn summary(&self, settings: &Settings) -> Result<Summary, Unrenderable> {
        self.look(settings, |seed| Summary::of(&seed))
    }

    pub(super) fn id(&self, settings: &Settings) -> Result<Option<String>, Unrenderable> {
        self.look(settings, |seed| seed.instance_id)
    }

    /// Which of the node's DNS values reach the VM's network data, found by trying others.
    pub(super) fn inherited(&self, settings: &Settings) -> Inherited {
        let network = |dns: &Dns| {
            let seed = self.try_out(settings, dns, self.generator(), |s| {
                s.network_data.into_owned()
            });
            seed.ok()
        };
        let unset = |key| settings.get(key).is_none();
        if !unset("nameserver") && !unset("searchdomain") {
            return Inherited::default();
        }
        let now = network(self.dns);
        let (mut servers, mut domains) = (self.dns.clone(), self.dns.clone());
        servers.nameservers.push("other".into());
        domains.search.push("other".into());
        Inherited {
            nameservers: unset("nameserver") && network(&servers) != now,
            search: unset("searchdomain") && network(&domains) != now,
        }
    }

    /// Whether a change of the node's DNS values could change the VM's id.
    pub(super) fn exposes(&self, settings: &Settings) -> bool {
        let inherits = || self.inherited(settings) != Inherited::default();
        settings
            .snippet(pvehatch_pve::cloudinit::Part::Meta)
            .is_none()
            && inherits()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Inherited {
    pub nameservers: bool,
    pub search: bool,
}

/// One VM.
#[derive(Debug, Clone)]
pub struct CloudInitVm {
    pub name: String,
    /// Where it is now.
    pub node: NodeName,
    /// Its settings in force.
    pub main: Settings,
    /// Its settings at its next start: with the pending changes applied, unless that is a resume.
    pub next: Settings,
    pub hibernated: bool,
    /// Its settings at the start after a resume, if they differ from `next`.
    pub after_resume: Option<Settings>,
    /// The keys that Proxmox has noted as changed since it wrote the seed.
    pub edited: Vec<String>,
    pub machine: Machine,
    pub lock: Option<String>,
    pub starts_with_node: bool,
    pub running: bool,
    pub record: Option<BootRecord>,
    pub disk: SeedDisk,
}

impl CloudInitVm {
    /// A stopped VM with no record and a blank seed disk.
    pub fn new(vmid: Vmid, node: &NodeName, config: &GuestConfig) -> Self {
        let main = Settings::new(vmid, config.main().iter());
        let pending =
            (!config.pending().is_empty()).then(|| Settings::new(vmid, config.effective().iter()));
        let hibernated = config.is_hibernated();
        let (next, after_resume) = match hibernated {
            true => (main.clone(), pending.filter(|it| *it != main)),
            false => (pending.unwrap_or_else(|| main.clone()), None),
        };
        let noted = config
            .special("cloudinit")
            .into_iter()
            .flat_map(|s| s.iter());
        let edited = noted.flat_map(|(key, value)| match key {
            "added" => split_list(value).map(Into::into).collect(),
            key => vec![key.to_owned()],
        });
        Self {
            name: config.name().unwrap_or_default().to_owned(),
            node: node.clone(),
            main,
            next,
            hibernated,
            after_resume,
            edited: edited.collect(),
            machine: Machine::of(config.main()),
            lock: config.main().get("lock").map(Into::into),
            starts_with_node: config.main().flag("onboot"),
            running: false,
            record: None,
            disk: SeedDisk::Blank,
        }
    }

    /// The volume ids of the snippets that it names, now or after its next start.
    pub fn snippets(&self) -> impl Iterator<Item = &str> {
        self.main
            .snippets()
            .chain(self.next.snippets())
            .chain(self.after_resume.iter().flat_map(Settings::snippets))
            .map(|(_, volume)| volume)
    }

    pub fn vmid(&self) -> Vmid {
        self.next.vmid()
    }

    /// The record, unless it is of an earlier VM with this VMID.
    pub fn own_record(&self) -> Option<&BootRecord> {
        self.record
            .as_ref()
            .filter(|record| record.machine.is_same(&self.machine))
    }

    pub(super) fn was_edited(&self, key: &str) -> bool {
        self.edited.iter().any(|edited| edited == key)
    }
}
