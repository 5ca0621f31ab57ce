//! Downloads and uploads of ISOs, templates and disk images, which go through the agent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use multer::{Field, Multipart};
use pvehatch_client::{Connection, Error, Options, Result, stub};
use pvehatch_proto::v1::image_service_client::ImageServiceClient;
use pvehatch_proto::v1::{ErrorReason, Image, ImageContent, Manifest, QueryUrlRequest};
use serde_json::json;
use tokio::sync::mpsc;

use super::tasks::items;
use super::{Call, Reply, unsupported};
use crate::Shared;

/// The most that may come before an upload's file, with room for the first reads of that.
const MAX_FORM_BYTES: usize = 2 << 20;

fn is_insecure(call: &Call) -> Result<bool> {
    Ok(call.flag("verify-certificates")? == Some(false))
}

pub async fn query_url(front: &Shared, node: &str, call: &Call) -> Result<Reply> {
    let request = QueryUrlRequest {
        url: call.required("url")?.to_owned(),
        insecure: is_insecure(call)?,
    };
    let query = |node: Connection| async move {
        Ok(stub!(ImageServiceClient, node)
            .query_url(request)
            .await?
            .into_inner())
    };
    let file = front.client.on_node(Some(node), query).await?;
    // bpg replaces a stored file whose size is not the server's, as that of an unpacked one never is.
    let size = file
        .size
        .filter(|_| !file.filename.as_deref().is_some_and(gets_unpacked));
    let mut data = json!({ "size": size, "filename": file.filename, "mimetype": file.mimetype });
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(Reply::data(data))
}

/// A packed tar may be a container's template, which is stored as it is.
fn gets_unpacked(name: &str) -> bool {
    pvehatch_client::image::without_packing(name).is_some_and(|stem| !stem.ends_with(".tar"))
}

/// What a download and an upload have in common.
fn image(node: &str, storage: &str, call: &Call) -> Result<Image> {
    let content = match call.required("content")? {
        "import" => ImageContent::Import,
        "iso" => ImageContent::Iso,
        "vztmpl" => ImageContent::Vztmpl,
        other => {
            return Err(unsupported(format!(
                "content must be import, iso or vztmpl, not {other:?}"
            )));
        }
    };
    let checksum = match call.get("checksum")? {
        Some(sum) => Some(format!("{}:{sum}", call.required("checksum-algorithm")?)),
        None => None,
    };
    Ok(Image {
        storage: storage.to_owned(),
        node: Some(node.to_owned()),
        content: content.into(),
        checksum,
        ..Image::default()
    })
}

/// The name that Proxmox would store a file under.
fn stored_name(given: &str) -> String {
    let name = given.rsplit(['/', '\\']).next().unwrap_or(given);
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-.+=_".contains(c),
        "_",
    )
}

pub async fn download(
    front: &Arc<Shared>,
    node: &str,
    storage: &str,
    call: &Call,
) -> Result<Reply> {
    let name = stored_name(call.required("filename")?);
    // The agent knows by itself whether, and how, a file is packed.
    let image = Image {
        url: Some(call.required("url")?.to_owned()),
        insecure: is_insecure(call)?,
        ..image(node, storage, call)?
    };
    let content = call.required("content")?;
    let volume = format!("{storage}:{content}/{name}");
    let list = Call::new(Method::GET, &["nodes", node, "storage", storage, "content"])
        .with("content", content);
    if items(front.forward(&list).await?.into_data()?)
        .iter()
        .any(|file| file["volid"] == volume)
    {
        // bpg's `overwrite_unmanaged` looks for these words of Proxmox's.
        let message = format!("refusing to override existing file '{volume}'");
        return Ok(Reply::from(&Error::new(
            ErrorReason::AlreadyExists,
            message,
        )));
    }
    let manifest = Manifest {
        images: [(name.clone(), image)].into(),
        ..Manifest::default()
    };
    front.client.plan(&manifest, &Options::default()).await?;
    let shared = Arc::clone(front);
    Ok(front.own_task(node, "download", &name, async move {
        shared.apply(&manifest).await
    }))
}

impl Shared {
    pub(crate) async fn apply(&self, manifest: &Manifest) -> Result<()> {
        self.notes
            .reports(self.client.apply(manifest, &Options::default()).await?)
    }
}

pub async fn upload(
    front: &Arc<Shared>,
    node: &str,
    storage: &str,
    query: &Call,
    content_type: Option<&str>,
    body: Incoming,
) -> Result<Reply> {
    let malformed = |error| {
        let cause = match error {
            multer::Error::StreamReadFailed(cause) => cause.to_string(),
            other => other.to_string(),
        };
        Error::invalid(format!("the upload is malformed: {cause}"))
    };
    let size = body
        .size_hint()
        .exact()
        .ok_or_else(|| Error::invalid("an upload needs a Content-Length"))?;
    let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(malformed)?;
    let (is_in_file, mut form_bytes) = (Arc::new(AtomicBool::new(false)), 0);
    let has_file = Arc::clone(&is_in_file);
    let chunks = body.into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        form_bytes += if has_file.load(Ordering::Relaxed) {
            0
        } else {
            chunk.len()
        };
        match form_bytes > MAX_FORM_BYTES {
            true => Err(io::Error::other("more than 2 MiB come before its file")),
            false => Ok(chunk),
        }
    });
    let (mut form, mut call) = (Multipart::new(chunks, boundary), query.clone());
    let (name, file) = loop {
        let field = form
            .next_field()
            .await
            .map_err(malformed)?
            .ok_or_else(|| Error::invalid("the upload has no file"))?;
        if let Some(name) = field.file_name() {
            break (stored_name(name), field);
        }
        let name = field.name().unwrap_or_default().to_owned();
        call = call.with(&name, field.text().await.map_err(malformed)?);
    };
    is_in_file.store(true, Ordering::Relaxed);

    let (sender, mut receiver) = mpsc::channel(4);
    tokio::spawn(pump(file, sender));
    let data = stream::poll_fn(move |context| receiver.poll_recv(context));
    let image = Image {
        replace: true,
        ..image(node, storage, &call)?
    };
    front.notes.reports([front
        .client
        .put_image_stream(node, &name, image, size, data)
        .await?])?;
    Ok(front.own_task(node, "imgcopy", "", async { Ok(()) }))
}

/// Reads on after a refusal, since a client that is cut off while it sends does not show the answer.
async fn pump(mut file: Field<'static>, sender: mpsc::Sender<io::Result<Bytes>>) {
    while let Some(chunk) = file.next().await {
        let has_failed = chunk.is_err();
        let _ = sender.send(chunk.map_err(io::Error::other)).await;
        if has_failed {
            break;
        }
    }
}

/// The same, for a body that is not wanted at all.
pub fn discard(mut body: Incoming) {
    tokio::spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_packed_file_gets_unpacked_unless_it_is_a_tar() {
        let names = ["a.raw.zstd", "a.img.XZ", "a.tar.zst", "a.qcow2"];
        assert_eq!(names.map(super::gets_unpacked), [true, true, false, false]);
    }
}
