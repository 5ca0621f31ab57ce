//! Storing, listing and removing images.

mod list;
mod state;

use std::cell::Cell;
use std::time::{Duration, Instant};

use pvehatch_host::image::{
    Download, ImageFile, Publish, Published, Reuse, Room, Sender, StoredImage, Transfer, Upload,
};
use pvehatch_image::Form;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::image::Link;
use pvehatch_model::{Facts, Step};
use pvehatch_plan::image::{self, ImageSpec, Provenance};
use pvehatch_plan::{Staged, StagedImage};
use pvehatch_policy::Approved;
use pvehatch_proto::v1::{Change, ImageSource, QueryUrlResponse, Report, Warning};
use pvehatch_pve::{StorageId, VolumeId};

pub use self::list::list;
pub(super) use self::list::{each_folder, modify_time};
use self::state::{ImageState, Way, examine, fetcher, max_size};
pub(super) use self::state::{authorise, authorise_address, authorise_name};
use super::{Call, LockGuard, driver};

/// How often a transfer reports its progress, and checks that it may go on.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Checks and authorises, changes nothing, and stages what the file will be.
pub fn plan(call: &Call, key: &str, spec: &ImageSpec, staged: &mut Staged) -> Result<Report> {
    let state = examine(call, spec)?;
    let volume = &state.image_file.volume;
    if let Some((other, _)) = staged.image_at(volume) {
        return Err(Error::invalid(format!(
            "images {other} and {key} would both be {volume}"
        )));
    }
    let (report, image) = match (&state.way, &state.present) {
        (Way::Stored, Some(image)) => (image::report(key, volume), stored(image)),
        (way, present) => {
            check(call, state.step(spec))?;
            let mut report = spec.storing(key, volume, present.as_ref().map(StoredImage::summary));
            report.warnings.extend(state.warnings());
            report.needs_upload =
                matches!((way, &spec.from), (Way::Transfer, Provenance::Local(_)));
            let image = StagedImage {
                volume: volume.clone(),
                virtual_size: None,
                content_id: None,
            };
            (report, image)
        }
    };
    staged.add_image(key, image);
    Ok(report)
}

/// Stores the file unless it is there, and stages it.
pub fn apply(call: &Call, key: &str, spec: &ImageSpec, staged: &mut Staged) -> Result<Report> {
    let _lock = lock(call, &spec.storage, &spec.name)?;
    let before = examine(call, spec)?;
    let volume = &before.image_file.volume;
    let mut report = image::report(key, volume);
    if let Some(sha256) = make_ready(call, spec, &before)? {
        let publish = Publish {
            image_file: before.image_file.clone(),
            sha256,
            replace: spec.replace,
        };
        let approved = approve(call, spec, &before)?;
        let storing = spec.storing(
            key,
            volume,
            before.present.as_ref().map(StoredImage::summary),
        );
        call.actor.record_start(&storing, &storing.changes);
        match publish.run(call.host(), &approved)? {
            Published::Same => {}
            Published::Refused => return Err(image::name_is_taken(volume)),
            Published::Stored(warnings) => {
                report = storing;
                #[expect(
                    clippy::disallowed_methods,
                    reason = "the record on disk holds the code as text"
                )]
                let warning = |(code, message): (String, String)| Warning::new(&code, message);
                report.warnings = warnings
                    .into_iter()
                    .map(warning)
                    .chain(before.warnings())
                    .collect();
            }
        }
    }
    match call.host().image(&before.image_file)? {
        Some(image) if image.record.is_some() => {
            staged.add_image(key, stored(&image));
        }
        _ => {
            let message =
                format!("{volume} was stored, but reading back shows another file or none");
            report.error = Some(Error::new(Reason::NotApplied, message).into());
        }
    }
    Ok(report)
}

/// Gets the file ready to be published, and gives its source's SHA-256. `None` if it is stored.
fn make_ready(call: &Call, spec: &ImageSpec, state: &ImageState) -> Result<Option<String>> {
    let host = call.host();
    let source = match (&state.way, &spec.from) {
        (Way::Stored, _) => return Ok(None),
        (Way::Ready(source), _) => source.clone(),
        (Way::Reuse(from, source), _) => {
            let reuse = Reuse {
                from: from.clone(),
                to: state.image_file.clone(),
                source: source.clone(),
                room: Room::new(host, &state.image_file, &call.agent.settings.images),
            };
            reuse.run(host, &approve(call, spec, state)?)?;
            source.clone()
        }
        (Way::Transfer, Provenance::Url(link)) => {
            let _permit = call.agent.uploads.wait(call.claimant())?;
            let watcher = watcher(call, &state.image_file);
            let download = Download {
                transfer: transfer(call, spec, state, &watcher),
                link,
                address_id: spec.address_id().unwrap_or_default(),
                fetcher: fetcher(call, spec.insecure),
            };
            download.run(host, &approve(call, spec, state)?)?
        }
        (Way::Transfer, Provenance::Local(file)) => {
            let message = format!(
                "{} has not been uploaded, or another upload took its place",
                file.name
            );
            return Err(Error::new(Reason::PreconditionFailed, message).hint("run it again"));
        }
    };
    Ok(Some(source.sha256))
}

/// Takes in a client's file, and keeps it hidden until an apply names it.
pub fn upload(call: &Call, spec: &ImageSpec, sender: &dyn Sender) -> Result<ImageSource> {
    let Provenance::Local(file) = &spec.from else {
        return Err(Error::invalid("only an image with `file` can be uploaded"));
    };
    call.caller.require_storage(&spec.storage)?;
    let _lock = lock(call, &spec.storage, &spec.name)?;
    let _permit = call.agent.uploads.wait(call.claimant())?;
    let state = examine(call, spec)?;
    let watcher = watcher(call, &state.image_file);
    let upload = Upload {
        transfer: transfer(call, spec, &state, &watcher),
        size: file.size,
        is_stream: file.is_stream,
        sender,
    };
    upload.run(call.host(), &approve(call, spec, &state)?)
}

pub fn remove(call: &Call, volume: &VolumeId, force: bool, dry_run: bool) -> Result<Report> {
    let image_file = locate(call, volume)?;
    let mut report = image::report(image_file.file_name(), volume);
    let lock = || lock(call, &volume.storage(), image_file.file_name());
    let _lock = (!dry_run).then(lock).transpose()?;
    let present = call.host().image(&image_file)?;
    let before = present.as_ref().map(StoredImage::summary);
    let step = Step::RemoveImage {
        volume: volume.clone(),
        foreign: present.is_some_and(|it| it.is_foreign()),
    };
    report
        .changes
        .extend(before.map(|before| Change::new("content", Some(before), None)));
    check(call, step.clone())?;
    if !force && !report.changes.is_empty() {
        require_unused(call, volume)?;
    }
    if dry_run {
        return Ok(call.planned(report));
    }
    let approved = call.refreshed()?.approve(step)?;
    call.actor.record_start(&report, &report.changes);
    call.host().perform(approved)?;
    Ok(call.done(report))
}

/// A VM reads an ISO image at each start. Policy has seen that the caller may know of each such VM.
fn require_unused(call: &Call, volume: &VolumeId) -> Result<()> {
    if !volume.name().starts_with("iso/") {
        return Ok(());
    }
    let (references, path) = (call.references()?, call.host().volume(volume)?.identity());
    let Some(vmid) = references.volumes.get(&path).and_then(|it| it.first()) else {
        return Ok(());
    };
    let message = format!("{volume} is in a drive of VM {vmid}, which cannot start without it");
    Err(Error::new(Reason::InUse, message)
        .hint("first give that drive `iso: none`, or add --force"))
}

/// A stored image that the caller may import a disk from, and that is safe to hand to `qm`.
pub fn import_source(call: &Call, volume: &VolumeId) -> Result<StagedImage> {
    let image_file = locate(call, volume)?;
    let Some(image) = call.host().image(&image_file)? else {
        let message = format!("there is no image {volume} on node {}", call.host().node()?);
        return Err(Error::new(Reason::NotFound, message)
            .hint("`pvehatch image list` shows the images that each node has"));
    };
    let mut source = stored(&image);
    if image.record.is_none() {
        let _permit = call.worker_permit()?;
        source.virtual_size = Some(call.host().vet_image(&image_file)?.virtual_size);
    }
    Ok(source)
}

/// An archive holds files, and is no disk.
pub fn require_disk(image: StagedImage) -> Result<StagedImage> {
    let (content, name) = image.volume.name().split_once('/').unwrap_or_default();
    match Form::of(content, name).is_some_and(Form::is_archive) {
        true => Err(Error::invalid(format!(
            "{} is an archive, not a disk image",
            image.volume
        ))),
        false => Ok(image),
    }
}

pub fn query_url(call: &Call, link: &Link, insecure: bool) -> Result<QueryUrlResponse> {
    let _permit = call.worker_permit()?;
    fetcher(call, insecure).query(link)
}

/// One for all the extensions that a name may get.
fn lock<'a>(call: &'a Call, storage: &StorageId, name: &str) -> Result<LockGuard<'a>> {
    call.lock(format_args!(
        "image {storage}:{}",
        pvehatch_image::stem(name)
    ))
}

/// What policy would say, for a plan or a dry run.
fn check(call: &Call, step: Step) -> Result<()> {
    let steps = [step];
    let check = |facts: &Facts| pvehatch_policy::check(&call.caller, &steps, facts);
    driver::judged_afresh(call, check)
}

/// Under the grant as it is now, however long the call has waited.
fn approve(call: &Call, spec: &ImageSpec, state: &ImageState) -> Result<Approved> {
    call.refreshed()?.approve(state.step(spec))
}

fn locate(call: &Call, volume: &VolumeId) -> Result<ImageFile> {
    call.caller.require_storage(&volume.storage())?;
    call.host().image_file(volume)
}

fn stored(image: &StoredImage) -> StagedImage {
    let record = image.record.as_ref();
    StagedImage {
        volume: image.image_file.volume.clone(),
        virtual_size: record.map(|record| record.virtual_size),
        content_id: record
            .and_then(|record| record.content_id())
            .map(str::to_owned),
    }
}

fn transfer<'a>(
    call: &Call,
    spec: &ImageSpec,
    state: &ImageState,
    watcher: pvehatch_host::image::Watcher<'a>,
) -> Transfer<'a> {
    let settings = &call.agent.settings.images;
    Transfer {
        image_file: state.image_file.clone(),
        label: spec.label(),
        has_exact_name: spec.form.is_some(),
        checksum: state.checksum.clone(),
        max_size: max_size(call, spec),
        room: Room::new(call.host(), &state.image_file, settings),
        watcher,
    }
}

/// A transfer can resume, so it gives way to a revocation, and once it is no longer wanted.
fn watcher(call: &Call, image_file: &ImageFile) -> impl Fn(&str, u64, Option<u64>) -> Result<()> {
    let last = Cell::new(None::<Instant>);
    move |step, done, total| {
        let is_due = last
            .get()
            .is_none_or(|last| last.elapsed() >= WATCH_INTERVAL);
        if !is_due && done != 0 && Some(done) != total {
            return Ok(());
        }
        last.set(Some(Instant::now()));
        call.progress(
            format_args!("{step} {}", image_file.file_name()),
            done,
            total,
        );
        if call.agent.stopping.is_cancelled() {
            let message = format!("the agent stopped while {step} {}", image_file.file_name());
            return Err(Error::new(Reason::Unavailable, message));
        }
        call.claimant().require_wanted()?;
        match call.refreshed() {
            Ok(call) => call.caller.require_storage(&image_file.volume.storage()),
            // pve-cluster is restarting. The grant is read once more before the image appears.
            Err(error) if error.reason() == Reason::Unavailable => Ok(()),
            Err(error) => Err(error),
        }
    }
}
