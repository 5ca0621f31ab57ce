//! A whole manifest: all of it is planned and authorised before the first change.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use pvehatch_model::Step;
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_plan::container::ContainerSpec;
use pvehatch_plan::image::ImageSpec;
use pvehatch_plan::snippet::SnippetSpec;
use pvehatch_plan::vm::{ImageRef, VmSpec};
use pvehatch_plan::{Manifest, Staged};
use pvehatch_proto::v1::{self, Report};
use pvehatch_pve::storage::Content;
use pvehatch_pve::{GuestKind, Vmid};

use super::container::ContainerJob;
use super::parts::Parts;
use super::refusal::{Rehearsal, completed};
use super::snippet::SnippetJob;
use super::started::Started;
use super::vm::{CloneAcross, VmJob};
use super::{Call, container, driver, image, in_parallel, snippet, vm};

/// How many guests of one manifest are changed at once.
const GUESTS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
enum FilePart<'a> {
    Image(&'a str, &'a ImageSpec),
    Snippet(&'a str, &'a SnippetSpec),
}

#[derive(Clone, Copy)]
enum GuestPart<'a> {
    Container(Vmid, &'a ContainerSpec),
    Vm(Vmid, &'a VmSpec),
}

impl FilePart<'_> {
    fn rehearse(self, all: &mut Rehearsal) {
        match self {
            Self::Image(_, spec) => {
                all.note(image::authorise(all.call, spec));
                all.note(image::authorise_address(all.call, spec));
                all.note(image::authorise_name(all.call, spec));
                all.content(&spec.storage, spec.content);
            }
            Self::Snippet(
                _,
                SnippetSpec {
                    volume,
                    content,
                    mode,
                    ..
                },
            ) => {
                let step = Step::WriteSnippet {
                    volume: volume.clone(),
                    content: content.clone(),
                    mode: *mode,
                    script: None,
                };
                all.judge(&[step], &Staged::default());
                all.content(&volume.storage(), Content::Snippets);
            }
        }
    }

    fn key(&self) -> &str {
        let (Self::Image(key, _) | Self::Snippet(key, _)) = self;
        key
    }

    fn path(self) -> [String; 2] {
        match self {
            Self::Image(key, _) => ["images".into(), key.into()],
            Self::Snippet(key, _) => ["snippets".into(), key.into()],
        }
    }
}

impl GuestPart<'_> {
    fn vmid(self) -> Vmid {
        match self {
            Self::Container(vmid, _) | Self::Vm(vmid, _) => vmid,
        }
    }

    fn started(self) -> Started {
        let (kind, vmid, wanted) = match self {
            Self::Container(vmid, spec) => (GuestKind::Container, vmid, spec.started),
            Self::Vm(vmid, spec) => (GuestKind::Vm, vmid, spec.started),
        };
        Started { kind, vmid, wanted }
    }

    /// Whether it names one of these files, given by their keys and their volume ids.
    fn uses(self, files: &BTreeSet<String>) -> bool {
        match self {
            Self::Container(_, spec) => spec
                .hookscript()
                .is_some_and(|it| files.contains(it.as_str())),
            Self::Vm(_, spec) => {
                let images = spec.imports().map(|(_, image)| match image {
                    ImageRef::Named(key) => key.as_str(),
                    ImageRef::Volume(volume) => volume.as_str(),
                });
                images.chain(spec.snippets()).any(|it| files.contains(it))
            }
        }
    }

    fn path(self) -> [String; 2] {
        match self {
            Self::Container(vmid, _) => ["containers".into(), vmid.to_string()],
            Self::Vm(vmid, _) => ["vms".into(), vmid.to_string()],
        }
    }
}

/// Every part with its planned report. A wave of guests needs only the waves before it.
struct ManifestPlan<'a> {
    files: Vec<(FilePart<'a>, Report)>,
    waves: Vec<Vec<(GuestPart<'a>, Report)>>,
}

/// `wait` is for the plan with which a client prepares an apply.
pub fn plan(call: &Call, manifest: &Manifest, wait: bool) -> Result<Vec<Report>> {
    let ManifestPlan { files, waves } = match wait {
        true => plan_after_earlier_calls(call, manifest)?,
        false => plan_all(call, manifest)?,
    };
    let guests = waves.into_iter().flatten().map(|(_, report)| report);
    Ok(files
        .into_iter()
        .map(|(_, report)| report)
        .chain(guests)
        .collect())
}

/// Tells `done` of each part as it ends, and of each that is not begun.
pub fn apply(call: &Call, manifest: &Manifest, done: &(dyn Fn(Report) + Sync)) -> Result<()> {
    // The plan of such a guest may be out of date before this call ends, however empty it is.
    let is_being_changed = call.guests_being_changed();
    let ManifestPlan { files, waves } = plan_after_earlier_calls(call, manifest)?;
    let parts = Parts::of(call);
    let finish = |path: [String; 2], report: Report| {
        let report = call.done(located(report, &path));
        let succeeded = report.error.is_none();
        done(report);
        succeeded
    };

    let changed_files = BTreeSet::from_iter(
        (files.iter().filter(|(_, report)| report.has_changes()))
            .flat_map(|(file, report)| [file.key().to_owned(), report.volume().to_owned()]),
    );
    let mut staged = Staged::default();
    for (file, planned) in files {
        let store = |call: &Call| match file {
            FilePart::Image(key, spec) => image::apply(&call.refreshed()?, key, spec, &mut staged),
            FilePart::Snippet(_, spec) => {
                driver::run(call, &mut SnippetJob::new(spec)).inspect(|report| {
                    if report.error.is_none() {
                        snippet::stage(spec, &mut staged);
                    }
                })
            }
        };
        finish(file.path(), parts.run(|| planned, store));
    }

    let failed = Mutex::new(BTreeSet::new());
    for wave in waves {
        let (changing, unchanged): (Vec<_>, _) = wave.into_iter().partition(|(guest, report)| {
            is_being_changed(guest.vmid())
                || guest.uses(&changed_files)
                || report.has_changes()
                || container::lacks_accounts(report)
        });
        unchanged.into_iter().for_each(|(_, report)| done(report));
        in_parallel(changing, GUESTS_AT_ONCE, |(guest, planned)| {
            let change = |call: &Call| {
                let settings = || apply_guest(call, guest, manifest, &staged, &failed);
                guest.started().around(call, settings)
            };
            let report = parts.run(|| planned, |call| call.holding_guest(guest.vmid(), change));
            if !finish(guest.path(), report) {
                failed.lock().insert(guest.vmid());
            }
        });
    }
    Ok(())
}

pub fn export(call: &Call, vmids: &[Vmid]) -> Result<v1::ExportResponse> {
    let (mut manifest, mut warnings) = (v1::Manifest::default(), Vec::new());
    for &vmid in vmids {
        call.claimant().require_wanted()?;
        let guest = call.guest(vmid)?;
        let (section, found) = match guest.kind() {
            GuestKind::Container => {
                let (settings, found) = container::export(call, &guest)?;
                manifest.containers.insert(vmid.get(), settings);
                ("containers", found)
            }
            GuestKind::Vm => {
                let (settings, found) = vm::export(call, &guest)?;
                manifest.vms.insert(vmid.get(), settings);
                ("vms", found)
            }
        };
        for mut warning in found {
            warning
                .field
                .splice(..0, [section.to_owned(), vmid.to_string()]);
            warnings.push(warning);
        }
    }
    Ok(v1::ExportResponse {
        manifest: Some(manifest),
        warnings,
    })
}

/// A guest's lock may be that of an earlier call's `qm create`, whose client has gone and is now
/// trying again. So a lock is an error only if it is still there once that call has ended.
fn plan_after_earlier_calls<'a>(call: &Call, manifest: &'a Manifest) -> Result<ManifestPlan<'a>> {
    let mut awaited = BTreeSet::new();
    loop {
        let error = match plan_all(call, manifest) {
            Err(error) if error.reason() == Reason::GuestLocked => error,
            other => return other,
        };
        match error.guest() {
            Some(vmid) if awaited.insert(vmid) => drop(call.lock_guest(vmid)?),
            _ => return Err(error),
        }
    }
}

fn plan_all<'a>(call: &Call, manifest: &'a Manifest) -> Result<ManifestPlan<'a>> {
    let call = &call.for_planning();
    // The parts after a refused one are still judged, so that one refusal lists all that is lacking.
    let mut refusals = Vec::new();
    let mut conclude = |[section, key]: [String; 2], result: Result<Report>| {
        match result.at(&key).at(&section) {
            Ok(report) => return Ok(call.planned(located(report, &[section, key]))),
            Err(error) if error.needs_edit() || !refusals.is_empty() => refusals.push(error),
            Err(error) => return Err(error),
        }
        Ok(Report::default())
    };
    let mut plan = ManifestPlan {
        files: Vec::new(),
        waves: Vec::new(),
    };
    let mut staged = Staged::default();
    let images = manifest
        .images
        .iter()
        .map(|(key, spec)| FilePart::Image(key, spec));
    let snippets = manifest
        .snippets
        .iter()
        .map(|(key, spec)| FilePart::Snippet(key, spec));
    for file in images.chain(snippets) {
        call.claimant().require_wanted()?;
        let result = match file {
            FilePart::Image(key, spec) => image::plan(call, key, spec, &mut staged),
            FilePart::Snippet(_, spec) => {
                snippet::stage(spec, &mut staged);
                driver::preview(call, &mut SnippetJob::new(spec))
            }
        };
        let result = result.map_err(|error| completed(call, error, |all| file.rehearse(all)));
        plan.files.push((file, conclude(file.path(), result)?));
    }
    for wave in waves(manifest)? {
        let planned = wave.into_iter().map(|guest| {
            call.claimant().require_wanted()?;
            let result = match guest {
                GuestPart::Container(vmid, spec) => {
                    ContainerJob::new(vmid, spec, manifest, &staged).preview(call)
                }
                GuestPart::Vm(vmid, spec) => {
                    match CloneAcross::of(call, vmid, spec, manifest, &staged) {
                        Some(mut job) => driver::preview(call, &mut job),
                        None => VmJob::new(vmid, spec, manifest, &staged).preview(call),
                    }
                }
            };
            let result = guest.started().preview(call, result);
            let rehearse = |all: &mut Rehearsal| match guest {
                GuestPart::Container(vmid, spec) => {
                    container::rehearse(all, vmid, spec, manifest, &staged)
                }
                GuestPart::Vm(vmid, spec) => vm::rehearse(all, vmid, spec, manifest, &staged),
            };
            let result =
                result.map_err(|error| completed(call, error, rehearse).about(guest.vmid()));
            Ok((guest, conclude(guest.path(), result)?))
        });
        plan.waves.push(planned.collect::<Result<_>>()?);
    }
    Error::all(refusals.into_iter().map(Err)).map(|()| plan)
}

fn apply_guest(
    call: &Call,
    guest: GuestPart,
    manifest: &Manifest,
    staged: &Staged,
    failed: &Mutex<BTreeSet<Vmid>>,
) -> Result<Report> {
    match guest {
        GuestPart::Container(vmid, spec) => {
            driver::run(call, &mut ContainerJob::new(vmid, spec, manifest, staged))
        }
        GuestPart::Vm(vmid, spec) => match spec
            .clone_source()
            .filter(|source| failed.lock().contains(source))
        {
            Some(source) => Err(Error::new(
                Reason::PreconditionFailed,
                format!("VM {vmid} was left alone, because its source, VM {source}, failed"),
            )),
            None => match CloneAcross::of(call, vmid, spec, manifest, staged) {
                Some(mut job) => driver::run(call, &mut job),
                None => driver::run(call, &mut VmJob::new(vmid, spec, manifest, staged)),
            },
        },
    }
}

/// Puts each clone into a later wave than its source.
fn waves(manifest: &Manifest) -> Result<Vec<Vec<GuestPart<'_>>>> {
    let containers = manifest.containers.iter();
    let mut waves = vec![
        containers
            .map(|(&vmid, spec)| GuestPart::Container(vmid, spec))
            .collect(),
    ];
    let mut left: BTreeMap<Vmid, &VmSpec> = manifest
        .vms
        .iter()
        .map(|(&vmid, spec)| (vmid, spec))
        .collect();
    while let Some((&first, _)) = left.first_key_value() {
        let is_ready = |spec: &VmSpec| {
            spec.clone_source()
                .is_none_or(|source| !left.contains_key(&source))
        };
        let wave: Vec<GuestPart> = left
            .iter()
            .filter(|(_, spec)| is_ready(spec))
            .map(|(&vmid, spec)| GuestPart::Vm(vmid, spec))
            .collect();
        if wave.is_empty() {
            let message = format!("VM {first} is a clone in a chain that leads back to itself");
            return Err(Error::invalid(message).at("create").at(first).at("vms"));
        }
        for guest in &wave {
            left.remove(&guest.vmid());
        }
        waves.push(wave);
    }
    Ok(waves)
}

/// Makes the report's manifest paths, which start at its own part, start at the top.
fn located(mut report: Report, path: &[String; 2]) -> Report {
    let changes = report.changes.iter_mut().map(|change| &mut change.field);
    let warnings = report.warnings.iter_mut().map(|warning| &mut warning.field);
    for field in changes
        .chain(warnings)
        .chain(report.error.iter_mut().map(|error| &mut error.field))
    {
        field.splice(..0, path.iter().cloned());
    }
    report
}
