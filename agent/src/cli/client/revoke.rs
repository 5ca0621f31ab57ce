//! `client revoke`.

use std::sync::Arc;
use std::time::Duration;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_plan::client_user::TokenWish;
use pvehatch_proto::v1::Change;

use super::regrant::{follow, held};
use super::{ClientArgs, ClientView, audit};
use crate::cli::Context;
use crate::engine::Agent;
use crate::trust::{ClientRecord, Clients, Validity};

const COMMAND: &str = "client revoke";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ClientArgs,
    /// End only this identity, and those that it has issued
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
}

pub fn run(agent: &Arc<Agent>, context: &Context, Args { target, identity }: &Args) -> Result<()> {
    let (clients, name) = (Clients::of(&agent.host), &target.name);
    let lock = agent.host.lock_cluster()?;
    let before = match clients.known(name) {
        Err(error) if error.reason() == Reason::DamagedFile && identity.is_none() => {
            ClientRecord::default()
        }
        known => known?,
    };
    let (mut after, mut key) = (before.clone(), "access".to_owned());
    // The audit log has a CI job's mark after the name.
    match identity.as_deref().and_then(|it| it.split('#').next()) {
        Some(identity) if before.identity(identity).is_none() => {
            let message = format!("client \"{name}\" has no identity {identity:?}");
            return Err(Error::new(Reason::NotFound, message).hint(format!(
                "`pvehatchd client show {name}` lists those that it has"
            )));
        }
        Some(identity) => {
            after.end(identity);
            key = format!("identity {identity}");
        }
        None => {
            after = ClientRecord::revoked_at(
                before
                    .revoked
                    .or(Some(Validity::starting_now(Duration::ZERO).issued)),
            )
        }
    }
    if !target.dry_run && after != before {
        clients.save_record(&lock, name, &after)?;
        audit(
            COMMAND,
            name,
            &Change::new(&key, Some("granted".into()), Some("revoked".into())),
        );
    }
    drop(lock);
    // Nothing tells whose a token is. The other identities' runs get new ones by themselves.
    if !target.dry_run {
        follow(agent, COMMAND, name, TokenWish::EndLeases)?;
    }
    let mut view = ClientView::new(name, Ok(after), clients.grant(name));
    if let (None, Ok(grant)) = (identity, clients.grant(name)) {
        view.warnings = held(agent, name, grant, None);
    }
    context.warn(&view.warnings);
    let what = identity
        .as_ref()
        .map_or(String::new(), |_| format!("{key} of "));
    let done = if target.dry_run { "would be" } else { "is" };
    context.print(&view, format_args!("{what}client {name} {done} revoked"))
}
