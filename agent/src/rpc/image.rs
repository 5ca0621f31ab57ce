//! `ImageService`, and a manifest's images.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::time::Duration;

use pvehatch_host::image::Sender;
use pvehatch_image::{Checksum, ChecksumError, Format, Piece};
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_plan::image::{ImageSpec, LocalFile, Provenance};
use pvehatch_proto::v1::image_service_server::{ImageService, ImageServiceServer};
use pvehatch_proto::v1::upload_image_request::Part;
use pvehatch_proto::v1::upload_image_response::Update;
use pvehatch_proto::v1::{
    self, ImageFormat, ImageSource, ListImagesRequest, ListImagesResponse, RemoveImageRequest,
    RemoveImageResponse, UploadImageRequest, UploadImageResponse,
};
use pvehatch_pve::{InvalidName, StorageId};
use tokio::runtime::Handle;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replier, Replies};
use crate::engine::{Call, image};

/// How long an upload may stay silent before it loses its permit.
const SILENCE: Duration = Duration::from_secs(60);
/// Before it answers an offer, a client hashes that much of its file, at least this fast.
const HASHED_PER_SECOND: u64 = 20 << 20;
/// Several pieces are in memory at once, so each must be far below the limit on requests.
const MAX_UPLOAD_MESSAGE: usize = 4 << 20;
/// Leaves room for the suffixes of the hidden files.
const LONGEST_NAME: usize = 200;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    let service = service!(ImageServiceServer, api);
    routes.add_service(service.max_decoding_message_size(MAX_UPLOAD_MESSAGE));
}

#[tonic::async_trait]
impl ImageService for Api {
    type UploadImageStream = Replies<UploadImageResponse>;

    async fn upload_image(
        &self,
        request: Request<Streaming<UploadImageRequest>>,
    ) -> Result<Response<Self::UploadImageStream>, Status> {
        self.streaming(request, |call, requests, replies| {
            let requests = RefCell::new(requests);
            let client = Client {
                call,
                requests,
                replies,
            };
            let Some(Part::Start(start)) = client.next(SILENCE)? else {
                return Err(out_of_order());
            };
            let spec = check(&start.name, start.image.unwrap_or_default())?;
            client.tell(Update::Uploaded(image::upload(call, &spec, &client)?));
            Ok(())
        })
    }

    async fn list_images(
        &self,
        request: Request<ListImagesRequest>,
    ) -> Result<Response<ListImagesResponse>, Status> {
        self.unary(request, |call, request| {
            let only = request.storage.map(|id| id.parse()).transpose()?;
            image::list(call, only.as_ref())
        })
        .await
    }

    async fn remove_image(
        &self,
        request: Request<RemoveImageRequest>,
    ) -> Result<Response<RemoveImageResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, request| {
                let report = Some(image::remove(
                    call,
                    &request.volume.parse()?,
                    request.dry_run,
                )?);
                Ok(RemoveImageResponse { report })
            },
        )
        .await
    }
}

/// The two streams of an upload, as blocking calls.
struct Client<'a> {
    call: &'a Call,
    requests: RefCell<Streaming<UploadImageRequest>>,
    replies: &'a Replier<UploadImageResponse>,
}

impl Client<'_> {
    fn next(&self, timeout: Duration) -> Result<Option<Part>> {
        let mut requests = self.requests.borrow_mut();
        let message = self
            .call
            .agent
            .stopping
            .run_until_cancelled(requests.message());
        let broken = |cause: &str| {
            Error::new(
                Reason::Unavailable,
                format!("the upload broke off: {cause}"),
            )
        };
        match Handle::current().block_on(async { tokio::time::timeout(timeout, message).await }) {
            Ok(Some(Ok(None))) => Ok(None),
            Ok(Some(Ok(Some(request)))) => request.part.map(Some).ok_or_else(out_of_order),
            Ok(Some(Err(status))) => Err(broken(status.message())),
            Ok(None) => Err(broken("the agent is stopping")),
            Err(_) => Err(broken("the client has stopped sending")),
        }
    }

    fn tell(&self, update: Update) {
        let update = Some(update);
        self.replies.send(UploadImageResponse { update });
    }
}

impl Sender for Client<'_> {
    fn offer(&self, kept: ImageSource) -> Result<u64> {
        let timeout = SILENCE + Duration::from_secs(kept.size / HASHED_PER_SECOND);
        self.tell(Update::Offer(kept));
        match self.next(timeout)? {
            Some(Part::ResumeAt(offset)) => Ok(offset),
            _ => Err(out_of_order()),
        }
    }

    fn next_piece(&self) -> Result<Option<Piece>> {
        match self.next(SILENCE)? {
            None => Ok(None),
            Some(Part::Data(data)) if !data.is_empty() => Ok(Some(Piece::Data(data))),
            Some(Part::Zeros(count @ 1..)) => Ok(Some(Piece::Zeros(count))),
            Some(_) => Err(out_of_order()),
        }
    }
}

fn out_of_order() -> Error {
    Error::invalid(
        "an upload is `start`, then `resume_at`, then `data` and `zeros` that are not empty",
    )
}

pub(super) fn check(key: &str, wire: v1::Image) -> Result<ImageSpec> {
    check_file_name("a name for an image", key)?;
    let storage = check_storage(&wire.storage)?;
    let from = match (wire.url, wire.file) {
        (Some(url), None) => Provenance::Url(url.parse().at("url")?),
        (None, Some(file)) => Provenance::Local(check_local(&file, wire.local).at("file")?),
        _ => {
            return Err(Error::invalid(format!(
                "image {key} needs one of `url` and `file`"
            )));
        }
    };
    let checksum = match (wire.sha256, wire.sha512, &wire.checksum_file) {
        (None, None, _) => None,
        (Some(hex), None, None) => Some(check_checksum(&hex, "SHA-256").at("sha256")?),
        (None, Some(hex), None) => Some(check_checksum(&hex, "SHA-512").at("sha512")?),
        _ => {
            let message = format!("image {key} takes only one of sha256, sha512 and checksum_file");
            return Err(Error::invalid(message));
        }
    };
    let checksum_file = wire.checksum_file.map(|address| address.parse());
    Ok(ImageSpec {
        stem: pvehatch_image::stem(key).to_owned(),
        format: Format::of_stored_name(key),
        storage,
        from,
        checksum,
        checksum_file: checksum_file.transpose().at("checksum_file")?,
        replace: wire.replace,
        max_size: wire.max_size,
        fetched_checksum: OnceLock::new(),
        fetched_preview: OnceLock::new(),
    })
}

fn check_local(path: &str, local: Option<v1::LocalImage>) -> Result<LocalFile> {
    let local = local.ok_or_else(|| Error::invalid("`file` needs `local`, which describes it"))?;
    let format = match local.format() {
        ImageFormat::Unspecified => None,
        ImageFormat::Raw => Some(Format::Raw),
        ImageFormat::Qcow2 => Some(Format::Qcow2),
        ImageFormat::Vmdk => Some(Format::Vmdk),
        ImageFormat::Vhd => Some(Format::Vhd),
        ImageFormat::Vhdx => Some(Format::Vhdx),
    };
    let sha256 = local.sha256.map(|hex| check_checksum(&hex, "SHA-256"));
    let name = pvehatch_image::base_name(path).chars();
    Ok(LocalFile {
        name: name.filter(|c| !c.is_control()).take(255).collect(),
        size: local.size,
        used_size: local.used_size.unwrap_or(local.size).min(local.size),
        format,
        packing: local.packing,
        sha256: sha256
            .transpose()?
            .map(|checksum| checksum.hex().to_owned()),
    })
}

fn check_checksum(text: &str, algorithm: &str) -> Result<Checksum> {
    let checksum = text.parse::<Checksum>().ok();
    checksum
        .filter(|checksum| checksum.algorithm() == algorithm)
        .ok_or_else(|| {
            Error::invalid(format!(
                "this is no {algorithm} checksum: {}",
                ChecksumError::Malformed
            ))
        })
}

pub(super) fn check_storage(id: &str) -> Result<StorageId> {
    if id.is_empty() {
        return Err(Error::invalid("`storage` is missing").hint("name a storage, such as local"));
    }
    id.parse::<StorageId>().at("storage")
}

/// `kind` reads like "a name for an image".
pub(super) fn check_file_name(kind: &'static str, name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    if starts_well && name.len() <= LONGEST_NAME && name.chars().all(is_allowed) {
        return Ok(());
    }
    let cause = "it takes up to 200 letters, digits and - _ . +, and starts with none of - . +";
    Err(InvalidName::new(kind, name, cause).into())
}
