//! `client apply`: grants from files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::grant::Grant;
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Change, Warning};
use serde::Serialize;
use serde_json::json;

use super::content::ContentFlags;
use super::regrant::Regrant;
use crate::audit::differences;
use crate::cli::Context;
use crate::cli::context::read_small;
use crate::engine::Agent;
use crate::trust::{ClientName, ClientRecord, Clients};

/// Every call of the client reads it.
const MOST_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The grants, each named NAME.toml. Other clients are left as they are
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Outcome<'a> {
    name: &'a ClientName,
    new: bool,
    changes: Vec<Change>,
    warnings: Vec<Warning>,
    #[serde(skip)]
    must_be_saved: bool,
}

pub fn run(agent: &Arc<Agent>, context: &Context, args: &Args) -> Result<()> {
    let untouched = |error: Error| error.hint("no grant was changed");
    let wanted = read_all(&args.files).map_err(untouched)?;
    let (clients, lock) = (Clients::of(&agent.host), agent.host.lock_cluster()?);
    let checked = wanted.iter().map(|(name, grant)| check(agent, name, grant));
    let mut checked = checked.collect::<Result<Vec<_>>>().map_err(untouched)?;
    for (regrant, outcome) in checked
        .iter()
        .filter(|(_, it)| it.must_be_saved && !args.dry_run)
    {
        let unfinished = |error: Error| {
            error.hint(format!(
                "the clients before {} have their new grants; run it again for the rest",
                outcome.name
            ))
        };
        regrant.save(&lock).map_err(unfinished)?;
        if outcome.new {
            clients
                .save_record(&lock, outcome.name, &ClientRecord::default())
                .map_err(unfinished)?;
        }
    }
    drop(lock);
    // One client's trouble must not keep another's tokens from being narrowed.
    let finished = Vec::from_iter(checked.iter_mut().map(|(regrant, outcome)| {
        outcome
            .warnings
            .extend(regrant.finish(context, &ContentFlags::default(), args.dry_run)?);
        context.warn(&outcome.warnings);
        Ok(())
    }));
    finished.into_iter().collect::<Result<()>>()?;
    context.note_dry_run(args.dry_run);
    let outcomes = Vec::from_iter(checked.into_iter().map(|(_, it)| it));
    let changed = outcomes.iter().any(|it| it.must_be_saved);
    let text = String::from_iter(outcomes.iter().map(Outcome::text));
    context.print(
        &json!({ "dry_run": args.dry_run, "changed": changed, "clients": outcomes }),
        text,
    )
}

/// Names every file that is wrong.
fn read_all(files: &[PathBuf]) -> Result<BTreeMap<ClientName, Grant>> {
    let (mut wanted, mut errors) = (BTreeMap::new(), Vec::new());
    for file in files {
        match read(file) {
            Ok((name, _)) if wanted.contains_key(&name) => {
                errors.push(Error::invalid(format!(
                    "{} is a second file for client {name}",
                    file.display()
                )));
            }
            Ok((name, grant)) => drop(wanted.insert(name, grant)),
            Err(error) => errors.push(error),
        }
    }
    let first = errors
        .into_iter()
        .reduce(|first, other| first.hint(format!("also: {}", other.message())));
    first.map_or(Ok(wanted), Err)
}

fn read(file: &Path) -> Result<(ClientName, Grant)> {
    let fault = |cause: String| Error::invalid(format!("{}: {cause}", file.display()));
    let name = file
        .file_name()
        .and_then(|it| it.to_str()?.strip_suffix(".toml"));
    let name =
        name.ok_or_else(|| fault("the file of client NAME must be called NAME.toml".to_owned()))?;
    let name = name
        .parse::<ClientName>()
        .map_err(|it| fault(it.to_string()))?;
    Ok((
        name,
        Grant::parse(&read_small(file, MOST_BYTES)?).map_err(fault)?,
    ))
}

fn check<'a>(
    agent: &'a Arc<Agent>,
    name: &'a ClientName,
    after: &Grant,
) -> Result<(Regrant<'a>, Outcome<'a>)> {
    let clients = Clients::of(&agent.host);
    let record = clients.record(name)?;
    let before = match record.as_ref().map(|_| clients.grant(name)) {
        Some(Err(error)) if error.reason() == Reason::DamagedFile => None,
        before => before.transpose()?,
    };
    let state = match &record {
        None => Some("is new"),
        Some(record) => record.revoked.map(|_| "stays revoked"),
    };
    let warning = state.map(|state| {
        let hint = format!(
            "to let someone in: pvehatchd client invite {name}, or pvehatchd client trust {name} …"
        );
        WarningCode::NoAccess
            .warning(format!(
                "client {name} {state}, so nobody can use its grant"
            ))
            .hint(hint)
    });
    let must_be_saved = before.as_ref() != Some(after);
    let regrant = Regrant::check(
        agent,
        "client apply",
        name,
        before.unwrap_or_default(),
        after.clone(),
    )?;
    let outcome = Outcome {
        name,
        new: record.is_none(),
        changes: differences(&regrant.before.summary(), &after.summary()),
        warnings: Vec::from_iter(warning),
        must_be_saved,
    };
    Ok((regrant, outcome))
}

impl Outcome<'_> {
    fn text(&self) -> String {
        let state = match (self.new, self.must_be_saved) {
            (true, _) => " (new)",
            (false, true) => "",
            (false, false) => ": unchanged",
        };
        let lines = self.changes.iter().flat_map(
            |Change {
                 key, before, after, ..
             }| {
                [('-', before), ('+', after)]
                    .map(|(sign, value)| Some(format!("  {sign} {key}: {}\n", value.as_ref()?)))
            },
        );
        format!(
            "client {}{state}\n{}",
            self.name,
            String::from_iter(lines.flatten())
        )
    }
}
