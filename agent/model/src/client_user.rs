//! The Proxmox user that a client with `--api` gets, and the roles that it can be given.

use std::collections::{BTreeMap, BTreeSet};

use pvehatch_pve::Vmid;
use pvehatch_pve::access::{AccessConfig, AclEntry, Token, TokenId, UserId};
use sha2::{Digest, Sha256};

use crate::error::Result;

/// Begins the comment of a client's user and of its standing tokens. The client's name follows.
const MADE_FOR: &str = "made by pvehatchd for client ";
const LEASED_TO: &str = "leased by pvehatchd to client ";

/// What is left of the 64 characters of a user's id.
const LONGEST_NAME: usize = 64 - "pvehatch-@pve".len();

/// The one role that a client's user has on each ACL path.
pub type Acl = BTreeMap<String, Role>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Guests,
    /// As for guests, without VM.Allocate. On a pool, that would let a token restore a backup over any
    /// guest of the cluster, by naming the pool.
    Pool,
    /// On a guest or a pool, for a read-only client. PVEAuditor on a pool would show the pool's storages.
    GuestAudit,
    Template,
    Storage,
    Bridge,
    Mapping,
    /// On anything else, for a read-only client.
    Audit,
    NoAccess,
}

impl Role {
    pub fn on_guests(read_only: bool) -> Self {
        if read_only {
            Self::GuestAudit
        } else {
            Self::Guests
        }
    }

    pub fn on_templates(read_only: bool) -> Self {
        if read_only {
            Self::GuestAudit
        } else {
            Self::Template
        }
    }

    pub fn on_pools(read_only: bool) -> Self {
        if read_only {
            Self::GuestAudit
        } else {
            Self::Pool
        }
    }

    /// Proxmox keeps every name that begins with "pve" for itself.
    pub fn name(self) -> &'static str {
        match self {
            Self::Guests => "by-pvehatch.Guests",
            Self::Pool => "by-pvehatch.Pool",
            Self::GuestAudit => "by-pvehatch.GuestAudit",
            Self::Template => "PVETemplateUser",
            Self::Storage => "PVEDatastoreUser",
            Self::Bridge => "PVESDNUser",
            Self::Mapping => "PVEMappingUser",
            Self::Audit => "PVEAuditor",
            Self::NoAccess => "NoAccess",
        }
    }

    /// Those that it has on every version of Proxmox, or `None` if it is built in. They tell
    /// pvehatch's role from another of that name, so other privileges need another name.
    pub fn privileges(self) -> Option<Vec<&'static str>> {
        const ON_MEMBERS: &str = "VM.Audit VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit \
            VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options \
            VM.Migrate VM.PowerMgmt VM.Snapshot";
        let with = |own: &[&'static str]| {
            own.iter()
                .copied()
                .chain(ON_MEMBERS.split_ascii_whitespace())
                .collect()
        };
        match self {
            Self::Guests => Some(with(&["VM.Allocate"])),
            Self::Pool => Some(with(&["Pool.Allocate", "Pool.Audit"])),
            Self::GuestAudit => Some(vec!["Pool.Audit", "VM.Audit"]),
            Self::Template
            | Self::Storage
            | Self::Bridge
            | Self::Mapping
            | Self::Audit
            | Self::NoAccess => None,
        }
    }

    /// What lets it ask a guest's agent for the guest's addresses. Proxmox VE 8 has only
    /// VM.Monitor, which also runs commands in the guest.
    pub fn guest_agent_privilege(self, before_pve_9: bool) -> Option<&'static str> {
        match before_pve_9 {
            true => (self != Self::GuestAudit).then_some("VM.Monitor"),
            false => Some("VM.GuestAgent.Audit"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientUser {
    pub client: String,
    pub id: UserId,
    /// It is the user of the client's read-only identities.
    pub reads_only: bool,
}

impl ClientUser {
    pub fn of(client: &str) -> Result<Self> {
        Self::new(client, false)
    }

    pub fn new(client: &str, reads_only: bool) -> Result<Self> {
        // No client's name has a plus.
        let mut name = format!("{client}{}", if reads_only { "+read" } else { "" });
        if name.len() > LONGEST_NAME {
            let hash = hex::encode(&Sha256::digest(&name)[..8]);
            name = format!("{client:.32}+{hash}");
        }
        Ok(Self {
            client: client.to_owned(),
            id: format!("pvehatch-{name}@pve").parse()?,
            reads_only,
        })
    }

    /// Each user that a client can have.
    pub fn both(client: &str) -> impl Iterator<Item = Result<Self>> {
        [false, true].into_iter().map(|it| Self::new(client, it))
    }

    /// The user, if pvehatch made it. Its tokens count as evidence too, so that an edit of its
    /// comment does not take them out of a revocation's reach.
    pub fn recognise(access: &AccessConfig, id: &UserId) -> Option<Self> {
        let tokens = access.tokens().filter(|(token, _)| token.user() == id);
        let comments = tokens.map(|(_, token)| &token.comment);
        comments
            .chain([&access.user(id)?.comment])
            .filter_map(|it| it.strip_prefix(MADE_FOR).or(it.strip_prefix(LEASED_TO)))
            .flat_map(Self::both)
            .flatten()
            .find(|user| user.id == *id)
    }

    pub fn all(access: &AccessConfig) -> Vec<Self> {
        access
            .users()
            .filter_map(|id| Self::recognise(access, &id))
            .collect()
    }

    pub fn exists(&self, access: &AccessConfig) -> bool {
        Self::recognise(access, &self.id).is_some()
    }

    /// Of the user, and of its standing tokens.
    pub fn comment(&self) -> String {
        format!("{MADE_FOR}{}", self.client)
    }

    pub fn lease_comment(&self) -> String {
        format!("{LEASED_TO}{}", self.client)
    }

    pub fn is_leased(&self, token: &Token) -> bool {
        token.comment == self.lease_comment()
    }

    pub fn tokens<'a>(
        &self,
        access: &'a AccessConfig,
    ) -> impl Iterator<Item = (&'a TokenId, &'a Token)> {
        access.tokens().filter(|(id, _)| *id.user() == self.id)
    }

    pub fn entries<'a>(&self, access: &'a AccessConfig) -> impl Iterator<Item = &'a AclEntry> {
        access
            .acl()
            .iter()
            .filter(|it| it.holder == self.id.as_str())
    }

    /// The ids on which it has an entry that lets it create a guest.
    pub fn open_ids(&self, access: &AccessConfig) -> BTreeSet<Vmid> {
        let open = self
            .entries(access)
            .filter(|it| it.role == Role::Guests.name());
        open.filter_map(|it| it.path.strip_prefix("/vms/")?.parse().ok())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_begin_alike_get_users_of_their_own() {
        let user = |length| ClientUser::of(&"a".repeat(length)).unwrap().id;
        let users = BTreeSet::from([51, 52, 63, 64].map(user));
        assert_eq!(users.len(), 4);
    }

    #[test]
    fn a_comment_claims_only_the_user_that_is_named_after_its_client() {
        let access = AccessConfig::parse(
            "user:pvehatch-a@pve:1:0::::made by pvehatchd for client a::\n\
             user:admin@pve:1:0::::made by pvehatchd for client b::\n\
             user:pvehatch-c@pve:1:0::::::\n\
             user:pvehatch-d@pve:1:0::::edited::\n\
             token:pvehatch-d@pve!tf:0:0:made by pvehatchd for client d:\n",
        );
        let clients = ClientUser::all(&access).into_iter().map(|it| it.client);
        assert_eq!(Vec::from_iter(clients), ["a", "d"]);
    }
}
