//! Keeps each client's Proxmox user in step with its grant.
//!
//! The agents of a cluster and the owner's commands share no lock for this. Each reads the grant
//! again after its last write, and goes on until nothing is left to change, so none leaves behind
//! what it planned on a grant that has since been narrowed.

mod ids;
mod lease;
mod pveproxy;
mod survey;

use std::collections::BTreeSet;

use jiff::Timestamp;
use pvehatch_model::Step;
use pvehatch_model::access::AccessChange;
use pvehatch_model::client_user::{Acl, ClientUser, Role};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_plan::api_token::{describe, had_no_effect};
use pvehatch_plan::client_user::{self as plan, TokenWish};
use pvehatch_policy::api::{self as policy, Scene};
use pvehatch_policy::grant::Rule;
use pvehatch_policy::{Caller, Need};
use pvehatch_pve::Vmid;
use pvehatch_pve::access::AccessConfig;

pub(super) use self::ids::Admissions;
pub use self::ids::{admit, free_ids};
pub use self::lease::Lease;
pub use self::pveproxy::describe_pveproxy;
pub(super) use self::survey::Survey;
pub use self::survey::{oldest_container, publish_old_container};
use super::{Call, LockGuard};
use crate::trust::{ClientName, Clients};

/// More rounds than this mean that another writer undoes the changes.
const MOST_ROUNDS: usize = 8;

/// What a call asks for, besides an ACL that fits the grant.
#[derive(Default, Clone)]
pub struct Wish {
    pub token: TokenWish,
    pub admitted: BTreeSet<Vmid>,
}

impl From<TokenWish> for Wish {
    fn from(token: TokenWish) -> Self {
        Self {
            token,
            ..Self::default()
        }
    }
}

/// What a client's user may keep.
enum Standing {
    Granted(Caller),
    /// Its standing tokens, with no rights, until the owner mends the cause.
    Suspended(Error),
    /// Nothing.
    Ended(Error),
}

/// One client's user, which no other call of this process changes meanwhile.
pub struct Keeper<'a> {
    call: &'a Call,
    user: &'a ClientUser,
    _lock: LockGuard<'a>,
}

impl<'a> Keeper<'a> {
    pub fn lock(call: &'a Call, user: &'a ClientUser) -> Result<Self> {
        let _lock = call.lock(format_args!("the Proxmox user {}", user.id))?;
        Ok(Self { call, user, _lock })
    }

    /// Changes the user until it fits the grant and the wish, and gives the changes.
    pub fn settle(&self, mut wish: Wish) -> Result<Vec<AccessChange>> {
        let host = self.call.host();
        let secret = |wish: &Wish| match &wish.token {
            TokenWish::Issue {
                id, replace: true, ..
            } => host.token_secret(id).ok(),
            _ => None,
        };
        let (replaced, subject) = (secret(&wish), format!("Proxmox user {}", self.user.id));
        let (mut steps, mut done) = (self.plan(&wish)?, Vec::new());
        for _ in 0..MOST_ROUNDS {
            let Some(first) = steps.first() else {
                return Ok(done);
            };
            for step in &steps {
                self.call
                    .actor
                    .record_access(&subject, &describe(step), "started");
            }
            let outcome = self.perform(&steps);
            let is_replaced = secret(&wish) != replaced || replaced.is_none();
            if let TokenWish::Issue { replace, .. } = &mut wish.token {
                *replace &= !is_replaced;
            }
            let left = self.plan(&wish);
            let is_taken = |step: &&AccessChange| match &left {
                Ok(left) => !left.contains(step),
                Err(_) => outcome.is_ok(),
            };
            for step in steps.iter().filter(is_taken) {
                self.call
                    .actor
                    .record_access(&subject, &describe(step), "changed");
                done.push(step.clone());
            }
            let left = left?;
            // A failure that left other steps may be that of a step which another agent took first.
            if left == steps {
                return Err(outcome.err().unwrap_or_else(|| had_no_effect(first)));
            }
            steps = left;
        }
        Err(Error::new(
            Reason::Busy,
            format!("another writer keeps changing the {subject}"),
        ))
    }

    /// What [`settle`](Self::settle) would do first.
    pub fn plan(&self, wish: &Wish) -> Result<Vec<AccessChange>> {
        let (host, user, now) = (self.call.host(), self.user, Timestamp::now());
        let access = host.access_config()?;
        let issues = matches!(wish.token, TokenWish::Issue { .. });
        if !user.exists(&access) {
            if !issues {
                return Ok(Vec::new());
            }
            if access.user(&user.id).is_some() {
                return Err(plan::foreign_user(user));
            }
        }
        let (acl, tokens) = match self.standing(&access)? {
            Standing::Suspended(why) | Standing::Ended(why) if issues => return Err(why),
            Standing::Ended(_) => return Ok(plan::removal(user, &access)),
            Standing::Suspended(_) => (
                Acl::new(),
                plan::tokens(user, &TokenWish::EndLeases, &access, now)?,
            ),
            Standing::Granted(caller) => {
                let tokens = plan::tokens(user, &wish.token, &access, now)?;
                // A pattern keeps the bridges that another node's agent has found.
                let given = user.entries(&access).filter_map(|it| {
                    it.path
                        .strip_prefix("/sdn/zones/localnetwork/")?
                        .parse()
                        .ok()
                });
                let scene = Scene {
                    guests: self
                        .call
                        .agent
                        .survey
                        .guests(host, |vmid| caller.allows(Need::Template(vmid)))?,
                    vnets_cfg: host.vnets_config()?,
                    bridges: given.chain(host.lasting_interfaces()).collect(),
                    open: &user.open_ids(&access) | &wish.admitted,
                    has_leased_token: tokens.has_leased,
                    has_standing_token: tokens.has_standing,
                };
                (policy::acl(&caller, &scene), tokens)
            }
        };
        Ok(plan::steps(
            user,
            &acl,
            tokens,
            &access,
            survey::is_before_pve_9(host)?,
        ))
    }

    fn standing(&self, access: &AccessConfig) -> Result<Standing> {
        let (host, name) = (self.call.host(), self.user.client.parse::<ClientName>()?);
        let clients = Clients::of(host);
        let grant = clients
            .known(&name)
            .and_then(|record| match record.revoked {
                Some(_) => Err(Error::new(
                    Reason::Revoked,
                    format!("client \"{name}\" has been revoked"),
                )),
                None => clients.grant(&name),
            });
        let mut grant = match grant {
            Ok(grant) => grant,
            Err(error) => {
                return match error.reason() {
                    Reason::NotFound | Reason::Revoked => Ok(Standing::Ended(error)),
                    Reason::DamagedFile => Ok(Standing::Suspended(error)),
                    _ => Err(error),
                };
            }
        };
        if self.user.reads_only {
            grant.switch(Rule::ReadOnly, true);
        }
        let roles = [Role::on_guests, Role::on_pools].map(|on| on(grant.is_read_only()));
        let caller = Caller::client(name.as_str(), grant, access.pools());
        let allowed = policy::require_api(&caller, oldest_container(host)?);
        Ok(
            match allowed.and_then(|()| {
                roles
                    .into_iter()
                    .try_for_each(|role| plan::require_own_role(role, access))
            }) {
                Ok(()) => Standing::Granted(caller),
                Err(why) if caller.allows(Need::Api) => Standing::Suspended(why),
                Err(why) => Standing::Ended(why),
            },
        )
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "the steps carry out the owner's grant as policy derives it, also for a client that is read-only or revoked"
    )]
    fn perform(&self, steps: &[AccessChange]) -> Result<()> {
        let owner = Call::by_owner(&self.call.agent, Caller::owner(), &self.call.actor.call);
        self.call.claimant().require_wanted()?;
        self.call.claimant().begin();
        // In the owner's share too: a client that fills its own must not hold up the ACLs.
        owner.for_changing()?.perform(Step::Access(steps.to_vec()))
    }
}

/// Brings the client's users, if it has any, in step with its grant.
pub fn follow_grant(call: &Call, client: &str, token: TokenWish) -> Result<()> {
    let follow = |user: Result<ClientUser>| {
        Keeper::lock(call, &user?)?
            .settle(token.clone().into())
            .map(drop)
    };
    // One user's trouble must not keep the other's rights from being narrowed.
    Vec::from_iter(ClientUser::both(client).map(follow))
        .into_iter()
        .collect()
}
