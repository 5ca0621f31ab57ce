//! `client add` and `client invite`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pvehatch_host::ClusterLock;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::grant::{Grant, Rule};
use pvehatch_proto::time::parse_duration;
use pvehatch_proto::v1::Change;
use serde_json::json;

use super::content::ContentFlags;
use super::grant_flags::GrantFlags;
use super::regrant::Regrant;
use super::{Addresses, ClientArgs, ClientView, audit};
use crate::cli::Context;
use crate::engine::Agent;
use crate::trust::{
    self, Authority, ClientName, ClientRecord, Clients, DEFAULT_IDENTITY, Terms, Validity,
};

/// The bridge that Proxmox's installer makes.
const DEFAULT_BRIDGE: &str = "vmbr0";

/// What a client has for its own. With `--like`, to name any of a group is to take none of the other's.
const OWN: [&[Rule]; 3] = [
    &[Rule::Guests, Rule::Pool],
    &[Rule::Snippet],
    &[Rule::Image],
];

#[derive(clap::Args)]
pub struct AddArgs {
    #[command(flatten)]
    target: ClientArgs,
    /// Begin with this client's grant. Flags add to it, but --guests or --pool, --snippet and --image replace the other's
    #[arg(long, value_name = "OTHER")]
    like: Option<ClientName>,
    #[command(flatten)]
    invite: InviteFlags,
    #[command(flatten)]
    grant: GrantFlags<false>,
    #[command(flatten)]
    content: ContentFlags,
}

#[derive(clap::Args)]
pub struct InviteArgs {
    #[command(flatten)]
    target: ClientArgs,
    /// Invite a further identity of this name, and leave the client's others as they are
    #[arg(long, value_name = "NAME", value_parser = super::identity_name)]
    identity: Option<String>,
    /// End that identity after this time, however often it renews its certificate
    #[arg(long, value_name = "TIME", requires = "identity", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Let that identity read and plan, but change nothing
    #[arg(long, requires = "identity")]
    read_only: bool,
    #[command(flatten)]
    invite: InviteFlags,
}

#[derive(clap::Args)]
struct InviteFlags {
    /// How long the invite works
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    expires: Duration,
    #[command(flatten)]
    addresses: Addresses,
}

pub fn add(agent: &Arc<Agent>, context: &Context, args: &AddArgs) -> Result<()> {
    let (clients, name) = (Clients::of(&agent.host), &args.target.name);
    let mut grant = Grant::default();
    args.grant.apply_to(&mut grant)?;
    if let Some(other) = &args.like {
        clients.known(other)?;
        let replaced = OWN
            .into_iter()
            .filter(|group| group.iter().any(|&it| grant.is_on(it)));
        let mut copy = clients.grant(other)?;
        replaced.flatten().for_each(|&rule| copy.clear(rule));
        args.grant.apply_to(&mut copy)?;
        grant = copy;
    } else if !grant.is_on(Rule::Bridge) {
        grant
            .add(Rule::Bridge, DEFAULT_BRIDGE)
            .map_err(Error::internal)?;
    }
    args.content.check(&grant)?;
    let regrant = Regrant::check(agent, "client add", name, Grant::default(), grant)?;

    let invitation = Invitation::prepare(agent, &args.target, &args.invite)?;
    let lock = agent.host.lock_cluster()?;
    if clients
        .record(name)?
        .is_some_and(|record| record.revoked.is_none())
    {
        let message = format!("there is a client \"{name}\" already");
        return Err(Error::new(Reason::AlreadyExists, message)
            .hint(format!(
                "to change its grant: pvehatchd client edit {name} …"
            ))
            .hint(format!("for a new invite: pvehatchd client invite {name}")));
    }
    if !args.target.dry_run {
        regrant.save(&lock)?;
    }
    let mut record = ClientRecord::default();
    let invite = invitation.make(
        lock,
        "client add",
        &mut record,
        (DEFAULT_IDENTITY, Terms::default()),
    )?;
    let mut view = ClientView::new(name, Ok(record), Ok(regrant.after.clone()));
    context.note_dry_run(args.target.dry_run);
    view.warnings = regrant.finish(context, &args.content, args.target.dry_run)?;
    context.warn(&view.warnings);
    print(context, &view, invite)
}

pub fn run(agent: &Agent, context: &Context, args: &InviteArgs) -> Result<()> {
    let (clients, name) = (Clients::of(&agent.host), &args.target.name);
    let invitation = Invitation::prepare(agent, &args.target, &args.invite)?;
    let lock = agent.host.lock_cluster()?;
    let (mut record, grant) = (clients.known(name)?, clients.grant(name)?);
    let identity = args.identity.as_deref().unwrap_or(DEFAULT_IDENTITY);
    let earlier = record.identity(identity).cloned().unwrap_or_default();
    if earlier
        .enrolment
        .as_ref()
        .is_some_and(|it| it.binding.is_some())
    {
        let message = format!("the identity \"{identity}\" is that of CI jobs");
        return Err(Error::new(Reason::AlreadyExists, message).hint("name another with --identity"));
    }
    // To replace a lost key must not widen anything.
    let kept = earlier
        .invite
        .map(|it| it.terms)
        .or(earlier.enrolment.map(|it| it.terms))
        .unwrap_or_default();
    let ends = args
        .ttl
        .map(|it| Validity::starting_now(it).expires)
        .or(kept.ends);
    if let Some(end) = ends.filter(|&it| it < Timestamp::now()) {
        let message = format!("the identity \"{identity}\" ended at {end}");
        return Err(Error::new(Reason::PreconditionFailed, message)
            .hint("give it a new --ttl, or revoke it first"));
    }
    let terms = Terms {
        read_only: args.read_only || kept.read_only,
        ends,
    };
    let invite = invitation.make(lock, "client invite", &mut record, (identity, terms))?;
    context.note_dry_run(args.target.dry_run);
    print(
        context,
        &ClientView::new(name, Ok(record), Ok(grant)),
        invite,
    )
}

/// What an invite needs from before the lock is taken.
struct Invitation<'a> {
    agent: &'a Agent,
    target: &'a ClientArgs,
    lifetime: Duration,
    addresses: Vec<String>,
    authority: Authority,
}

/// The invite, and what to tell of it.
type Printable = (String, String);

impl<'a> Invitation<'a> {
    fn prepare(agent: &'a Agent, target: &'a ClientArgs, flags: &InviteFlags) -> Result<Self> {
        Ok(Self {
            agent,
            target,
            lifetime: flags.expires,
            addresses: flags.addresses.resolve(agent)?,
            authority: Authority::load_or_create(&agent.host)?,
        })
    }

    /// Gives none in a dry run.
    fn make(
        self,
        lock: ClusterLock,
        call: &str,
        record: &mut ClientRecord,
        (identity, terms): (&str, Terms),
    ) -> Result<Option<Printable>> {
        let name = &self.target.name;
        let (invite, until) = trust::invite(
            &self.authority,
            name,
            record,
            (identity, terms),
            self.addresses,
            self.lifetime,
        )?;
        if self.target.dry_run {
            return Ok(None);
        }
        Clients::of(&self.agent.host).save_record(&lock, name, record)?;
        let whose = match identity {
            DEFAULT_IDENTITY => String::new(),
            _ => format!(
                ", for identity \"{identity}\"{}",
                super::view::describe_terms(terms)
            ),
        };
        audit(
            call,
            name,
            &Change::new("invite", None, Some(format!("until {until}{whose}"))),
        );
        let note = format!(
            "This invite for \"{name}\" works once, until {until}{whose}. On the workstation: pvehatch join INVITE"
        );
        Ok(Some((invite.reveal(), note)))
    }
}

fn print(context: &Context, view: &ClientView, invite: Option<Printable>) -> Result<()> {
    let Some((invite, note)) = invite else {
        return context.print(&json!({ "client": view, "invite": null }), view);
    };
    context.note(note);
    context.print(&json!({ "client": view, "invite": invite }), &invite)
}
