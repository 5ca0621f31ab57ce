//! `pvehatch snippet`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use pvehatch_client::image::usable_name;
use pvehatch_client::manifest::schema::parse_octal;
use pvehatch_client::{Content, Merged};
use pvehatch_proto::v1::{Manifest, RemoveSnippetRequest, Snippet, StoredSnippet};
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
    /// Store a snippet, such as cloud-init user data, and print its volume id
    Put {
        /// The file, or - for standard input
        file: PathBuf,

        #[command(flatten)]
        to: Destination,

        /// Its mode in octal. An executable one needs the content to be an approved hookscript
        #[arg(long, value_parser = parse_octal)]
        mode: Option<u32>,

        /// Store it on every node, so that a guest that uses it starts on any of them
        #[arg(long, conflicts_with = "node")]
        all_nodes: bool,

        /// Overwrite a file of this name that pvehatch did not write
        #[arg(long)]
        replace: bool,
    },
    /// List the snippets that this client may use
    List(List),
    /// Delete a snippet that no guest uses
    #[group(skip)]
    Remove {
        #[command(flatten)]
        what: Remove,

        /// Delete it even if guests use it. They cannot start until it is back
        #[arg(long)]
        force: bool,

        /// Delete it on every node
        #[arg(long, conflicts_with = "node")]
        all_nodes: bool,
    },
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    match args.action {
        Action::Put {
            file,
            to,
            mode,
            all_nodes,
            replace,
        } => put(file, to, mode, all_nodes, replace, ctx).await,
        Action::List(args) => list(args, ctx).await,
        Action::Remove {
            what,
            force,
            all_nodes,
        } => remove(what, force, all_nodes, ctx).await,
    }
}

async fn put(
    file: PathBuf,
    to: Destination,
    mode: Option<u32>,
    all_nodes: bool,
    replace: bool,
    ctx: &Context,
) -> Result<Exit> {
    let name = to
        .name
        .or_else(|| usable_name(&file.file_name()?.to_string_lossy()));
    let name = name.context("give the snippet a name with --name")?;
    let snippet = Snippet {
        content: Some(Content::SNIPPET.read(&file)?.into()),
        storage: to.storage,
        node: to.node,
        mode,
        all_nodes,
        replace,
    };
    let snippets = [(name, snippet)].into();
    store(
        Manifest {
            snippets,
            ..Manifest::default()
        },
        to.dry_run,
        ctx,
    )
    .await
}

async fn list(args: List, ctx: &Context) -> Result<Exit> {
    let (client, storage) = (ctx.client()?, args.storage.as_deref());
    let Merged { value, failed } = client.list_snippets(args.nodes(), storage).await?;
    value.warnings.iter().for_each(|warning| ctx.warn(warning));
    let snippets = value.snippets;
    let row = |snippet: &StoredSnippet| {
        let users: Vec<String> = snippet.used_by.iter().map(u32::to_string).collect();
        vec![
            snippet.volume.clone(),
            holder(&snippet.node, snippet.shared),
            HumanBytes(snippet.size).to_string(),
            if snippet.executable { "yes" } else { "no" }.to_owned(),
            users.join(", "),
        ]
    };
    ctx.show(&json!({ "snippets": snippets, "errors": failed }), || {
        table(
            ["VOLUME", "NODE", "SIZE", "EXECUTABLE", "USED BY"],
            snippets.iter().map(row),
        )
    });
    Ok(ctx.failures(&failed))
}

async fn remove(args: Remove, force: bool, all_nodes: bool, ctx: &Context) -> Result<Exit> {
    let request = RemoveSnippetRequest {
        volume: args.volume_id("snippets")?,
        dry_run: args.dry_run,
        force,
    };
    if all_nodes {
        let removal = ctx.client()?.remove_snippet_everywhere_with(request);
        return Ok(ctx.reports(&removal.await?, args.dry_run));
    }
    let removal = ctx
        .client()?
        .remove_snippet_with(args.node.as_deref(), request);
    Ok(args.show(removal.await?, ctx))
}
