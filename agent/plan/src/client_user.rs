//! Plans the changes that bring a client's Proxmox user to the ACL and the tokens that it should have.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use pvehatch_model::access::AccessChange;
use pvehatch_model::client_user::{Acl, ClientUser, Role};
use pvehatch_model::error::{Error, Result};
use pvehatch_pve::access::{AccessConfig, TokenId};

use crate::api_token::refusal;
use crate::doctor::token::{token_lapse, user_lapse};

/// What is asked for the user's tokens, besides the removal of leased ones that have expired.
#[derive(Default, Clone)]
pub enum TokenWish {
    #[default]
    Nothing,
    /// Makes it, with `expires` as a leased one. With `replace`, one that exists counts as missing.
    Issue {
        id: TokenId,
        expires: Option<i64>,
        replace: bool,
    },
    Renew(TokenId, i64),
    Remove(TokenId),
    EndLeases,
}

/// The changes to a user's tokens, and the kinds that it has afterwards.
#[derive(Default)]
pub struct TokenPlan {
    removals: Vec<AccessChange>,
    addition: Option<AccessChange>,
    pub has_leased: bool,
    pub has_standing: bool,
}

pub fn tokens(
    user: &ClientUser,
    wish: &TokenWish,
    access: &AccessConfig,
    now: Timestamp,
) -> Result<TokenPlan> {
    let mut plan = TokenPlan::default();
    for (id, token) in user.tokens(access) {
        let is_leased = user.is_leased(token);
        let goes = match wish {
            TokenWish::Issue {
                id: asked, replace, ..
            } if asked == id => *replace,
            TokenWish::Remove(asked) if asked == id => true,
            TokenWish::EndLeases => is_leased,
            _ => is_leased && token_lapse(access, id, now).is_some(),
        };
        plan.removals
            .extend(goes.then(|| AccessChange::RemoveToken(id.clone())));
        plan.has_leased |= !goes && is_leased;
        plan.has_standing |= !goes && !is_leased;
        if let TokenWish::Renew(asked, until) = wish
            && asked == id
            && !goes
            && token.expires != Some(*until)
        {
            plan.addition = Some(AccessChange::RenewToken(id.clone(), *until));
        }
    }
    if let TokenWish::Issue {
        id,
        expires,
        replace,
    } = wish
    {
        let comment = expires.map_or_else(|| user.comment(), |_| user.lease_comment());
        let present = access.token(id);
        if present.is_some_and(|it| it.comment != comment) {
            return Err(refusal(format!(
                "the API token {id} exists, and was made in another way"
            )));
        }
        let stays = present.filter(|_| !replace);
        if stays.is_some_and(|it| it.separated) {
            let message = format!("the API token {id} no longer has its user's privileges");
            return Err(refusal(message).hint("replace it with --rotate"));
        }
        if let Some(lapse) =
            user_lapse(access, id, now).or_else(|| stays.and(token_lapse(access, id, now)))
        {
            return Err(lapse
                .fixes
                .into_iter()
                .fold(refusal(lapse.message), Error::hint));
        }
        plan.addition = stays
            .is_none()
            .then(|| AccessChange::AddToken(id.clone(), comment, *expires));
        plan.has_leased |= expires.is_some();
        plan.has_standing |= expires.is_none();
    }
    Ok(plan)
}

/// Proxmox would leave the secrets of a deleted user's tokens in its file.
pub fn removal(user: &ClientUser, access: &AccessConfig) -> Vec<AccessChange> {
    let tokens = user
        .tokens(access)
        .map(|(id, _)| AccessChange::RemoveToken(id.clone()));
    tokens
        .chain([AccessChange::RemoveUser(user.id.clone())])
        .collect()
}

pub fn foreign_user(user: &ClientUser) -> Error {
    let ClientUser { client, id, .. } = user;
    refusal(format!("the Proxmox user {id} exists, and pvehatch did not make it for client \"{client}\""))
        .hint(format!("give the client another name or, if nobody needs that user, run on the node: pveum user delete {id}"))
}

/// Fails if a role has pvehatch's name for it, and other privileges.
pub fn require_own_role(role: Role, access: &AccessConfig) -> Result<()> {
    let (Some(own), Some(present)) = (role.privileges(), access.role(role.name())) else {
        return Ok(());
    };
    let by_version = [true, false].map(|old| role.guest_agent_privilege(old));
    let lasting = present
        .iter()
        .map(String::as_str)
        .filter(|it| !by_version.contains(&Some(it)));
    if BTreeSet::from_iter(lasting) == BTreeSet::from_iter(own) {
        return Ok(());
    }
    let name = role.name();
    Err(refusal(format!(
        "the Proxmox role {name} has other privileges than pvehatch gives it"
    ))
    .hint(format!(
        "to have it made anew, run on the node: pveum role delete {name}"
    )))
}

/// In an order in which a run that stops halfway has opened nothing that should be closed.
pub fn steps(
    user: &ClientUser,
    acl: &Acl,
    tokens: TokenPlan,
    access: &AccessConfig,
    before_pve_9: bool,
) -> Vec<AccessChange> {
    let mut present = BTreeMap::new();
    for entry in user.entries(access) {
        present.insert((&*entry.path, &*entry.role), entry.propagate);
    }
    let missing = acl
        .iter()
        .filter(|(path, role)| present.get(&(path.as_str(), role.name())) != Some(&true));
    let (closing, opening): (Vec<_>, Vec<_>) =
        missing.partition(|(_, role)| **role == Role::NoAccess);
    let allow = |(path, role): (&String, &Role)| {
        AccessChange::Allow(user.id.clone(), path.clone(), role.name().into())
    };
    let extra = present
        .keys()
        .copied()
        .filter(|(path, role)| acl.get(*path).map(|it| it.name()) != Some(role));
    let (reopening, taken): (Vec<_>, Vec<_>) =
        extra.partition(|(_, role)| *role == Role::NoAccess.name());
    let withdraw = |(path, role): (&str, &str)| {
        AccessChange::Withdraw(user.id.clone(), path.into(), role.into())
    };

    let mut steps = tokens.removals;
    if access.user(&user.id).is_none() {
        steps.push(AccessChange::AddUser(user.id.clone(), user.comment()));
    }
    steps.extend(closing.into_iter().map(allow));
    // Proxmox ignores an entry whose role is gone, and refuses to delete it.
    let is_known = |(_, role): &(&str, &str)| {
        access.role(role).is_some() || role.starts_with("PVE") || *role == "Administrator"
    };
    steps.extend(taken.into_iter().filter(is_known).map(withdraw));
    let issues = matches!(tokens.addition, Some(AccessChange::AddToken(..)));
    let roles = BTreeSet::from_iter(acl.values().copied());
    steps.extend(
        roles
            .into_iter()
            .filter_map(|role| role_step(role, access, before_pve_9, issues)),
    );
    steps.extend(tokens.addition);
    steps.extend(opening.into_iter().map(allow));
    steps.extend(reopening.into_iter().map(withdraw));
    steps
}

/// Each version of Proxmox drops the other's guest agent privilege as it writes. That is mended
/// only with a new token, or the agents of a cluster in mid-upgrade would undo each other for ever.
fn role_step(
    role: Role,
    access: &AccessConfig,
    before_pve_9: bool,
    issues: bool,
) -> Option<AccessChange> {
    let for_agent = role.guest_agent_privilege(before_pve_9);
    let list = Vec::from_iter(role.privileges()?.into_iter().chain(for_agent)).join(",");
    match access.role(role.name()) {
        None => Some(AccessChange::AddRole(role.name(), list)),
        Some(present) => (issues && !present.contains(for_agent?))
            .then(|| AccessChange::SetRole(role.name(), list)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api_token::describe;

    const USER: &str = "user:pvehatch-tf@pve:1:0::::made by pvehatchd for client tf::\n";

    fn planned(
        lines: &str,
        acl: &[(&str, Role)],
        wish: &TokenWish,
        before_pve_9: bool,
    ) -> Vec<AccessChange> {
        let (user, access) = (
            ClientUser::of("tf").unwrap(),
            AccessConfig::parse(&format!("{USER}{lines}")),
        );
        let acl = acl
            .iter()
            .map(|&(path, role)| (path.to_owned(), role))
            .collect();
        let tokens = tokens(&user, wish, &access, Timestamp::UNIX_EPOCH).unwrap();
        steps(&user, &acl, tokens, &access, before_pve_9)
    }

    #[test]
    fn what_closes_comes_before_what_opens() {
        let present = "acl:1:/vms/100:pvehatch-tf@pve:NoAccess:\nacl:1:/pool/old:pvehatch-tf@pve:PVEAuditor:\n";
        let acl = [("/pool/new", Role::Audit), ("/vms/101", Role::NoAccess)];
        let changes = planned(present, &acl, &TokenWish::Nothing, false);
        let shown = changes.iter().map(describe).map(|it| {
            it.after
                .unwrap_or_else(|| format!("no {}", it.before.unwrap()))
        });
        assert_eq!(
            Vec::from_iter(shown),
            [
                "NoAccess on /vms/101",
                "no PVEAuditor on /pool/old",
                "PVEAuditor on /pool/new",
                "no NoAccess on /vms/100"
            ]
        );
    }

    #[test]
    fn proxmox_8_gives_vm_monitor_but_never_to_an_auditor() {
        for (role, last) in [
            (Role::Guests, ",VM.Monitor"),
            (Role::GuestAudit, ",VM.Audit"),
        ] {
            let steps = planned("", &[("/vms/100", role)], &TokenWish::Nothing, true);
            assert!(
                matches!(&steps[0], AccessChange::AddRole(_, list) if list.ends_with(last)),
                "{steps:?}"
            );
        }
    }

    #[test]
    fn after_an_upgrade_a_role_gets_the_new_privilege_with_the_next_token() {
        let (role, acl) = (
            "role:by-pvehatch.GuestAudit:Pool.Audit,VM.Audit:\n",
            [("/vms/100", Role::GuestAudit)],
        );
        let mends = |wish| {
            planned(role, &acl, &wish, false)
                .iter()
                .any(|it| matches!(it, AccessChange::SetRole(..)))
        };
        let id = "pvehatch-tf@pve!run".parse().unwrap();
        assert!(mends(TokenWish::Issue {
            id,
            expires: Some(1),
            replace: true
        }));
        assert!(!mends(TokenWish::Nothing));
    }
}
