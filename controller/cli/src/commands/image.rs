//! `pvehatch image`.

use anyhow::Result;
use indicatif::HumanBytes;
use pvehatch_client::manifest::schema::parse_size;
use pvehatch_client::{Merged, image};
use pvehatch_proto::v1::{Image, Manifest, StoredImage};
use serde_json::json;

use super::stored::{Destination, List, Remove, holder, store};
use crate::output::table;
use crate::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a disk image, unpacked and vetted, and print its volume id
    Put(Put),
    /// List the images that this client may use
    List(List),
    /// Delete an image. Disks that were imported from it stay
    Remove(Remove),
}

#[derive(clap::Args)]
struct Put {
    /// A file on this machine, or an http or https address for the node to download
    #[arg(value_name = "FILE|URL")]
    source: String,

    #[command(flatten)]
    to: Destination,

    #[command(flatten)]
    checksum: Checksum,

    /// Overwrite an image of this name that has other content
    #[arg(long)]
    replace: bool,

    /// Refuse the image if it is larger than this once unpacked
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub(super) struct Checksum {
    /// The SHA-256 of the file as it is published, before any unpacking
    #[arg(long, value_name = "HEX", group = "checksum")]
    sha256: Option<String>,

    /// The SHA-512 of the file as it is published, before any unpacking
    #[arg(long, value_name = "HEX", group = "checksum")]
    sha512: Option<String>,

    /// A file such as SHA256SUMS that lists the checksum
    #[arg(long, value_name = "FILE|URL", group = "checksum")]
    checksum_file: Option<String>,
}

impl Checksum {
    pub(super) fn of(self, image: Image) -> Image {
        Image {
            sha256: self.sha256,
            sha512: self.sha512,
            checksum_file: self.checksum_file,
            ..image
        }
    }
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    match args.action {
        Action::Put(args) => put(args, ctx).await,
        Action::List(args) => list(args, ctx).await,
        Action::Remove(args) => remove(args, ctx).await,
    }
}

async fn put(args: Put, ctx: &Context) -> Result<Exit> {
    let (name, source) = image::from_source(&args.source);
    let image = Image {
        storage: args.to.storage,
        replace: args.replace,
        max_size: args.max_size,
        node: args.to.node,
        ..args.checksum.of(source)
    };
    let images = [(args.to.name.unwrap_or(name), image)].into();
    store(
        Manifest {
            images,
            ..Manifest::default()
        },
        args.to.dry_run,
        ctx,
    )
    .await
}

async fn list(args: List, ctx: &Context) -> Result<Exit> {
    let (client, storage) = (ctx.client()?, args.storage.as_deref());
    let Merged { value, failed } = client.list_images(args.nodes(), storage).await?;
    value.warnings.iter().for_each(|warning| ctx.warn(warning));
    let images = value.images;
    let row = |image: &StoredImage| {
        let size = |bytes| HumanBytes(bytes).to_string();
        vec![
            image.volume.clone(),
            holder(&image.node, image.shared),
            image.virtual_size.map_or("-".to_owned(), size),
            size(image.used_size),
        ]
    };
    ctx.show(&json!({ "images": images, "errors": failed }), || {
        table(
            ["VOLUME", "NODE", "DISK SIZE", "USED"],
            images.iter().map(row),
        )
    });
    Ok(ctx.failures(&failed))
}

async fn remove(args: Remove, ctx: &Context) -> Result<Exit> {
    let (node, volume) = (args.node.as_deref(), args.volume_id("import")?);
    let removal = ctx.client()?.remove_image(node, volume, args.dry_run);
    Ok(args.show(removal.await?, ctx))
}
