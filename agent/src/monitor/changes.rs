//! Works out which VMs need another look, without opening a config.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvehatch_host::Host;
use pvehatch_host::cloudinit::{RESOLV_CONF, RawEvent, Reader, Stamp, Touch, Watcher};
use pvehatch_model::cloudinit::Hold;
use pvehatch_model::error::Result;
use pvehatch_pve::cluster::VmList;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::storage::Content;
use pvehatch_pve::{GuestKind, StorageId, Vmid};

use super::Verdicts;

/// An editor's save is several operations. They are taken as one if no pause is longer than this.
const QUIET: Duration = Duration::from_millis(25);
/// The same, after a file has been emptied, removed or left open, and is likely to be filled.
const WRITING: Duration = Duration::from_millis(750);
/// A writer that never pauses delays a round by no more than this.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// For snippets, whose file systems other machines may write to.
pub(super) const SLOW_POLL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    ResolvConf,
    Configs,
    /// Where QEMU's pid files come and go.
    Processes,
    /// storage.cfg, or dpkg's list.
    Setting,
    Snippets(StorageId),
}

/// What a round has to look at.
#[derive(Default)]
pub(super) struct Changed {
    pub everything: bool,
    pub vms: BTreeSet<Vmid>,
    /// Every guest of the cluster, if `.vmlist` has changed.
    pub guests: Option<BTreeSet<Vmid>>,
    /// The file of a hold has been written or removed.
    pub holds: bool,
    /// The node's DNS values are not those of the last round.
    pub dns: bool,
}

#[derive(Default)]
pub(super) struct Changes {
    watcher: Option<Watcher<Target>>,
    /// Whether the watches are in place, and the fields below are what the last round saw.
    on_track: bool,
    renew: bool,
    vmlist: Arc<VmList>,
    dns: Option<Dns>,
    settings: [Stamp; 2],
    /// By volume id.
    snippets: BTreeMap<String, Stamp>,

    slow_poll: Option<Instant>,
    touched_vms: BTreeSet<Vmid>,
    touched_snippets: BTreeSet<String>,
    touched_holds: bool,
    /// The files that a writer is in the middle of.
    unfinished: BTreeSet<(Target, Option<std::ffi::OsString>)>,
    /// The first and the last event since the last round.
    events: Option<(Instant, Instant)>,
}

fn vmid_in(name: Option<&OsStr>, suffix: &str) -> Option<Vmid> {
    name?.to_str()?.strip_suffix(suffix)?.parse().ok()
}

impl Changes {
    pub fn new(watcher: Option<Watcher<Target>>) -> Self {
        Self {
            watcher,
            ..Self::default()
        }
    }

    pub fn lose_track(&mut self) {
        self.on_track = false;
    }

    /// A scan reads resolv.conf again. If that is edited just then and put back, no round sees a change.
    pub fn note_scanned(&mut self, dns: &Dns) {
        self.on_track &= self.dns.as_ref() == Some(dns);
    }

    /// When the events so far can be acted on.
    pub fn settled_at(&self) -> Option<Instant> {
        let (first, last) = self.events?;
        let pause = if self.unfinished.is_empty() {
            QUIET
        } else {
            WRITING
        };
        Some((last + pause).min(first + LONGEST_DELAY))
    }

    pub fn note(&mut self, event: RawEvent) {
        let touches = self
            .watcher
            .as_ref()
            .map(|watcher| watcher.interpret(event));
        for touch in touches.into_iter().flatten() {
            if self.matters(touch) {
                let now = Instant::now();
                self.events = Some((self.events.map_or(now, |(first, _)| first), now));
            }
        }
    }

    fn matters(&mut self, touch: Touch<Target>) -> bool {
        let (target, name, unfinished) = match touch {
            Touch::Lost => {
                self.lose_track();
                return true;
            }
            Touch::Way(Target::ResolvConf | Target::Setting) => {
                self.renew = true;
                return true;
            }
            Touch::Way(_) => {
                self.lose_track();
                return true;
            }
            Touch::Content {
                target,
                name,
                unfinished,
            } => (target, name, unfinished),
        };
        match &target {
            Target::ResolvConf | Target::Setting => {}
            Target::Configs | Target::Processes => {
                let suffix = if target == Target::Configs {
                    ".conf"
                } else {
                    ".pid"
                };
                let Some(vmid) = vmid_in(name.as_deref(), suffix) else {
                    return false;
                };
                self.touched_vms.insert(vmid);
                // QEMU keeps its pid file open.
                if target == Target::Processes {
                    return true;
                }
            }
            Target::Snippets(storage) => {
                let volume = format!(
                    "{storage}:snippets/{}",
                    name.clone().unwrap_or_default().display()
                );
                let is_hold = Hold::owner(&volume).is_some();
                if !is_hold && !self.snippets.contains_key(&volume) {
                    return false;
                }
                self.touched_holds |= is_hold;
                self.touched_snippets.insert(volume);
            }
        }
        match unfinished {
            true => self.unfinished.insert((target, name)),
            false => self.unfinished.remove(&(target, name)),
        };
        true
    }

    /// Takes what has been noted, and polls for the rest. Fails while /etc/pve is away.
    pub fn collect(&mut self, host: &Host, verdicts: &Verdicts) -> Result<Changed> {
        self.events = None;
        self.unfinished.clear();
        let settings = Host::SEED_SETTINGS.map(|path| host.stamp(path));
        self.on_track &= self.settings == settings;
        let slow = self.slow_poll.is_none_or(|last| last.elapsed() > SLOW_POLL);
        if slow {
            self.slow_poll = Some(Instant::now());
        }
        // Before anything is read, so that no write falls between the two.
        if slow || self.renew || !self.on_track {
            self.renew_watches(host)?;
        }
        let mut changed = Changed {
            everything: !self.on_track,
            vms: std::mem::take(&mut self.touched_vms),
            holds: std::mem::take(&mut self.touched_holds),
            ..Changed::default()
        };
        self.poll_vmlist(host, &mut changed)?;
        let dns = self.read_dns(host)?;
        changed.dns = self.dns.as_ref().is_some_and(|before| *before != dns);
        changed.everything |= changed.dns;
        (self.dns, self.settings) = (Some(dns), settings);

        let mut snippets = std::mem::take(&mut self.touched_snippets);
        if slow && !changed.everything && !self.snippets.is_empty() {
            let reader = Reader::new(host)?;
            let stale = self
                .snippets
                .iter()
                .filter(|(volume, known)| stamp(&reader, volume) != **known);
            snippets.extend(stale.map(|(volume, _)| volume.clone()));
        }
        changed.vms.extend(verdicts.users_of(&snippets));
        self.snippets
            .retain(|volume, _| !changed.everything && !snippets.contains(volume));
        self.on_track = true;
        Ok(changed)
    }

    /// A resolv.conf without values has usually been removed or emptied only to be written anew.
    fn read_dns(&mut self, host: &Host) -> Result<Dns> {
        let deadline = Instant::now() + WRITING;
        let had_values = self.dns.as_ref().is_some_and(|dns| *dns != Dns::default());
        let mut dns = host.dns()?;
        while had_values && dns == Dns::default() && Instant::now() < deadline {
            std::thread::sleep(QUIET);
            self.renew_watches(host)?;
            dns = host.dns()?;
        }
        Ok(dns)
    }

    fn poll_vmlist(&mut self, host: &Host, changed: &mut Changed) -> Result<()> {
        let (list, node) = (host.vmlist()?, host.node()?);
        if self.on_track && self.vmlist == list {
            return Ok(());
        }
        let is_or_was_own_vm = |vmid: &Vmid| {
            let mut listed = [&list, &self.vmlist]
                .into_iter()
                .flat_map(|it| it.guests.get(vmid));
            listed.any(|it| it.kind == GuestKind::Vm && it.node == *node)
        };
        let differences = list.differences(&self.vmlist);
        changed.vms.extend(differences.filter(is_or_was_own_vm));
        changed.guests = Some(list.guests.keys().copied().collect());
        self.vmlist = list;
        Ok(())
    }

    /// Watches the snippets that the VMs use now.
    pub fn follow_snippets(&mut self, reader: &Reader, verdicts: &Verdicts) {
        let used = verdicts.snippets();
        self.snippets
            .retain(|volume, _| used.contains(volume.as_str()));
        for volume in used {
            if !self.snippets.contains_key(volume) {
                self.snippets
                    .insert(volume.to_owned(), stamp(reader, volume));
            }
        }
    }

    fn renew_watches(&mut self, host: &Host) -> Result<()> {
        self.renew = false;
        let fixed = [
            (Target::ResolvConf, RESOLV_CONF.into()),
            (Target::Configs, host.vm_folder()?.into()),
            (Target::Processes, "/var/run/qemu-server".into()),
        ];
        let settings = Host::SEED_SETTINGS.map(|path| (Target::Setting, path.into()));
        let reader = Reader::new(host)?;
        let storages = reader.storages.usable_for(Content::Snippets, reader.node);
        // Setting a watch on a mount that hangs would hang too.
        let snippets = storages
            .filter(|storage| reader.reach(storage).is_ok())
            .filter_map(|storage| {
                Some((
                    Target::Snippets(storage.id.clone()),
                    storage.folder(Content::Snippets)?,
                ))
            });
        let targets = fixed.into_iter().chain(settings).chain(snippets);
        if let Some(Err(error)) = self.watcher.as_mut().map(|watcher| watcher.renew(targets)) {
            tracing::warn!(
                "cloud-init alerts may be late; raise fs.inotify.max_user_watches: {error}"
            );
        }
        Ok(())
    }
}

fn stamp(reader: &Reader, volume: &str) -> Stamp {
    reader.host().stamp(reader.snippet_path(volume).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Agent;

    #[test]
    fn an_edit_of_resolv_conf_that_only_a_scan_has_seen_is_followed_by_another_scan() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("etc/pve/local")).unwrap();
        for (path, content) in [
            ("etc/pve/.members", r#"{"nodename":"pve1","version":0}"#),
            ("etc/pve/.vmlist", r#"{"version":1}"#),
            ("etc/pve/storage.cfg", ""),
            ("etc/resolv.conf", "nameserver 192.0.2.1\n"),
        ] {
            std::fs::write(root.path().join(path), content).unwrap();
        }
        let agent = Agent::open(root.path()).unwrap();
        let (mut changes, verdicts) = (Changes::default(), Verdicts::new(&agent));
        changes.collect(&agent.host, &verdicts).unwrap();
        let mut is_due_after = |scanned: &[u8]| {
            changes.note_scanned(&Dns::from_resolv_conf(scanned));
            changes.collect(&agent.host, &verdicts).unwrap().everything
        };
        assert!(!is_due_after(b"nameserver 192.0.2.1\n"));
        assert!(is_due_after(b"nameserver 192.0.2.99\n"));
    }
}
