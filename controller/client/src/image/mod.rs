//! A manifest's images that are files on this machine.

mod file;
mod stream;
mod upload;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use pvehatch_image::without_packing;
use pvehatch_image::{Algorithm, Checksum, Form};
use pvehatch_proto::v1::image_service_client::ImageServiceClient;
use pvehatch_proto::v1::{Image, ImageContent, ListImagesRequest, Manifest, Report, ReportKind};

use self::file::LocalFile;
use crate::{Connection, Error, Options, Result, read_input, stub};

const MAX_CHECKSUM_FILE: usize = 4 << 20;

/// The local image files that a manifest names.
#[derive(Debug, Default)]
pub struct LocalImages(BTreeMap<String, LocalFile>);

impl LocalImages {
    /// Finds the files, and puts into the manifest what a node needs in order to plan without them.
    pub async fn resolve(manifest: &mut Manifest, options: &Options) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (name, image) in &mut manifest.images {
            let at = |key| move |error: Error| error.at(["images", name, key]);
            read_checksum_file(image, &options.base_dir).map_err(at("checksum_file"))?;
            image.local = None;
            // A template's wrong name is the node's to explain.
            let is_archive = image.content() == ImageContent::Vztmpl
                || Form::of(image.content().folder(), name).is_some_and(Form::is_archive);
            let Some(path) = &mut image.file else {
                continue;
            };
            let file = LocalFile::open(options.base_dir.join(&path)).map_err(at("file"))?;
            image.local = Some(file.describe(is_archive).map_err(at("file"))?);
            // The node needs no more than the name, and it goes into the node's log.
            *path = pvehatch_image::base_name(path).to_owned();
            files.insert(name.clone(), file);
        }
        Ok(Self(files))
    }

    /// Without local files, an apply on one node needs no plan first.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hashes those files that a node may have already. `manifest` is that node's share.
    ///
    /// Any other file is hashed only once, by the node, as it arrives.
    pub async fn describe(
        &self,
        node: &Connection,
        manifest: &mut Manifest,
        options: &Options,
    ) -> Result<()> {
        let is_alone = manifest.images.len() == 1;
        let mut listed = BTreeMap::new();
        for (name, image) in &mut manifest.images {
            let (Some(file), Some(local)) = (self.0.get(name), &mut image.local) else {
                continue;
            };
            let (storage, content) = (&image.storage, image.content);
            let sizes = |name| source_sizes(node, storage, content, name);
            // Terraform asks for each image apart, and most are there under their own names.
            let is_likely = is_alone && sizes(Some(name)).await.contains(&local.size)
                || match listed.entry((storage.clone(), content)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => place.insert(sizes(None).await),
                }
                .contains(&local.size);
            if is_likely {
                local.sha256 = Some(file.sha256(&options.observer).await?);
            }
        }
        Ok(())
    }

    /// Sends a node the files that its plan asks for, and notes in its share what arrived.
    pub async fn upload(
        &self,
        node: &Connection,
        manifest: &mut Manifest,
        plan: &[Report],
        options: &Options,
    ) -> Result<()> {
        let is_wanted =
            |report: &&Report| report.kind() == ReportKind::Image && report.needs_upload;
        for Report { name, .. } in plan.iter().filter(is_wanted) {
            let (Some(file), Some(image)) = (self.0.get(name), manifest.images.get_mut(name))
            else {
                continue;
            };
            let uploaded = upload::upload(node, name, image, file, &options.observer).await;
            let sha256 = uploaded.map_err(|error| error.at(["images", name]))?;
            image.local.get_or_insert_default().sha256 = Some(sha256);
        }
        Ok(())
    }
}

/// The sizes of the files from which a storage's images were made, or only those of one name.
async fn source_sizes(
    node: &Connection,
    storage: &str,
    content: i32,
    name: Option<&String>,
) -> BTreeSet<u64> {
    let request = ListImagesRequest {
        storage: Some(storage.to_owned()),
        content,
        name: name.cloned(),
    };
    let listed = stub!(ImageServiceClient, node).list_images(request).await;
    // If the storage cannot be used, the plan says so, and says where in the manifest.
    let stored = listed.into_iter().flat_map(|it| it.into_inner().images);
    stored.flat_map(|it| it.sources).map(|it| it.size).collect()
}

/// The manifest entry for a path or an address on a command line, and a name to store it under.
pub fn from_source(source: &str) -> (String, Image) {
    let mut image = Image::default();
    *(if is_address(source) {
        &mut image.url
    } else {
        &mut image.file
    }) = Some(source.to_owned());
    let file_name = source_name(&image);
    let mut stem = file_name.as_str();
    // An extension that stayed would be taken as a wish for that format.
    while pvehatch_image::stem(stem) != stem {
        stem = pvehatch_image::stem(stem);
    }
    (
        usable_name(stem).unwrap_or_else(|| "image".to_owned()),
        image,
    )
}

/// [`from_source`] for any content type. An ISO image and a template keep their endings.
pub fn from_source_as(source: &str, content: ImageContent) -> (String, Image) {
    let (stem, mut image) = from_source(source);
    image.set_content(content);
    let whole = usable_name(&source_name(&image)).unwrap_or_default();
    let name = match content {
        ImageContent::Unspecified | ImageContent::Import => stem,
        ImageContent::Vztmpl => whole,
        ImageContent::Iso => {
            let is_listed = |name: &&String| Form::of(content.folder(), name).is_some();
            [&whole, &stem]
                .into_iter()
                .find(is_listed)
                .cloned()
                .unwrap_or_else(|| match pvehatch_image::is_named_like_a_disk(&whole) {
                    true => format!("{stem}.img"),
                    false => format!("{stem}.iso"),
                })
        }
    };
    (name, image)
}

/// Whether a path or an address is an ISO image, packed or not: by its name or, for a file on this
/// machine whose name does not tell, by its start.
pub fn is_iso(source: &str) -> bool {
    let (_, image) = from_source(source);
    let name = source_name(&image);
    let by_content = |path: String| {
        let file = LocalFile::open(path.into()).ok()?.reader().ok()?;
        Some(pvehatch_image::preview_file(file).ok()?.is_iso)
    };
    pvehatch_image::is_named_like_an_iso(&name)
        || !pvehatch_image::is_named_like_a_disk(&name)
            && image.file.and_then(by_content) == Some(true)
}

/// A file's name without what a volume id cannot hold: `my disk (1)` gives `my_disk_1`.
pub fn usable_name(name: &str) -> Option<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.+".contains(c));
    let name = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_");
    let name: String = name
        .trim_start_matches(['-', '.', '+'])
        .chars()
        .take(200)
        .collect();
    (!name.is_empty()).then_some(name)
}

fn is_address(text: &str) -> bool {
    let is_scheme = |word: &str| word.len() > 1 && word.chars().all(|c| c.is_ascii_alphanumeric());
    text.trim_start()
        .split_once("://")
        .is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// The name under which a checksum file lists the image. It never holds a part of a credential.
fn source_name(image: &Image) -> String {
    let Some(url) = &image.url else {
        return pvehatch_image::base_name(image.file.as_deref().unwrap_or_default()).to_owned();
    };
    let before_query = url.trim().split(['?', '#']).next().unwrap_or_default();
    let path = before_query.splitn(4, '/').nth(3).unwrap_or_default();
    let name = percent_encoding::percent_decode_str(pvehatch_image::base_name(path));
    name.decode_utf8_lossy().into_owned()
}

/// Replaces a `checksum_file` on this machine by the checksum that it gives.
fn read_checksum_file(image: &mut Image, base_dir: &Path) -> Result<()> {
    let is_the_only_one =
        image.sha256.is_none() && image.sha512.is_none() && image.checksum.is_none();
    let Some(path) = image
        .checksum_file
        .take_if(|path| is_the_only_one && !is_address(path))
    else {
        return Ok(());
    };
    let bytes = read_input(&base_dir.join(&path), MAX_CHECKSUM_FILE)?;
    let unusable =
        |cause: String| Error::invalid(format!("cannot use checksum file {path}: {cause}"));
    let text = pvehatch_proto::text::decode(&bytes).map_err(|cause| unusable(cause.to_string()))?;
    let checksum = Checksum::find(&text, &path, &source_name(image))
        .map_err(|cause| unusable(cause.to_string()))?;
    let hex = Some(checksum.hex().to_owned());
    match checksum.algorithm() {
        Algorithm::Sha256 => image.sha256 = hex,
        Algorithm::Sha512 => image.sha512 = hex,
        _ => image.checksum = Some(checksum.to_tagged()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_gives_a_usable_name_without_extensions_or_secrets() {
        for (source, name, is_url) in [
            ("out/haos_ova-16.0.qcow2.xz", "haos_ova-16.0", false),
            ("C:\\My VMs\\-disk é (1).raw.VHDX", "disk_1", false),
            ("https://example.org/a/b%201.img?sig=x/secret", "b_1", true),
            ("https://me:secret@example.org", "image", true),
        ] {
            let (found, image) = from_source(source);
            assert_eq!((found.as_str(), image.url.is_some()), (name, is_url));
        }
    }
}
