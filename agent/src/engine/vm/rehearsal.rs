//! Plans a VM that was refused, to find what else it lacks.

use pvehatch_model::Guest;
use pvehatch_plan::vm::{self as planner, ImageRef, VmFacts, VmSpec};
use pvehatch_plan::{Manifest, Staged, StagedImage};
use pvehatch_policy::Need;
use pvehatch_pve::config::{GuestConfig, Section};
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::storage::Content;
use pvehatch_pve::{GuestKind, Vmid, VolumeId};

use super::facts::WantedVm;
use crate::engine::refusal::Rehearsal;

pub(in crate::engine) fn rehearse(
    all: &mut Rehearsal,
    vmid: Vmid,
    spec: &VmSpec,
    manifest: &Manifest,
    staged: &Staged,
) {
    let call = all.call;
    let wanted = WantedVm {
        call,
        vmid,
        spec,
        staged,
    };
    let blank = || spec.create.is_none().then(|| blank_vm(vmid, spec));
    let guest = all.guest(GuestKind::Vm, vmid).or_else(blank);
    let source = spec
        .clone_source()
        .filter(|_| guest.is_none())
        .map(|source| {
            let found = wanted.source(source, Some(manifest), &mut all.facts);
            all.note(found).unwrap_or_else(|| {
                if !call.caller.allows(Need::Template(source)) {
                    all.leave_to_owner("--add-clone-of", source);
                }
                // Its disks are unknown, but not where they are to go.
                for storage in spec.create.iter().flat_map(|it| &it.storage) {
                    all.note(call.caller.require_storage(storage));
                    all.content(storage, Content::Images);
                }
                all.facts.supposed.insert(source, Section::default());
                Section::default()
            })
        });
    let images = spec.imports().filter_map(|(slot, image)| {
        Some((
            slot,
            all.note(wanted.image(image))
                .or_else(|| blank_image(image, manifest))?,
        ))
    });
    let facts = VmFacts {
        vmid,
        config: guest.as_ref().map(|it| &it.config),
        source,
        running: false,
        images: images.collect(),
        unconverted: Vec::new(),
        snippets: staged.snippets_for(spec),
        scripts: Default::default(),
        seed_files: Default::default(),
        user_data_problem: &|_| Ok(None),
        // A preset fails without any, and no grant depends on which.
        dns: Dns::from_resolv_conf(b"search invalid\nnameserver 192.0.2.1\n"),
        ignition_stored: false,
        nonce: Default::default(),
        salt: Default::default(),
    };
    let mut spec = spec.clone();
    let plan = loop {
        match planner::plan(&spec, &facts) {
            Ok(planned) => break planned.plan,
            Err(error) => match spec.without(&error.wire().field) {
                Some(rest) => spec = rest,
                None => return,
            },
        }
    };
    let before = guest.as_ref().map(|it| it.config.effective());
    let restart = manifest.restart && guest.is_some();
    all.facts.guest.insert(vmid, Ok(guest));
    all.review(
        GuestKind::Vm,
        vmid,
        &before.unwrap_or_default(),
        &plan,
        restart,
        staged,
    );
}

/// In the place of an image that was refused, or is yet to be stored.
fn blank_image(image: &ImageRef, manifest: &Manifest) -> Option<StagedImage> {
    let volume = match image {
        ImageRef::Volume(volume) => volume.clone(),
        ImageRef::Named(key) => {
            VolumeId::new(&manifest.images.get(key)?.storage, "import/image.raw").ok()?
        }
    };
    Some(StagedImage {
        volume,
        virtual_size: None,
        content_id: None,
    })
}

/// A blank has no disk beside which a cloud-init drive could go, so it is given one that stays.
fn blank_vm(vmid: Vmid, spec: &VmSpec) -> Guest {
    const SLOT: &str = "sata5";
    let is_named = spec.disks.keys().any(|it| it.to_string() == SLOT) || spec.removes(SLOT);
    let config =
        match is_named || spec.removes_cloud_init() || matches!(spec.cloud_init, Some(Some(_))) {
            true => String::new(),
            false => format!("{SLOT}: blank:vm-{vmid}-cloudinit,media=cdrom\n"),
        };
    Guest {
        vmid,
        config: GuestConfig::parse(GuestKind::Vm, config.as_bytes()),
    }
}
