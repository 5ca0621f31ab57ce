//! Switches on the content types that a grant needs: by a flag, or after a question.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr, stdin};

use pvehatch_model::error::{Error, Result};
use pvehatch_plan::doctor::storage::lacking;
use pvehatch_policy::grant::{Grant, Rule};
use pvehatch_proto::v1::{GrantEdit, Warning};
use pvehatch_proto::{WarningCode, edit_command};
use pvehatch_pve::StorageId;
use pvehatch_pve::storage::Content;

use crate::cli::Context;
use crate::engine::Call;

type Wanted = (StorageId, Content);

#[derive(Default, clap::Args)]
pub struct ContentFlags {
    /// Switch on a content type of a granted storage, and keep its others: local:snippets. The
    /// types are snippets, import, iso, vztmpl and images
    #[arg(long, value_name = "STORAGE:TYPE", value_parser = parse, help_heading = "Storages")]
    enable_content: Vec<Wanted>,
}

fn parse(text: &str) -> Result<Wanted, String> {
    let (storage, name) = text.split_once(':').ok_or("write it as local:snippets")?;
    let content =
        Content::from_name(name).filter(|it| !matches!(it, Content::Backup | Content::Rootdir));
    Ok((
        storage.parse::<StorageId>().map_err(|it| it.to_string())?,
        content.ok_or("the types are snippets, import, iso, vztmpl and images")?,
    ))
}

fn is_granted(grant: &Grant, storage: &StorageId) -> bool {
    grant.values(Rule::Storage).any(|it| it == storage.as_str())
}

impl ContentFlags {
    pub fn is_empty(&self) -> bool {
        self.enable_content.is_empty()
    }

    /// Call it before the grant is saved.
    pub fn check(&self, grant: &Grant) -> Result<()> {
        match self
            .enable_content
            .iter()
            .find(|(id, _)| !is_granted(grant, id))
        {
            Some((id, _)) => Err(Error::invalid(format!(
                "--enable-content: storage {id} is not in the grant"
            ))),
            None => Ok(()),
        }
    }

    /// The grant is saved by now, so what is left off is a warning.
    pub fn apply(
        &self,
        call: &Call,
        context: &Context,
        client: &str,
        [before, after]: [&Grant; 2],
        dry_run: bool,
    ) -> Result<Vec<Warning>> {
        let (mut wanted, mut warnings) = (self.enable_content.clone(), Vec::new());
        let warning = |message: String| WarningCode::ContentNotEnabled.warning(message);
        let known = needed(call, before)?;
        let mut offered = needed(call, after)?;
        offered
            .retain(|it| !known.contains(it) && wanted.iter().all(|(_, content)| *content != it.1));
        for (id, content) in offered {
            let message = format!("no storage in the grant holds {content} content");
            if !dry_run && agrees(context, &format!("{message}. Switch it on for {id}?")) {
                wanted.push((id, content));
            } else {
                let command =
                    edit_command(client, &[GrantEdit::content(id.as_str(), content.as_str())]);
                warnings.push(warning(message).hint(format!("to switch it on, run: {command}")));
            }
        }
        let (storages, mut changes) = (call.host().storages()?, BTreeMap::<_, Vec<_>>::new());
        for (id, content) in wanted {
            match storages.get(&id) {
                Some(storage) if storage.holds(content) => {}
                Some(storage) if storage.can_hold(content) => {
                    changes.entry(id).or_default().push(content)
                }
                Some(storage) => warnings.push(warning(format!(
                    "storage {id} is of type {}, which cannot hold {content}",
                    storage.kind
                ))),
                None => warnings.push(warning(format!("storage {id} does not exist"))),
            }
        }
        for (id, types) in changes {
            let names = Vec::from_iter(types.iter().map(|it| it.as_str())).join(" and ");
            match if dry_run {
                Ok(())
            } else {
                call.enable_content(&id, &types)
            } {
                Ok(()) if dry_run => {
                    context.note(format_args!("storage {id} would hold {names} too"))
                }
                Ok(()) => context.note(format_args!("storage {id} now holds {names} too")),
                Err(error) => warnings.push(warning(format!(
                    "storage {id} does not hold {names}: {}",
                    error.message()
                ))),
            }
        }
        Ok(warnings)
    }
}

/// Each type that the grant has a use for and none of its storages holds, with one that could.
fn needed(call: &Call, grant: &Grant) -> Result<Vec<Wanted>> {
    let storages = call.host().storages()?;
    let granted = Vec::from_iter(storages.iter().filter(|it| is_granted(grant, &it.id)));
    let has_use = |content| {
        !grant.is_read_only() && (content != Content::Snippets || grant.is_on(Rule::Snippet))
    };
    let lacking = lacking(&granted, call.host().node()?)
        .into_iter()
        .filter(|(content, _)| has_use(*content));
    Ok(lacking
        .filter_map(|(content, storage)| Some((storage?.id.clone(), content)))
        .collect())
}

/// Only a person at a terminal is asked.
fn agrees(context: &Context, question: &str) -> bool {
    if context.json || !stdin().is_terminal() || !stderr().is_terminal() {
        return false;
    }
    context.note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    stdin().read_line(&mut answer).is_ok() && matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}
