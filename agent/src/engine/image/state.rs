//! Finds an image's volume id and the cheapest way to it, asking servers as little as possible.

use pvehatch_model::error::Error;
use pvehatch_policy::Need;
use std::sync::OnceLock;

use pvehatch_host::image::{Fetcher, ImageFile, Room, StoredImage, rejection, verify};
use pvehatch_host::storage::Folder;
use pvehatch_image::{Algorithm, Checksum, Form, Format, Packing};
use pvehatch_model::Step;
use pvehatch_model::error::{At, Result};
use pvehatch_model::image::SourceFile;
use pvehatch_plan::image::{self, ImageSpec, Provenance};
use pvehatch_policy::download::{self, Destination};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::VolumeId;

use crate::engine::Call;

pub(super) struct ImageState {
    pub image_file: ImageFile,
    pub present: Option<StoredImage>,
    /// What the file must hash to.
    pub checksum: Option<Checksum>,
    pub way: Way,
    /// Other images of this name, which it does not replace because they have another format.
    pub namesakes: Vec<VolumeId>,
}

impl ImageState {
    /// What policy must approve.
    pub fn step(&self, spec: &ImageSpec) -> Step {
        Step::StoreImage {
            volume: self.image_file.volume.clone(),
            foreign: spec.replace && self.present.as_ref().is_some_and(StoredImage::is_foreign),
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.namesakes.iter().map(|other| {
            let volume = &self.image_file.volume;
            let message = format!("{volume} does not replace {other}, which has another format");
            WarningCode::NameShared.warning(message)
        })
    }
}

pub(super) enum Way {
    Stored,
    /// It has been uploaded or downloaded, and only needs its name.
    Ready(SourceFile),
    /// It is stored under another name.
    Reuse(ImageFile, SourceFile),
    Transfer,
}

pub(super) fn fetcher(call: &Call, insecure: bool) -> Fetcher<'_> {
    Fetcher {
        host: call.host(),
        settings: &call.agent.settings.images,
        caller: &call.caller,
        insecure,
        not_before: Default::default(),
    }
}

/// The node's limit, or the manifest's if that is lower.
pub(super) fn max_size(call: &Call, spec: &ImageSpec) -> u64 {
    let of_node = call.agent.settings.images.max_size.0;
    of_node.min(spec.max_size.unwrap_or(u64::MAX))
}

pub(super) fn examine(call: &Call, spec: &ImageSpec) -> Result<ImageState> {
    let host = call.host();
    authorise(call, spec)?;
    call.require_content(&spec.storage, spec.content)
        .at("storage")?;
    let folder = host
        .storage_folder(&spec.storage, spec.content)
        .at("storage")?;
    let is_url = matches!(spec.from, Provenance::Url(_));

    // Without `replace`, a download stays as it is, whatever its checksum file says by now.
    if is_url
        && spec.checksum_file.is_some()
        && !spec.replace
        && let Some(state) = find_stored(call, spec, &folder, None)?
    {
        return Ok(state);
    }
    let checksum = checksum(call, spec)?;
    if let Some(state) = find_stored(call, spec, &folder, checksum.as_ref())? {
        return Ok(state);
    }

    let name = match spec.form {
        Some(_) => spec.name.clone(),
        None => {
            let format = preview(call, spec, checksum.is_some())?.0;
            // qcow2 can hold any of the others.
            spec.file_name(format.map_or(Format::Qcow2, Format::stored_as))
        }
    };
    let image_file = ImageFile::new(&folder, &name)?;
    let present = host.image(&image_file)?;
    if let Some(record) = present.as_ref().and_then(|image| image.record.as_ref())
        && !spec.replace
        && spec.differs_from(
            record,
            checksum.as_ref(),
            preview(call, spec, checksum.is_some())?.1,
        )
    {
        return Err(image::name_is_taken(&image_file.volume));
    }
    let way = find_way(call, spec, &folder, &image_file, checksum.as_ref())?;
    let mut namesakes = Vec::new();
    let names = Format::STORABLE.map(|format| spec.file_name(format));
    for other in names.iter().filter(|other| **other != name) {
        let other = ImageFile::new(&folder, other)?;
        namesakes.extend(host.image(&other)?.map(|_| other.volume));
    }
    Ok(ImageState {
        image_file,
        present,
        checksum,
        way,
        namesakes,
    })
}

/// Needs no network, so it holds for an image that is stored already too.
pub(in crate::engine) fn authorise(call: &Call, spec: &ImageSpec) -> Result<()> {
    let admit = |host: String| download::admit(&call.caller, &Destination::Host(&host));
    let host = match &spec.from {
        Provenance::Url(link) => Some(link.host()),
        _ => None,
    };
    let checksum_host = spec.checksum_file.as_ref().map(|link| link.host());
    Error::all([
        call.caller.require_storage(&spec.storage).at("storage"),
        host.map_or(Ok(()), admit).at("url"),
        checksum_host.map_or(Ok(()), admit).at("checksum_file"),
    ])
}

/// What storing it will ask, for a storage that is not granted and so cannot show whether it is there.
pub(in crate::engine) fn authorise_name(call: &Call, spec: &ImageSpec) -> Result<()> {
    if call.caller.allows(Need::Storage(&spec.storage)) {
        return Ok(());
    }
    let name = match spec.form {
        Some(_) => spec.name.clone(),
        None => spec.file_name(Format::Qcow2),
    };
    call.caller
        .require(Need::Image(&name), format_args!("write image {name}"))
}

/// What a download will ask of a host that is given as an address, as far as that address tells.
pub(in crate::engine) fn authorise_address(call: &Call, spec: &ImageSpec) -> Result<()> {
    let Provenance::Url(link) = &spec.from else {
        return Ok(());
    };
    let host = &link.host();
    host.parse().map_or(Ok(()), |address| {
        download::admit(
            &call.caller,
            &Destination::Address {
                host,
                address,
                own_networks: &[],
            },
        )
    })
}

fn checksum(call: &Call, spec: &ImageSpec) -> Result<Option<Checksum>> {
    let checksum = match &spec.checksum_file {
        None => spec.checksum.clone(),
        Some(link) => {
            let fetch = || {
                let _permit = call.worker_permit()?;
                fetcher(call, spec.insecure).checksum(link, &spec.source_name())
            };
            Some(remembered(&spec.fetched_checksum, fetch).at("checksum_file")?)
        }
    };
    if let (Provenance::Local(file), Some(wanted)) = (&spec.from, &checksum)
        && wanted.algorithm() == Algorithm::Sha256
        && let Some(actual) = &file.sha256
    {
        verify(&file.name, wanted, actual)?;
    }
    Ok(checksum)
}

/// The source's format, where its start tells, and its packing.
fn preview<'a>(
    call: &Call,
    spec: &'a ImageSpec,
    is_guarded: bool,
) -> Result<(Option<Format>, Option<&'a str>)> {
    match &spec.from {
        _ if spec.form.is_some_and(Form::is_archive) => Ok((None, None)),
        Provenance::Local(file) => Ok((file.format, file.packing.as_deref())),
        Provenance::Url(link) => {
            let fetch = || {
                let _permit = call.worker_permit()?;
                fetcher(call, spec.insecure).preview(link, is_guarded)
            };
            let preview = remembered(&spec.fetched_preview, fetch).at("url")?;
            Ok((preview.format, preview.packing.map(Packing::as_str)))
        }
    }
}

fn remembered<T: Clone>(memory: &OnceLock<T>, fetch: impl FnOnce() -> Result<T>) -> Result<T> {
    match memory.get() {
        Some(known) => Ok(known.clone()),
        None => fetch().map(|fetched| memory.get_or_init(|| fetched).clone()),
    }
}

fn find_stored(
    call: &Call,
    spec: &ImageSpec,
    folder: &Folder,
    checksum: Option<&Checksum>,
) -> Result<Option<ImageState>> {
    // A local file's format is known, so a copy that was converted to another does not count.
    let format = match &spec.from {
        // It is sent in any case, and publishing it is what clears it away.
        Provenance::Local(file) if file.is_stream => return Ok(None),
        Provenance::Local(file) => file.format.map(Format::stored_as),
        Provenance::Url(_) => None,
    };
    let formats = format.map_or(Format::STORABLE.to_vec(), |only| vec![only]);
    let mut names = Vec::from_iter(formats.into_iter().map(|format| spec.file_name(format)));
    names.dedup();
    for name in names {
        let image_file = ImageFile::new(folder, &name)?;
        let present = call.host().image(&image_file)?;
        let record = present.as_ref().and_then(|image| image.record.as_ref());
        if record.is_some_and(|record| spec.source_in(record, checksum).is_some()) {
            let (checksum, way) = (checksum.cloned(), Way::Stored);
            return Ok(Some(ImageState {
                image_file,
                present,
                checksum,
                way,
                namesakes: Vec::new(),
            }));
        }
    }
    Ok(None)
}

fn find_way(
    call: &Call,
    spec: &ImageSpec,
    folder: &Folder,
    image_file: &ImageFile,
    checksum: Option<&Checksum>,
) -> Result<Way> {
    let host = call.host();
    if let Some(ready) = host.ready_image(image_file)
        && let Some(source) = spec.source_in(&ready, checksum)
    {
        return Ok(Way::Ready(source.clone()));
    }
    // An address without a checksum may lead to a newer file by now.
    let is_identified = match &spec.from {
        Provenance::Local(file) => file.sha256.is_some(),
        Provenance::Url(_) => checksum.is_some(),
    };
    if is_identified {
        for other in host.images_where(folder, |it| spec.source_in(it, checksum).is_some())? {
            let record = other
                .record
                .as_ref()
                .filter(|_| other.image_file.form == image_file.form);
            if let Some(source) = record.and_then(|record| spec.source_in(record, checksum)) {
                let address_id = spec.address_id();
                return Ok(Way::Reuse(
                    other.image_file,
                    SourceFile {
                        address_id,
                        ..source.clone()
                    },
                ));
            }
        }
    }
    let needed = match &spec.from {
        Provenance::Local(file) if file.size > max_size(call, spec) => {
            let error = pvehatch_image::Error::TooLarge(max_size(call, spec));
            return Err(rejection(&file.name, error));
        }
        Provenance::Local(file) => file
            .used_size
            .saturating_sub(host.spooled_bytes(image_file)),
        Provenance::Url(_) => 0,
    };
    Room::new(host, image_file, &call.agent.settings.images).require(needed)?;
    Ok(Way::Transfer)
}
