//! Who is calling, and the refusals that it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use pvehatch_model::Guest;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::snippet::file_name;
use pvehatch_proto::v1;
use pvehatch_pve::cluster::Members;
use pvehatch_pve::{GuestKind, StorageId, Vmid, VolumeId};

use super::Need;
use super::grant::{Entry, Grant, Rule};
use super::need::hash_of;

/// A refusal lists no more of what the grant does allow.
const MOST_LISTED: usize = 8;

#[derive(Clone)]
pub struct Caller {
    name: String,
    /// `None` for the node's owner.
    grant: Option<Grant>,
    /// The guests of the grant's pools.
    pooled: BTreeSet<Vmid>,
    /// The call is one that changes the node, and no plan or dry run.
    changes: bool,
    /// The grant is read-only because the identity is, whatever the client's own says.
    has_read_only_identity: bool,
}

/// A caller who may change the node now. [`Caller::writer`] is the only way to one.
pub struct Writer<'a>(&'a Caller);

impl Writer<'_> {
    pub(super) fn caller(&self) -> &Caller {
        self.0
    }
}

impl Caller {
    /// A client that has been authenticated, with its grant as it is now and the cluster's pools.
    pub fn client(name: &str, grant: Grant, pools: &BTreeMap<String, BTreeSet<Vmid>>) -> Self {
        let granted = pools
            .iter()
            .filter(|(pool, _)| Need::Pool(pool).is_met_by(&grant));
        Self {
            name: name.to_owned(),
            pooled: granted.flat_map(|(_, guests)| guests).copied().collect(),
            grant: Some(grant),
            changes: false,
            has_read_only_identity: false,
        }
    }

    /// The node's owner, or the agent acting on the owner's settings. No grant limits it.
    pub fn owner() -> Self {
        Self {
            name: "(owner)".to_owned(),
            grant: None,
            pooled: BTreeSet::new(),
            changes: false,
            has_read_only_identity: false,
        }
    }

    /// The same client, through an identity that may only read and plan.
    #[must_use]
    pub fn through_read_only_identity(mut self) -> Self {
        self.grant
            .get_or_insert_default()
            .switch(Rule::ReadOnly, true);
        Self {
            has_read_only_identity: true,
            changes: false,
            ..self
        }
    }

    pub fn has_read_only_identity(&self) -> bool {
        self.has_read_only_identity
    }

    /// Whether the owner has named this guest as a template, and so offers all that a clone reads.
    pub fn has_template(&self, vmid: Vmid) -> bool {
        self.grant
            .as_ref()
            .is_some_and(|it| Need::Template(vmid).is_met_by(it))
    }

    /// The caller as if it had the source of a clone, to judge that clone and nothing else.
    pub(super) fn as_cloner_of(&self, source: Vmid) -> Result<Self> {
        self.require_template(source)?;
        let mut caller = self.clone();
        caller.pooled.insert(source);
        Ok(caller)
    }

    /// The same caller in a call that changes the node, which `call` names. Fails if it is read-only.
    pub fn for_changing(self, call: &str) -> Result<Self> {
        self.require_writable(format_args!("make changes ({call})"))?;
        Ok(Self {
            changes: true,
            ..self
        })
    }

    /// The same caller in a plan.
    #[must_use]
    pub fn for_reading(self) -> Self {
        Self {
            changes: false,
            ..self
        }
    }

    /// The caller that these edits would make, to ask what it would lack then. It can change nothing.
    #[must_use]
    pub fn supposing(&self, edits: &[v1::GrantEdit]) -> Self {
        let mut caller = self.clone().for_reading();
        if let Some(grant) = &mut caller.grant {
            grant.extend(edits);
        }
        caller
    }

    pub fn is_changing(&self) -> bool {
        self.changes
    }

    /// Fails in a plan or a dry run, and without quorum.
    pub fn writer(&self, members: &Members) -> Result<Writer<'_>> {
        if !self.changes {
            return Err(Error::internal("a plan or a dry run changes nothing"));
        }
        pvehatch_model::require_quorum(members)?;
        Ok(Writer(self))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` for the node's owner.
    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_ref()
    }

    /// For leaving out of a list what the caller may not see. To refuse, use [`require`](Self::require).
    #[must_use]
    pub fn allows(&self, need: Need) -> bool {
        match (&self.grant, need) {
            (None, _) => true,
            (_, Need::Guest(vmid)) if self.pooled.contains(&vmid) => true,
            (_, Need::Template(vmid)) if self.allows(Need::Guest(vmid)) => true,
            (Some(grant), need) => need.is_met_by(grant),
        }
    }

    pub(crate) fn has_usb_entries(&self) -> bool {
        let grant = self.grant.as_ref();
        grant.is_some_and(|it| it.entries(Rule::Usb).next().is_some())
    }

    /// `action` completes "may not …", as in "pass /dev/kvm into container 142".
    pub fn require(&self, need: Need, action: impl Display) -> Result<()> {
        self.require_as(need, need.remedy(), action)
    }

    /// [`require`](Self::require) for approved text that the caller did not send, and may not learn.
    pub(super) fn require_unseen(
        &self,
        need: Need,
        text: &str,
        action: impl Display,
    ) -> Result<()> {
        self.require_as(need, (need.remedy().0, Some(hash_of(text))), action)
    }

    fn require_as(
        &self,
        need: Need,
        (rule, value): (Rule, Option<String>),
        action: impl Display,
    ) -> Result<()> {
        if self.allows(need) {
            return Ok(());
        }
        if let Need::HostUids(0, _) | Need::HostGids(0, _) = need {
            return Err(self.forbid(
                action,
                "a guest that is mapped to id 0 would be root on the node",
            ));
        }

        let action = action.to_string();
        let cause = action
            .split_once(", because ")
            .map(|(_, cause)| cause.to_owned());
        let mut hints = vec![self.allowed(rule)];
        hints.extend(need.why_exact().map(str::to_owned));
        let mut error = v1::Error {
            hints,
            rule: rule.flag().to_owned(),
            ..self.refusal(Reason::NotGranted, action)
        };
        match edit_to_allow(need, rule, value) {
            Ok(edit) => {
                let edit = v1::GrantEdit {
                    cause: cause.unwrap_or_default(),
                    amounts_to_root: need.amounts_to_root(),
                    ..edit
                };
                error.set_missing(&self.name, &[edit]);
            }
            Err(cause) => error.hints.push(cause),
        }
        Err(error.into())
    }

    pub fn require_guest(&self, vmid: Vmid) -> Result<()> {
        self.require(Need::Guest(vmid), format_args!("use guest {vmid}"))
            .map_err(|error| error.about(vmid))
    }

    pub fn require_template(&self, vmid: Vmid) -> Result<()> {
        self.require(Need::Template(vmid), format_args!("clone guest {vmid}"))
    }

    /// A guest that is yet to be made needs the pool that it is put in, and its id. With `--api` the
    /// pool is enough, as it is for that client's token.
    pub fn require_new_guest(&self, kind: GuestKind, vmid: Vmid, pool: Option<&str>) -> Result<()> {
        let Some(pool) = pool else {
            return self.require_guest(vmid);
        };
        let in_pool = self.require(
            Need::Pool(pool),
            format_args!("put {kind} {vmid} into pool {pool}"),
        );
        match self.allows(Need::Api) {
            true => in_pool,
            false => Error::all([in_pool, self.require_guest(vmid)]),
        }
    }

    pub fn require_storage(&self, storage: &StorageId) -> Result<()> {
        self.require(
            Need::Storage(storage),
            format_args!("use storage {storage}"),
        )
    }

    /// Every guest that uses a file must be in the grant. The refusal names none of them.
    pub(super) fn require_users(
        &self,
        mut users: impl Iterator<Item = Vmid>,
        volume: &VolumeId,
        action: &str,
    ) -> Result<()> {
        if users.all(|vmid| self.allows(Need::Guest(vmid))) {
            return Ok(());
        }
        let hints = vec![
            "every guest that uses it must be in the grant".to_owned(),
            format!(
                "to find them, run on the node: grep -rlF -- {} /etc/pve/nodes",
                pvehatch_proto::quoted(file_name(volume))
            ),
            format!(
                "to allow it, add each: pvehatchd client edit {} --add-guests ID",
                self.name
            ),
        ];
        let rule = Rule::Guests.flag().to_owned();
        Err(v1::Error {
            hints,
            rule,
            ..self.refusal(Reason::NotGranted, action)
        }
        .into())
    }

    /// `verb` is "start", "shut down" or "restart".
    pub fn require_power(&self, verb: &str, guest: &Guest) -> Result<()> {
        self.require(Need::Power, format_args!("{verb} {guest}"))
    }

    pub fn require_unlock(&self, guest: &Guest) -> Result<()> {
        self.require(Need::Unlock, format_args!("unlock {guest}"))
    }

    pub(super) fn require_owner(&self, action: &str) -> Result<()> {
        match self.grant {
            None => Ok(()),
            Some(_) => Err(self.forbid(action, "only the node's owner may")),
        }
    }

    /// Fails for a read-only client.
    fn require_writable(&self, action: impl Display) -> Result<()> {
        if !self.grant.as_ref().is_some_and(Grant::is_read_only) {
            return Ok(());
        }
        if self.has_read_only_identity {
            let error = Error::from(self.refusal(Reason::ReadOnly, action));
            return Err(error.hint("this identity of it is read-only"));
        }
        let mut error = v1::Error {
            hints: vec!["its grant is read-only".to_owned()],
            rule: Rule::ReadOnly.flag().to_owned(),
            ..self.refusal(Reason::ReadOnly, action)
        };
        error.set_missing(&self.name, &[v1::GrantEdit::new("--no-read-only", None)]);
        Err(error.into())
    }

    /// The refusal of something that no grant can allow.
    pub fn forbid(&self, action: impl Display, why: impl Into<String>) -> Error {
        Error::from(self.refusal(Reason::Forbidden, action))
            .hint(why)
            .hint("no grant can allow this")
    }

    fn refusal(&self, reason: Reason, action: impl Display) -> v1::Error {
        v1::Error::new(reason, format!("client \"{}\" may not {action}", self.name))
    }

    fn allowed(&self, rule: Rule) -> String {
        let values = |rule| self.grant.iter().flat_map(move |grant| grant.values(rule));
        let mut listed: Vec<String> = values(rule).map(str::to_owned).collect();
        if rule == Rule::Template {
            listed.extend(values(Rule::Guests).map(str::to_owned));
        }
        if matches!(rule, Rule::Guests | Rule::Template) {
            listed.extend(values(Rule::Pool).map(|pool| format!("pool {pool}")));
        }
        if listed.len() > MOST_LISTED {
            let more = listed.split_off(MOST_LISTED).len();
            listed.push(format!("{more} more"));
        }
        match listed.split_last() {
            None if rule.is_switch() => format!("its grant lacks --{}", rule.flag()),
            None => format!("its grant lists no {}", rule.key().replace('_', " ")),
            Some((only, [])) => format!("its grant allows {only}"),
            Some((last, others)) => format!("its grant allows {} and {last}", others.join(", ")),
        }
    }
}

/// Root will paste this into a shell, and a client chose the value. So it is offered only if it
/// would grant that one thing: not a wildcard, a list, or a hash of other text.
fn edit_to_allow(need: Need, rule: Rule, value: Option<String>) -> Result<v1::GrantEdit, String> {
    let Some(text) = &value else {
        return Ok(v1::GrantEdit::new(format!("--{}", rule.flag()), value));
    };
    let mut trial = Grant::default();
    trial.add(rule, text)?;
    if !need.is_met_by(&trial) || trial.entries(rule).any(Entry::is_wildcard) {
        return Err(format!(
            "{text:?} does not name a single thing that could be granted"
        ));
    }
    Ok(v1::GrantEdit::new(format!("--add-{}", rule.flag()), value))
}
