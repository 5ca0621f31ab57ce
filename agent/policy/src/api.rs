//! What a grant with `--api` comes to in Proxmox's ACL.

use std::collections::{BTreeMap, BTreeSet};

use pvehatch_model::client_user::{Acl, Role};
use pvehatch_model::error::Result;
use pvehatch_pve::access::{self, BridgeName, guest_path};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::lxc::is_privileged;
use pvehatch_pve::version::Version;
use pvehatch_pve::{GuestKind, Vmid};

use crate::grant::{Grant, Rule};
use crate::{Caller, Need};

/// From this pve-container on, creating a privileged container takes Sys.Modify.
pub const GUARDS_PRIVILEGED: Version = Version::new(6, 0, 6);

/// Nobody asks the agent before a standing token creates a guest, so this many free ids stay open.
const OPEN_TO_STANDING_TOKENS: usize = 250;

/// What decides whether a guest of the grant gets an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuestState {
    Ordinary,
    /// A rollback counts, so one privileged snapshot is enough.
    Privileged,
    /// A container that is being created has no `unprivileged` line yet.
    Undecided,
}

impl GuestState {
    pub fn of(config: &GuestConfig) -> Self {
        let settings = config.effective();
        let mut snapshots = config.snapshots().map(|(_, snapshot)| snapshot);
        if config.kind() == GuestKind::Vm
            || !(is_privileged(&settings) || snapshots.any(is_privileged))
        {
            Self::Ordinary
        } else if settings.get("lock") == Some("create") && settings.get("rootfs").is_none() {
            Self::Undecided
        } else {
            Self::Privileged
        }
    }
}

/// The cluster, and what the client's user has in it.
#[derive(Default)]
pub struct Scene {
    /// Every guest of the cluster. The state of one that the caller may not clone does not matter.
    pub guests: BTreeMap<Vmid, GuestState>,
    pub vnets_cfg: String,
    /// The bridges that a pattern is tried on.
    pub bridges: BTreeSet<BridgeName>,
    /// The ids that have an entry, or that have been admitted just now.
    pub open: BTreeSet<Vmid>,
    pub has_leased_token: bool,
    pub has_standing_token: bool,
}

/// Fails unless the caller may have a token. `oldest_container` is the oldest pve-container of any
/// node, since a token works on them all.
pub fn require_api(caller: &Caller, oldest_container: Option<Version>) -> Result<()> {
    caller.require(Need::Api, "use Proxmox's API")?;
    let is_read_only = caller.grant().is_some_and(Grant::is_read_only);
    let Some(old) = oldest_container.filter(|it| *it < GUARDS_PRIVILEGED && !is_read_only) else {
        return Ok(());
    };
    let action = format!(
        "use Proxmox's API without --privileged: a node has pve-container {old}, and before \
         {GUARDS_PRIVILEGED} any token that may create a container may create a privileged one"
    );
    caller.require(Need::Privileged, action)
}

/// Fails unless the caller's tokens may have this id. `state` is that of the guest that has it.
pub fn require_admission(
    caller: &Caller,
    vmid: Vmid,
    pool: Option<&str>,
    state: Option<GuestState>,
) -> Result<()> {
    if let Some(pool) = pool {
        caller.require(
            Need::Pool(pool),
            format_args!("put guest {vmid} into pool {pool}"),
        )?;
    }
    if pool.is_none() || state.is_some() {
        caller.require_guest(vmid)?;
    }
    if state == Some(GuestState::Privileged) {
        let action = format_args!("change container {vmid}, which is privileged");
        caller.require(Need::Privileged, action)?;
    }
    Ok(())
}

/// Every entry that the user of a client which has passed [`require_api`] should have.
pub fn acl(caller: &Caller, scene: &Scene) -> Acl {
    let Some(grant) = caller.grant() else {
        return Acl::new();
    };
    let unless_read_only = |role| {
        if grant.is_read_only() {
            Role::Audit
        } else {
            role
        }
    };
    let mut acl = guests(caller, grant, scene);
    let storages = grant
        .values(Rule::Storage)
        .map(|id| format!("/storage/{id}"));
    acl.extend(storages.map(|path| (path, unless_read_only(Role::Storage))));
    let bridges = bridge_paths(grant, scene).into_iter();
    acl.extend(bridges.map(|path| (path, unless_read_only(Role::Bridge))));
    for name in grant.values(Rule::Mapping).filter(|it| is_path(it, 1)) {
        let paths = ["cpu", "dir", "pci", "usb"].map(|kind| format!("/mapping/{kind}/{name}"));
        acl.extend(paths.map(|path| (path, unless_read_only(Role::Mapping))));
    }
    acl
}

fn guests(caller: &Caller, grant: &Grant, scene: &Scene) -> Acl {
    let role = Role::on_guests(grant.is_read_only());
    let pools = grant.values(Rule::Pool).filter(|it| is_path(it, 3));
    let mut acl = Acl::from_iter(pools.map(|pool| {
        (
            format!("/pool/{pool}"),
            Role::on_pools(grant.is_read_only()),
        )
    }));
    let has_pools = !acl.is_empty();
    let is_listed = |vmid: Vmid| grant.covers(Rule::Guests, vmid.get(), vmid.get());

    for (&vmid, state) in &scene.guests {
        let entry = match state {
            _ if !caller.allows(Need::Guest(vmid)) => {
                // A token's clone of a privileged container would be privileged.
                let is_safe = *state == GuestState::Ordinary || caller.allows(Need::Privileged);
                (caller.has_template(vmid) && is_safe)
                    .then_some(Role::on_templates(grant.is_read_only()))
            }
            _ if caller.allows(Need::Privileged) => Some(role),
            GuestState::Ordinary => Some(role),
            GuestState::Undecided => {
                (is_listed(vmid) && scene.open.contains(&vmid)).then_some(role)
            }
            // With pools, because it may be put into one at any time.
            GuestState::Privileged => has_pools.then_some(Role::NoAccess),
        };
        acl.extend(entry.map(|role| (guest_path(vmid), role)));
    }
    if grant.is_read_only() {
        return acl;
    }

    let is_free = |vmid: &Vmid| !scene.guests.contains_key(vmid);
    let mut free = BTreeSet::new();
    if scene.has_leased_token {
        let admitted = scene.open.iter().copied().filter(is_free);
        free.extend(admitted.filter(|&vmid| has_pools || is_listed(vmid)));
    }
    if scene.has_standing_token {
        let listed = grant.guest_ids().flat_map(Vmid::try_from).filter(is_free);
        free.extend(listed.take(OPEN_TO_STANDING_TOKENS));
    }
    acl.extend(free.into_iter().map(|vmid| (guest_path(vmid), role)));
    acl
}

/// An entry on a bridge covers its VLANs, as the grant does.
fn bridge_paths(grant: &Grant, scene: &Scene) -> Vec<String> {
    if grant.values(Rule::Bridge).any(|it| it == "*") {
        return vec!["/sdn/zones".to_owned()];
    }
    let named = grant.values(Rule::Bridge).flat_map(str::parse);
    let known = scene
        .bridges
        .iter()
        .cloned()
        .chain(access::vnets(&scene.vnets_cfg));
    named
        .chain(known.filter(|it| Need::Bridge(it.as_str()).is_met_by(grant)))
        .map(|bridge| access::bridge_path(&scene.vnets_cfg, &bridge))
        .collect()
}

/// Proxmox drops an empty part from a path, so that `/pool//` would be every pool.
fn is_path(name: &str, most_parts: usize) -> bool {
    name.split('/').count() <= most_parts && name.split('/').all(|part| !part.is_empty())
}
