//! `pvehatch context`.

use anyhow::Result;
use pvehatch_client::{Contexts, Identity, IdentitySource};
use pvehatch_proto::WarningCode;
use serde_json::json;

use super::identity::Summary;
use crate::output::table;
use crate::{Context, Exit};

#[derive(clap::Args)]
#[command(after_help = "`pvehatch join --context NAME INVITE` makes a context.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the contexts, without asking any node
    List,
    /// Make a context the current one
    Use {
        name: String,
        /// Check that there is such a context, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let contexts = Contexts::of_user()?;
    warn_if_shadowed(ctx, "the current context");
    let Command::Use { name, dry_run } = args.command else {
        return list(&contexts, ctx);
    };
    match dry_run {
        true => contexts.source(&name)?.load().map(drop)?,
        false => contexts.choose(&name)?,
    }
    let verb = if dry_run { "would be" } else { "is" };
    ctx.show(&json!({ "current": name, "dry_run": dry_run }), || {
        format!("the current context {verb} {name}")
    });
    Ok(Exit::Success)
}

pub fn warn_if_shadowed(ctx: &Context, shadowed: &str) {
    if let Some(variable) = IdentitySource::deciding_variable() {
        let message = format!("{variable} is set, so other commands use that and not {shadowed}");
        ctx.warn(&WarningCode::IdentityShadowed.warning(message));
    }
}

fn list(contexts: &Contexts, ctx: &Context) -> Result<Exit> {
    let mut errors = Vec::new();
    let current = contexts.current().map_err(|it| errors.push(it)).ok();
    let (mut listed, mut rows) = (Vec::new(), Vec::new());
    for name in contexts.names()? {
        let source = contexts.source(&name)?;
        let identity = source.load().map_err(|it| errors.push(it)).ok();
        let is_current = current.as_ref() == Some(&name);
        let mut entry = identity
            .as_ref()
            .map_or(json!({}), |it| json!(Summary::of(it, &source)));
        (entry["name"], entry["current"]) = (json!(name), json!(is_current));
        listed.push(entry);
        let mark = if is_current { "*" } else { "" };
        rows.push(
            [mark.to_owned(), name]
                .into_iter()
                .chain(identity.iter().flat_map(columns))
                .collect(),
        );
    }
    ctx.show(
        &json!({ "current": current, "contexts": listed, "errors": errors }),
        || match rows.is_empty() {
            true => "This machine has joined no cluster.".to_owned(),
            false => table(["CURRENT", "NAME", "CLUSTER", "CLIENT", "ADDRESS"], rows),
        },
    );
    Ok(ctx.failures(&errors))
}

fn columns(identity: &Identity) -> [String; 3] {
    let address = identity
        .nodes()
        .iter()
        .flat_map(|it| it.all_addresses())
        .next();
    [
        identity.cluster(),
        Some(identity.client()),
        address.map(String::as_str),
    ]
    .map(|it| it.unwrap_or("-").to_owned())
}
