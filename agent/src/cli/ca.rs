//! `pvehatchd ca`: shows and rotates the cluster's certificate authority.

use std::fmt::Write;

use jiff::Timestamp;
use pvehatch_host::Host;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::v1::Change;
use serde_json::json;

use super::Context;
use crate::audit::Actor;
use crate::trust::{Authority, Clients, DEFAULT_IDENTITY, Generation};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the CA's generations, and the clients that each has certified
    Show,
    /// Make a new key. Every client moves over to it at its next call
    Rotate {
        /// Show the CA as it would be, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop trusting the keys from before the last rotation
    Retire {
        /// Do so although clients have not moved over. They must then enrol again
        #[arg(long)]
        force: bool,
        /// Show the CA as it would be, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    let agent = context.agent()?;
    let host = &agent.host;
    let dry_run = matches!(
        command,
        Command::Rotate { dry_run: true } | Command::Retire { dry_run: true, .. }
    );
    let authority = match command {
        Command::Show => Authority::load_or_create(host)?,
        Command::Rotate { dry_run } => change(host, "ca rotate", dry_run, Authority::rotate)?,
        Command::Retire { force, dry_run } => change(host, "ca retire", dry_run, |authority| {
            let mut behind = Vec::new();
            for generation in &authority.earlier {
                // Those that seem to have expired count too, because the clock may be wrong.
                behind.extend(clients_of(host, generation, Timestamp::MIN)?);
            }
            if !force && !behind.is_empty() {
                return Err(Error::new(Reason::InUse, format!("these clients have not moved over yet: {}", behind.join(", ")))
                    .hint("run any command as each, such as `pvehatch status`, revoke those that are gone, or lock them out with --force")
                    .hint("for CI jobs, run `pvehatchd client trust` again, and store the new PVEHATCH_OIDC"));
            }
            if authority.earlier.is_empty() {
                context.note("there is no earlier key to retire");
            }
            authority.retire();
            Ok(())
        })?,
    };

    context.note_dry_run(dry_run);
    let (mut generations, mut text) = (Vec::new(), String::new());
    for generation in authority.generations() {
        let Generation {
            name,
            created,
            expires,
            ..
        } = generation;
        let (clients, sha256) = (
            clients_of(host, generation, Timestamp::now())?,
            hex::encode(generation.fingerprint()?),
        );
        let current = *name == authority.current.name;
        let _ = write!(
            text,
            "{name} ({})\n  valid    {created} to {expires}\n  sha256   {sha256}\n  clients  {}\n",
            if current {
                "current"
            } else {
                "earlier, still trusted"
            },
            if clients.is_empty() {
                "none".to_owned()
            } else {
                clients.join(", ")
            },
        );
        generations.push(json!({
            "name": name, "current": current, "create_time": created, "expire_time": expires,
            "sha256": sha256, "clients": clients,
        }));
    }
    context.print(&json!({ "generations": generations }), text)
}

fn change(
    host: &Host,
    call: &str,
    dry_run: bool,
    edit: impl FnOnce(&mut Authority) -> Result<()>,
) -> Result<Authority> {
    let mut before = Authority::load_or_create(host)?;
    if dry_run {
        return edit(&mut before).map(|()| before);
    }
    let after = Authority::edit(host, edit)?;
    let names = |authority: &Authority| {
        let names: Vec<&str> = authority
            .generations()
            .map(|generation| generation.name.as_str())
            .collect();
        Some(names.join(", "))
    };
    if before != after {
        Actor::owner(call).record_change(
            "ca",
            &Change::new("generations", names(&before), names(&after)),
        );
    }
    Ok(after)
}

/// The identities that rest on this generation, and whose certificates are valid at this time.
fn clients_of(host: &Host, generation: &Generation, time: Timestamp) -> Result<Vec<String>> {
    let (clients, mut found) = (Clients::of(host), Vec::new());
    for client in clients.names()? {
        let record = clients.known(&client).unwrap_or_default();
        let resting = record.enrolments().filter(|(_, it)| {
            it.authority == generation.name
                && !it.has_ended(Timestamp::now())
                && (it.binding.is_some() || time <= it.certificate_expires)
        });
        found.extend(resting.map(|(identity, _)| match identity {
            DEFAULT_IDENTITY => client.to_string(),
            _ => format!("{client} ({identity})"),
        }));
    }
    Ok(found)
}
