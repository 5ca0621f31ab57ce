//! Gathers what the planner needs to know about one VM.

use std::collections::BTreeMap;

use pvehatch_host::random;
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_model::{Facts, Guest, Unfinished};
use pvehatch_plan::vm::{ImageRef, VmFacts, VmPlan, VmSpec};
use pvehatch_plan::{self as plan, Manifest, Staged, StagedImage};
use pvehatch_policy::{self as policy, Need};
use pvehatch_proto::v1;
use pvehatch_pve::config::Section;
use pvehatch_pve::qemu::{Drive, Entry, ImportMark, drives};
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::storage::Content;
use pvehatch_pve::{GuestKind, Slot, Vmid, VolumeId};

use crate::engine::look_up::script;
use crate::engine::{Call, image};

/// How many clones of clones one manifest may make. Each plans all of its sources anew.
const LONGEST_CHAIN: usize = 10;

/// One VM of one call.
#[derive(Clone, Copy)]
pub struct WantedVm<'a> {
    pub call: &'a Call,
    pub vmid: Vmid,
    pub spec: &'a VmSpec,
    pub staged: &'a Staged,
}

impl WantedVm<'_> {
    /// `None` if the VM is yet to be created here.
    pub fn guest(&self) -> Result<Option<Guest>> {
        let (host, vmid) = (self.call.host(), self.vmid);
        self.call.caller.require_guest(vmid)?;
        let guest = match self.unfinished()? {
            Some(_) => None,
            None => host.find_guest(vmid)?,
        };
        match (guest, &self.spec.create) {
            (Some(guest), _) if guest.kind() != GuestKind::Vm => Err(Error::invalid(format!(
                "guest {vmid} is a container, not a VM"
            ))),
            (Some(guest), create) => {
                // Until a creation ends, its config holds little but the lock, and no mark.
                if create.is_some() && guest.config.main().get("smbios1").is_none() {
                    guest.require_unlocked()?;
                }
                Ok(Some(guest))
            }
            (None, None) => Err(Error::new(
                Reason::GuestNotFound,
                format!("there is no VM {vmid}"),
            )
            .hint("to make it, give it `create`")),
            (None, Some(create)) => match &create.node {
                Some(node) if node != host.node()? => {
                    let message = format!("VM {vmid} is to be created on node {node}");
                    let error = v1::Error::new(Reason::WrongNode, message);
                    Err(v1::Error {
                        node: node.to_string(),
                        ..error
                    }
                    .into())
                }
                _ => Ok(None),
            },
        }
    }

    /// What an earlier `create` that died has left. The VM then counts as absent.
    pub fn unfinished(&self) -> Result<Option<Unfinished>> {
        match self.spec.create {
            Some(_) => self.call.host().unfinished_vm(self.vmid),
            None => Ok(None),
        }
    }

    pub fn plan(
        &self,
        guest: Option<&Guest>,
        ahead: Option<&Manifest>,
        known: &mut Facts,
    ) -> Result<VmPlan> {
        let (host, spec) = (self.call.host(), self.spec);
        let config = guest.map(|guest| &guest.config);
        let mut images = BTreeMap::new();
        for (slot, image) in spec.imports() {
            let found = self.image(image).or_else(|error| match error.reason() {
                Reason::NotFound => self.imported_already(guest, slot, image).ok_or(error),
                _ => Err(error),
            });
            let found = found.and_then(image::require_disk);
            images.insert(slot, found.at("image").at(slot).at("disks")?);
        }
        let source = spec.clone_source().filter(|_| guest.is_none());
        let source = source.map(|source| self.source(source, ahead, known));
        let ignition_stored = match (&spec.ignition, config) {
            (Some(wanted), Some(config)) => {
                String::from_utf8_lossy(config.bytes()).contains(&wanted.file_name(self.vmid))
                    && host
                        .holds_ignition(self.vmid, wanted.storage.as_ref(), &wanted.content)
                        .at("ignition")?
            }
            _ => false,
        };
        let resolv_conf = match guest {
            None => host.read("/etc/resolv.conf")?,
            Some(_) => None,
        };
        let unconverted = match (guest, &spec.create, spec.template) {
            (Some(guest), Some(_), Some(true)) => super::template::unconverted(host, guest)?,
            _ => Vec::new(),
        };
        let snippets = self.staged.snippets_for(spec);
        // Policy refuses one that is not granted or cannot be read, and says why.
        let hookscript = spec
            .value("hookscript")
            .and_then(|it| snippets.get(it).cloned().or(it.parse().ok()));
        let hookscript =
            hookscript.filter(|id| self.call.caller.allows(Need::Storage(&id.storage())));
        let found = |id: VolumeId| Some((id.clone(), script(host, &id, Some(self.staged)).ok()??));
        let source = source.transpose().at("clone").at("create")?;
        let present = config.map(|it| it.effective()).or_else(|| source.clone());
        let seed_files = self.seed_files(present.as_ref(), &snippets);
        let facts = VmFacts {
            vmid: self.vmid,
            config,
            source,
            seed_files,
            user_data_problem: &|content| Ok(self.call.review_user_data(content)?.problem),
            running: guest.is_some() && host.is_running(GuestKind::Vm, self.vmid)?,
            images,
            unconverted,
            snippets,
            scripts: hookscript.and_then(found).into_iter().collect(),
            dns: Dns::from_resolv_conf(&resolv_conf.unwrap_or_default()),
            ignition_stored,
            nonce: random()?,
            salt: random()?,
        };
        let mut planned = plan::vm::plan(spec, &facts)?;
        if guest.is_none()
            && let Some(left) = self.unfinished()?
        {
            plan::vm::discard_first(&mut planned.plan, self.vmid, left);
            known.guest.insert(self.vmid, Ok(None));
        }
        if guest.is_some() && spec.create.is_some() {
            // One that is yet to go to another node is `CloneAcross`'s.
            if let Some(left) = host.unplaced_vm(self.vmid)?.filter(|it| it.node.is_none()) {
                plan::vm::place_first(&mut planned.plan, self.vmid, left);
            }
        }
        if guest.is_some() && !planned.plan.steps.is_empty() {
            let mut strays = host.stray_volumes(self.vmid)?;
            strays.retain(|it| self.call.caller.allows(Need::Storage(&it.storage())));
            plan::vm::warn_of_strays(&mut planned.plan, self.vmid, &strays);
        }
        Ok(planned)
    }

    /// Only for warnings, so a file that is not granted or cannot be read is left out.
    fn seed_files(
        &self,
        present: Option<&Section>,
        named: &BTreeMap<String, VolumeId>,
    ) -> BTreeMap<String, Vec<u8>> {
        let wanted = self
            .spec
            .values
            .iter()
            .filter(|(it, _)| it.key() == "cicustom");
        let wanted = Vec::from_iter(
            wanted.map(|(it, value)| (it.property().unwrap_or_default(), value.as_str())),
        );
        if wanted.is_empty() && self.spec.ignition.is_none() {
            return BTreeMap::new();
        }
        let custom = Entry::parse(
            "cicustom",
            present
                .and_then(|it| it.get("cicustom"))
                .unwrap_or_default(),
        );
        let read = |(_, name): (&str, &str)| {
            let volume = named.get(name).cloned().or(name.parse().ok())?;
            policy::snippet::require_name(&self.call.caller, &volume).ok()?;
            let content = match self.staged.snippets.get(&volume) {
                Some(staged) => staged.content.clone(),
                None => self.call.host().snippet(&volume).ok()??.content?,
            };
            Some((volume.to_string(), content))
        };
        let parts = custom.iter().chain(wanted);
        parts
            .filter(|(part, _)| ["user", "vendor"].contains(part))
            .filter_map(read)
            .collect()
    }

    pub(super) fn image(&self, image: &ImageRef) -> Result<StagedImage> {
        match image {
            ImageRef::Named(key) => self.staged.images.get(key).cloned().ok_or_else(|| {
                Error::new(
                    Reason::NotFound,
                    format!("the manifest has stored no image {key:?}"),
                )
                .hint("name a key of `images`, or give a volume id: local:import/NAME.qcow2")
            }),
            ImageRef::Volume(volume) => match self.staged.image_at(volume) {
                Some((_, image)) => Ok(image.clone()),
                None if ["import/", "iso/"]
                    .iter()
                    .any(|it| volume.name().starts_with(it)) =>
                {
                    image::import_source(self.call, volume)
                }
                None => self.disk_of_a_guest(volume),
            },
        }
    }

    /// A disk outlasts its image, and moves to nodes that never had it.
    fn imported_already(
        &self,
        guest: Option<&Guest>,
        slot: Slot,
        image: &ImageRef,
    ) -> Option<StagedImage> {
        let (ImageRef::Volume(volume), key) = (image, slot.to_string()) else {
            return None;
        };
        let drive = Drive::parse(&key, guest?.config.effective().get(&key)?);
        let is_from_it = |mark: ImportMark| mark.is_same_name(&ImportMark::new(slot, volume, None));
        let is_kept = self.spec.disks.get(&slot)?.is_unmarked && !self.spec.removes(&key);
        let stays = is_kept || drive.import_mark().is_some_and(is_from_it);
        stays.then(|| StagedImage {
            volume: volume.clone(),
            virtual_size: None,
            content_id: None,
        })
    }

    /// Proxmox takes such a disk's format from its name, so a guest cannot plant a header in it.
    fn disk_of_a_guest(&self, id: &VolumeId) -> Result<StagedImage> {
        let (caller, host) = (&self.call.caller, self.call.host());
        let action = format!("copy {id} into VM {}", self.vmid);
        caller.require(Need::Storage(&id.storage()), &action)?;
        let volume = host.volume(id)?;
        if volume.content != Content::Images {
            return Err(Error::invalid(format!(
                "{id} is neither an image to import nor a VM's disk"
            ))
            .hint("store the file with `pvehatch image put`"));
        }
        policy::volume::require_owner(caller, &volume, true, &action)?;
        let owner = volume
            .owner
            .map(|owner| host.find_guest(owner))
            .transpose()?
            .flatten();
        if owner
            .as_ref()
            .is_some_and(|owner| owner.kind() != GuestKind::Vm)
        {
            return Err(Error::invalid(format!(
                "{id} is a container's volume, not a VM's disk"
            )));
        }
        let size = owner.and_then(|owner| {
            let mut drives = drives(owner.config.main()).map(|(_, drive)| drive);
            drives.find(|drive| drive.file() == id.as_str())?.size()
        });
        Ok(StagedImage {
            volume: id.clone(),
            virtual_size: size,
            content_id: None,
        })
    }

    /// The settings that a clone of `source` would get.
    pub(super) fn source(
        &self,
        source: Vmid,
        ahead: Option<&Manifest>,
        known: &mut Facts,
    ) -> Result<Section> {
        let Some((manifest, spec)) = ahead.and_then(|m| Some((m, m.vms.get(&source)?))) else {
            self.call.caller.require_template(source)?;
            let guest = self.source_guest(source)?;
            guest.require_unlocked()?;
            let settings = guest.config.main().clone();
            known.guest.insert(source, Ok(Some(guest)));
            return Ok(settings);
        };
        let action = format_args!("clone guest {source}");
        self.call.caller.require(Need::Guest(source), action)?;
        let sources = |spec: &&VmSpec| manifest.vms.get(&spec.clone_source()?);
        let earlier = std::iter::successors(Some(spec), sources);
        let mut clones = earlier.filter(|it| it.clone_source().is_some());
        if clones.nth(LONGEST_CHAIN - 1).is_some() {
            let message = format!("a manifest can chain at most {LONGEST_CHAIN} clones");
            return Err(Error::new(Reason::LimitExceeded, message));
        }
        let wanted = WantedVm {
            vmid: source,
            spec,
            ..*self
        };
        let planned = wanted.plan(wanted.guest()?.as_ref(), ahead, &mut Facts::default())?;
        let settings = planned.plan.outcome();
        known.supposed.insert(source, settings.clone());
        Ok(settings)
    }
}
