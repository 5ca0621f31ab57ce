//! `client trust`: binds one of a client's identities to CI jobs.

use std::path::{Path, PathBuf};

use pvehatch_model::error::{Error, Result};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Change, OidcLogin};
use serde_json::json;

use super::view::describe_terms;
use super::{Addresses, ClientArgs, ClientView, audit};
use crate::cli::Context;
use crate::cli::context::read_small;
use crate::engine::Agent;
use crate::trust::oidc::{self, Binding, Keys};
use crate::trust::{Authority, ClientRecord, Clients};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ClientArgs,
    /// Exactly as its tokens have it, such as https://token.actions.githubusercontent.com or https://gitlab.com
    #[arg(long, value_name = "URL")]
    issuer: String,
    /// What a token must say, exactly. One must name your own project, such as repository=OWNER/NAME
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    claim: Vec<String>,
    /// Let these jobs read and plan, but change nothing
    #[arg(long)]
    read_only: bool,
    /// The identity that the jobs get. Its earlier binding is replaced [default: ci, or ci-read-only]
    #[arg(long, value_name = "NAME", value_parser = super::identity_name)]
    identity: Option<String>,
    /// What a token must have as its audience [default: pvehatch:CLUSTER:CLIENT]
    #[arg(long, value_name = "TEXT")]
    audience: Option<String>,
    /// Copy the issuer's keys from this JWK set, and never ask the issuer. Run it again when they change
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
}

pub fn run(agent: &Agent, context: &Context, args: &Args) -> Result<()> {
    let (host, name) = (&agent.host, &args.target.name);
    let cluster = agent.settings.cluster_name(&host.members()?);
    let audience = args
        .audience
        .clone()
        .unwrap_or_else(|| format!("pvehatch:{cluster}:{name}"));
    let keys = args.keys.as_deref().map(read_keys).transpose()?;
    let binding = Binding::new(&args.issuer, &audience, &args.claim, keys)?;
    let identity =
        args.identity
            .as_deref()
            .unwrap_or(if args.read_only { "ci-read-only" } else { "ci" });
    let authority = Authority::load_or_create(host)?;
    let login = OidcLogin {
        client: name.to_string(),
        identity: identity.to_owned(),
        audience: audience.clone(),
        addresses: args.addresses.resolve(agent)?,
        ca_fingerprint: authority.current.fingerprint()?.to_vec().into(),
    };

    let (clients, lock) = (Clients::of(host), host.lock_cluster()?);
    let (mut record, grant) = (clients.known(name)?, clients.grant(name)?);
    let is_wide = !(binding.names_a_branch() || args.read_only || grant.is_read_only());
    let before = describe(&record, identity);
    oidc::bind(&authority, &mut record, identity, binding, args.read_only)?;
    let change = Change::new(
        format!("identity {identity}"),
        before,
        describe(&record, identity),
    );
    if !args.target.dry_run {
        clients.save_record(&lock, name, &record)?;
        if change.before != change.after {
            audit("client trust", name, &change);
        }
    }
    drop(lock);

    let mut view = ClientView::new(name, Ok(record), Ok(grant));
    view.warnings.extend(is_wide.then(|| {
        WarningCode::AnyBranch
            .warning("no claim names a branch or an environment, so whoever can push a branch can change guests")
            .hint("add one such as --claim ref=refs/heads/main, or --read-only")
    }));
    context.warn(&view.warnings);
    context.note_dry_run(args.target.dry_run);
    if let Some(before) = change.before.filter(|it| Some(it) != change.after.as_ref()) {
        context.note(format_args!("This replaces what identity \"{identity}\" trusted: {before}. To keep both, use --identity."));
    }
    let word = (!args.target.dry_run).then(|| login.to_word());
    let result =
        json!({ "client": view, "identity": identity, "audience": audience, "oidc": word });
    let Some(word) = word else {
        return context.print(&result, &view);
    };
    context.note(format_args!("Set PVEHATCH_OIDC to this value, which is no secret. The job's token needs the audience {audience}"));
    context.print(&result, word)
}

fn read_keys(file: &Path) -> Result<Keys> {
    Keys::parse(&read_small(file, Keys::MOST_BYTES)?)
        .map_err(|cause| Error::invalid(format!("{}: {cause}", file.display())))
}

fn describe(record: &ClientRecord, identity: &str) -> Option<String> {
    let enrolment = record.identity(identity)?.enrolment.as_ref()?;
    Some(enrolment.binding.as_ref()?.describe() + &describe_terms(enrolment.terms))
}
