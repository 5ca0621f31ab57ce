//! The one way in which a command changes a grant, and `client edit`.

use std::sync::Arc;

use pvehatch_host::ClusterLock;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_plan::client_user::TokenWish;
use pvehatch_plan::doctor::storage::overlapping_roots;
use pvehatch_policy::api::require_api;
use pvehatch_policy::grant::{Grant, Rule};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;

use super::content::ContentFlags;
use super::grant_flags::GrantFlags;
use super::lookups::LookupFlags;
use super::{ClientArgs, ClientView};
use crate::audit::{record_grant, record_hand_edit};
use crate::cli::Context;
use crate::cli::context::owners_call;
use crate::engine::Agent;
use crate::engine::api_access::{follow_grant, oldest_container};
use crate::engine::held::still_held;
use crate::trust::{ClientName, Clients};

#[derive(clap::Args)]
pub struct EditArgs {
    #[command(flatten)]
    target: ClientArgs,
    #[command(flatten)]
    grant: GrantFlags<true>,
    #[command(flatten)]
    lookups: LookupFlags,
    #[command(flatten)]
    content: ContentFlags,
}

pub fn edit(agent: &Arc<Agent>, context: &Context, args: &EditArgs) -> Result<()> {
    let EditArgs {
        target,
        grant: flags,
        lookups,
        content,
    } = args;
    let (clients, name) = (Clients::of(&agent.host), &target.name);
    if flags.is_empty() && lookups.is_empty() && content.is_empty() {
        return Err(Error::invalid("no change was named")
            .hint("`pvehatchd client edit --help` lists the flags"));
    }
    let lock = agent.host.lock_cluster()?;
    let (record, before) = (clients.known(name)?, clients.grant(name)?);
    let mut after = before.clone();
    flags.apply_to(&mut after)?;
    if before.is_on(Rule::Image) && !after.is_on(Rule::Image) {
        return Err(Error::invalid(
            "--remove-image: a grant that names no image may write them all",
        )
        .hint(
            "add another pattern in the same command, or --add-image '*' if that is what you want",
        ));
    }
    let mut warnings = lookups.apply_to(&agent.host, &mut after)?;
    content.check(&after)?;
    let regrant = Regrant::check(agent, "client edit", name, before, after)?;
    if !target.dry_run && regrant.after != regrant.before {
        regrant.save(&lock)?;
    }
    drop(lock);
    warnings.extend(regrant.finish(context, content, target.dry_run)?);
    context.note_dry_run(target.dry_run);
    let mut view = ClientView::new(name, Ok(record), Ok(regrant.after));
    context.warn(&warnings);
    view.warnings = warnings;
    context.print(&view, &view)
}

/// A change of one grant that has passed its checks.
pub struct Regrant<'a> {
    agent: &'a Arc<Agent>,
    command: &'a str,
    pub name: &'a ClientName,
    pub before: Grant,
    pub after: Grant,
    overlaps: Vec<Warning>,
}

impl<'a> Regrant<'a> {
    pub fn check(
        agent: &'a Arc<Agent>,
        command: &'a str,
        name: &'a ClientName,
        before: Grant,
        after: Grant,
    ) -> Result<Self> {
        check_api(agent, name, &before, &after)?;
        let overlaps = overlaps(agent, &before, &after)?;
        Ok(Self {
            agent,
            command,
            name,
            before,
            after,
            overlaps,
        })
    }

    pub fn save(&self, lock: &ClusterLock) -> Result<()> {
        let (host, name) = (&self.agent.host, self.name);
        if Clients::of(host).names()?.contains(name) {
            record_hand_edit(host, lock, name)?;
        }
        host.save_grant(lock, name.as_str(), &self.after)?;
        record_grant(host, lock, name, self.command)
    }

    /// Call it without the lock: a question can wait for long, and other nodes need that.
    pub fn finish(
        &self,
        context: &Context,
        content: &ContentFlags,
        dry_run: bool,
    ) -> Result<Vec<Warning>> {
        let Self {
            agent,
            command,
            name,
            before,
            after,
            ..
        } = self;
        if !dry_run {
            let tokens = if after.narrows(before) {
                TokenWish::EndLeases
            } else {
                TokenWish::Nothing
            };
            follow(agent, command, name, tokens)?;
        }
        let (mut warnings, call) = (self.overlaps.clone(), owners_call(agent, command));
        warnings.extend(content.apply(&call, context, name.as_str(), [before, after], dry_run)?);
        if !after.includes(before) {
            warnings.extend(held(agent, name, before.clone(), Some(after.clone())));
        }
        Ok(warnings)
    }
}

/// Refuses a new `--api` that could not be used. Narrowing a grant that has it is never refused.
fn check_api(agent: &Agent, name: &ClientName, before: &Grant, after: &Grant) -> Result<()> {
    if before.is_on(Rule::Api) || !after.is_on(Rule::Api) {
        return Ok(());
    }
    let caller = agent.host.caller(name.as_str(), after.clone())?;
    require_api(&caller, oldest_container(&agent.host)?).map_err(|error| {
        Error::new(Reason::PreconditionFailed, error.message())
            .hint("upgrade that node, or add --privileged, which amounts to root on the node")
    })
}

pub fn follow(agent: &Arc<Agent>, call: &str, name: &ClientName, tokens: TokenWish) -> Result<()> {
    follow_grant(&owners_call(agent, call), name.as_str(), tokens).map_err(|error| {
        error
            .hint("the change is saved, but the client's API tokens may still have their rights")
            .hint("a running agent keeps trying to take them away")
    })
}

/// For each new bind root that overlaps a storage.
fn overlaps(agent: &Agent, before: &Grant, after: &Grant) -> Result<Vec<Warning>> {
    let new = after
        .values(Rule::BindRoot)
        .filter(|root| before.values(Rule::BindRoot).all(|it| it != *root));
    let found = overlapping_roots(new, &agent.host.storage_areas()?).into_iter();
    Ok(found
        .map(|it| Warning {
            hints: it.fixes,
            ..WarningCode::BindRootOverlapsStorage.warning(it.message)
        })
        .collect())
}

/// What the client's guests keep of `before`. The change is made by now, so a failure is a warning.
pub fn held(
    agent: &Arc<Agent>,
    name: &ClientName,
    before: Grant,
    after: Option<Grant>,
) -> Vec<Warning> {
    let (host, clients) = (&agent.host, Clients::of(&agent.host));
    let find = || {
        let mut others = clients.names()?;
        others.retain(|it| it != name && clients.known(it).is_ok_and(|it| it.revoked.is_none()));
        let remaining = others.iter().flat_map(|it| clients.grant(it)).chain(after);
        let remaining = remaining
            .map(|it| host.caller("", it))
            .collect::<Result<Vec<_>>>()?;
        still_held(
            &owners_call(agent, "client edit"),
            &host.caller("", before)?,
            &remaining,
        )
    };
    find().unwrap_or_else(|error| {
        vec![
            WarningCode::StillHeld
                .warning("what its guests still hold could not be listed")
                .hint(error.message()),
        ]
    })
}
