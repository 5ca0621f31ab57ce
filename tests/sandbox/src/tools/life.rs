//! What containers and VMs share in being made, moved and destroyed.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, raise};

use super::cli::{Syntax, VMID};
use super::config::Config;
use super::guest::{Guest, noun};
use super::pveum::Access;
use super::schema::{COUNT, Kind, parse_size};
use super::storage::{Storage, Volume};
use super::{ha, pct, perl, qm};
use crate::GuestKind::{self, Container, Vm};
use crate::{Fault, Node};

pub const NEW_SIZE: (&str, Kind) = ("size", Kind::Pattern(r"\+?\d+(\.\d+)?[KMGT]?"));

/// The size that `10G` or `+1G` asks for.
pub fn new_size(old: u64, wanted: &str) -> Result<u64> {
    let amount = parse_size(wanted.trim_start_matches('+')).context("the size was checked")?;
    Ok(if wanted.starts_with('+') {
        old + amount
    } else {
        amount
    })
}

/// Reserves the id with a locked config while `fill` allocates, and leaves nothing if that fails.
pub fn build(
    guest: Guest,
    lock: &str,
    fill: impl FnOnce(&mut Config) -> Result<()>,
) -> Result<Config> {
    let mut config = Config::empty(guest.kind);
    config.main.insert("lock".into(), lock.into());
    if lock == "clone" {
        config
            .main
            .insert("description".into(), " qmclone temporary file".into());
    }
    guest.store(&config)?;
    perl::fork();
    config.main.clear();
    if let Err(error) = fill(&mut config).and_then(|()| guest.store(&config)) {
        own_volumes(guest, &config)
            .iter()
            .for_each(|volume| volume.free(guest.node));
        guest.node.remove(guest.kind.config_path(guest.vmid))?;
        return Err(error);
    }
    if let Some(Fault::DieUnlocked) = guest.node.fault {
        raise(Signal::SIGKILL)?;
    }
    Ok(config)
}

/// Acts out the faults that strike in the middle of a task.
pub fn count_volume(node: &Node) {
    static VOLUMES: AtomicU32 = AtomicU32::new(0);
    let count = VOLUMES.fetch_add(1, Ordering::Relaxed) + 1;
    match node.fault {
        Some(Fault::DieAtVolume(at)) if at == count => drop(raise(Signal::SIGKILL)),
        Some(Fault::HangAtVolume(at)) if at == count => {
            let _ = node.write("/run/hanging", "");
            // The sandbox's folder goes when its test ends.
            while node.path("/run/hanging").exists() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            std::process::exit(255);
        }
        _ => {}
    }
}

fn own_volumes(guest: Guest, config: &Config) -> Vec<Volume> {
    let names = config
        .main
        .values()
        .filter_map(|value| value.split(',').next());
    let volumes = names.filter_map(|name| Volume::find(guest.node, name).ok());
    volumes
        .filter(|volume| volume.owner == Some(guest.vmid))
        .collect()
}

/// The kind and the node of the guest that has this id.
pub fn find_in_cluster(node: &Node, vmid: u32) -> Option<(GuestKind, String)> {
    fs::read_dir(node.path("/etc/pve/nodes"))
        .ok()?
        .flatten()
        .find_map(|holder| {
            let holds = |kind: &GuestKind| {
                holder
                    .path()
                    .join(kind.folder())
                    .join(format!("{vmid}.conf"))
                    .exists()
            };
            Some((
                GuestKind::ALL.into_iter().find(holds)?,
                holder.file_name().into_string().ok()?,
            ))
        })
}

pub fn check_unused(node: &Node, vmid: u32) -> Result<()> {
    match find_in_cluster(node, vmid) {
        Some((kind, holder)) => bail!("{} {vmid} already exists on node '{holder}'", noun(kind)),
        None => Ok(()),
    }
}

pub fn check_pool(node: &Node, pool: Option<&str>) -> Result<()> {
    match pool.filter(|pool| Access::read(node).pool(pool).is_none()) {
        Some(pool) => bail!("pool '{pool}' does not exist"),
        None => Ok(()),
    }
}

pub fn add_to_pool(guest: Guest, pool: Option<&str>) -> Result<()> {
    let Some(id) = pool else { return Ok(()) };
    Access::edit(guest.node, |access| {
        let mut pool = access
            .pool(id)
            .with_context(|| format!("pool '{id}' does not exist"))?;
        pool.guests.insert(guest.vmid);
        access.put_pool(&pool);
        Ok(())
    })
}

/// Gives a new clone to the node `name`, which reaches its volumes too.
pub fn send_clone(guest: Guest, name: &str) -> Result<()> {
    let Guest { node, kind, vmid } = guest;
    let moved = format!("/etc/pve/nodes/{name}/{}/{vmid}.conf", kind.folder());
    fs::rename(node.path(kind.config_path(vmid)), node.path(moved))?;
    node.refresh_vmlist()
}

/// Frees the guest's own volumes, and removes its config, its ACL entries and its place in a pool.
/// Linked clones are not looked for.
pub fn destroy(node: &Node, kind: GuestKind, args: &[&str]) -> Result<()> {
    const SYNTAX: Syntax = Syntax {
        usage: "destroy <vmid> [OPTIONS]",
        arguments: &[VMID],
        options: &[&[("destroy-unreferenced-disks|force|purge", Kind::Bool)]],
    };
    let (guest, call) = Guest::from_args(node, kind, &SYNTAX, args)?;
    let (vmid, (_lock, config)) = (guest.vmid, guest.edit()?);
    let name = format!("{} {vmid}", noun(kind));
    config.check_protection(&format!("can't remove {name}"))?;
    ensure!(
        call.is_on("purge") || ha::Resource::find(guest, "stop").is_none(),
        "unable to remove {name} - used in HA resources and purge parameter not set."
    );
    match kind {
        _ if !guest.is_running() => {}
        Container if call.is_on("force") => node.set_running(vmid, false)?,
        Container => bail!("unable to destroy CT {vmid} - container is running"),
        Vm => bail!("VM {vmid} is running - destroy failed"),
    }
    perl::fork();
    let mut volumes = own_volumes(guest, &config);
    if call.is_on("destroy-unreferenced-disks") {
        let all = Storage::all(node)
            .into_iter()
            .flat_map(|storage| storage.volumes());
        volumes.extend(all.filter(|volume| volume.owner == Some(vmid)));
    }
    volumes.iter().for_each(|volume| volume.free(node));
    Access::edit(node, |access| {
        access.forget_guest(vmid);
        Ok(())
    })?;
    node.remove(kind.config_path(vmid))
}

/// The volumes keep their storages.
pub fn migrate(node: &Node, kind: GuestKind, args: &[&str]) -> Result<()> {
    const SYNTAX: Syntax = Syntax {
        usage: "migrate <vmid> <target> [OPTIONS]",
        arguments: &[VMID, ("target", Kind::Text)],
        options: &[&[
            ("online|restart", Kind::Bool),
            ("timeout", COUNT),
            ("targetstorage", Kind::Choice("1")),
        ]],
    };
    let (guest, call) = Guest::from_args(node, kind, &SYNTAX, args)?;
    let name = call.argument("target");
    if name == node.name() {
        return Err(call.refuse("target", "target is local node."));
    }
    ensure!(node.has_quorum(), "cluster not ready - no quorum?");
    ensure!(node.is_member(name), "no such cluster node '{name}'");
    let (_lock, config) = guest.edit()?;
    match kind {
        _ if !guest.is_running() => {}
        Vm => ensure!(
            call.is_on("online"),
            "can't migrate running VM without --online"
        ),
        Container => ensure!(
            call.is_on("restart"),
            "can't migrate running container without --online or --restart"
        ),
    }
    perl::fork();
    let is_tied = match kind {
        Container => pct::has_local_mounts(&config),
        Vm => qm::has_local_devices(&config),
    };
    let target = node
        .peers()?
        .into_iter()
        .find(|peer| peer.name() == name && !is_tied);
    node.hand_over(guest.vmid, &target.context("migration aborted")?)
}
