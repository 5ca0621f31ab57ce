//! `pvehatch join`.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Result;
use pvehatch_client::{Contexts, Error, IdentitySource, JoinOptions, read_input};
use pvehatch_proto::v1::Invite;
use pvehatch_proto::{InvalidInvite, text};

use super::identity;
use crate::{Context, Exit};

const INVITE_PREFIX: &str = "pvehatch1_";
const MAX_INVITE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// What `pvehatchd client add` printed, a file that holds it, or - for standard input
    ///
    /// Other users of this machine can see an argument, until the invite is spent.
    invite: String,

    /// Reach the node here, instead of at the addresses in the invite
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,

    /// Replace the identity that this machine has
    #[arg(long)]
    force: bool,

    /// Show what the invite is for, without spending it or reaching the node
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let invite = read_invite(&args.invite, ctx)?;
    let path = ctx.identity_path()?;
    if args.dry_run {
        let addresses = args.address.map_or(invite.addresses, |own| vec![own]);
        let would = serde_json::json!({ "dry_run": true, "client": invite.client, "addresses": addresses, "path": path.to_string_lossy() });
        ctx.show(&would, || {
            format!(
                "would join {} as client {:?}\nand write the identity to {}",
                addresses.join(" or "),
                invite.client,
                path.display()
            )
        });
        return Ok(Exit::Success);
    }
    let options = JoinOptions {
        address: args.address,
        replace: args.force,
    };
    let joined = pvehatch_client::join(&invite, &path, &options).await?;
    if let Some(name) = &ctx.named {
        let contexts = Contexts::of_user()?;
        match contexts.names()?.len() {
            1 => contexts.choose(name)?,
            _ => ctx.note(format!(
                "to make it the current context: pvehatch context use {name}"
            )),
        }
    } else if matches!(IdentitySource::from_env(), Ok(IdentitySource::Content(_))) {
        super::context::warn_if_shadowed(ctx, "the new identity");
    }
    let summary = identity::Summary::of(&joined, &IdentitySource::File(path.clone()));
    ctx.show(&summary, || {
        let nodes: Vec<_> = joined
            .nodes()
            .iter()
            .map(|node| node.name.as_str())
            .collect();
        format!(
            "joined {} as client {:?}\nthe identity is in {}",
            nodes.join(", "),
            joined.client(),
            path.display()
        )
    });
    Ok(Exit::Success)
}

/// An argument that is neither an invite nor a file may be most of an invite, so it is not shown.
fn read_invite(argument: &str, ctx: &Context) -> Result<Invite, Error> {
    let path = Path::new(argument);
    let text = if argument == "-" && io::stdin().is_terminal() {
        ctx.note("paste the invite, then press Enter:");
        let line = io::stdin().lines().next().transpose();
        line.map_err(|error| Error::io("read standard input", &error))?
            .unwrap_or_default()
    } else if argument == "-" || path.exists() {
        text::decode(&read_input(path, MAX_INVITE_BYTES)?)
            .map_err(|error| Error::invalid(format!("the invite's {error}")))?
    } else {
        return argument
            .parse()
            .map_err(|error: InvalidInvite| match error {
                InvalidInvite::NotAnInvite => {
                    Error::invalid(error.to_string()).hint("there is no file of that name either")
                }
                InvalidInvite::Damaged => Error::invalid(error.to_string()),
            });
    };
    // A saved terminal session or a mail has other words around the invite.
    let mut words = text
        .split_whitespace()
        .filter(|word| word.contains(INVITE_PREFIX));
    let lone = words
        .next()
        .filter(|_| words.next().is_none())
        .and_then(|word| word.parse().ok());
    lone.map_or_else(|| text.parse(), Ok)
        .map_err(|error: InvalidInvite| Error::invalid(error.to_string()))
}

/// The text without the invites in it. A usage error quotes the argument that it stumbled over.
pub fn mask_invites(text: &str) -> String {
    let mut parts = text.split(INVITE_PREFIX);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |masked, part| {
        let rest =
            part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        format!("{masked}{INVITE_PREFIX}…{rest}")
    })
}
