//! The lock on the cluster's trust files, and the way out of one whose holder has died.
//!
//! On pmxcfs, making a folder under `priv/lock` succeeds on one node only. The folder cannot be
//! renamed, and an older agent could never break one that holds a file, so it does not say whose
//! it is. Each node keeps that to itself: its processes queue on a local file, which the kernel
//! unlocks when one dies, and which is not empty while that one may have the folder.
//!
//! The folder's time is by its maker's clock. So another node's is left to pmxcfs, which ends a lock
//! on request once it has itself known it for two minutes.

use std::fs::{self, DirBuilder, File, FileTimes, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use pvehatch_model::error::{Error, Reason, Result};

use crate::files::HeldSignals;
use crate::{Host, Scope};

const LOCK: &str = "/etc/pve/priv/lock/pvehatch";
const CLAIM: &str = "cluster.lock";
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
/// A folder is watched for this long before anything is done about it, in which a live holder ends its edit.
const GRACE: Duration = Duration::from_secs(1);
/// pmxcfs counts whole seconds, and may take a moment to make a folder.
const SLACK: Duration = Duration::from_secs(3);

/// The folders that are written only under the lock.
const GUARDED: [&str; 5] = ["", "clients", "grants", "recorded", "spent"];

/// Ctrl-C and a lost terminal take effect once this is dropped.
#[must_use]
pub struct ClusterLock {
    folder: PathBuf,
    claim: File,
    _signals: HeldSignals,
}

impl Drop for ClusterLock {
    fn drop(&mut self) {
        // While /etc/pve is away the folder stays, and so must the claim.
        if fs::remove_dir(&self.folder).is_ok() {
            let _ = self.claim.set_len(0);
        }
    }
}

fn apart(one: SystemTime, other: SystemTime) -> Duration {
    one.duration_since(other)
        .unwrap_or_else(|earlier| earlier.duration())
}

/// pmxcfs takes a time of zero for that request.
fn request_unlock(folder: &Path) -> io::Result<()> {
    let zero = SystemTime::UNIX_EPOCH;
    File::open(folder)?.set_times(FileTimes::new().set_accessed(zero).set_modified(zero))
}

impl Host {
    /// Excludes every other agent and `pvehatchd` command of the cluster, for a brief edit of the
    /// cluster store.
    pub fn lock_cluster(&self) -> Result<ClusterLock> {
        self.lock_cluster_within(TIMEOUT)
    }

    pub fn lock_cluster_within(&self, timeout: Duration) -> Result<ClusterLock> {
        self.require_quorum()?;
        let lock = self
            .take_cluster_lock(Instant::now() + timeout)
            .map_err(|error| Error::io(format_args!("lock {LOCK}"), error))?
            .ok_or_else(|| {
                Error::new(Reason::Busy, format!("another pvehatchd holds {LOCK}"))
                    .hint("try again; if its node is down, the lock is broken after two minutes")
            })?;
        for file in self.half_written_files() {
            let _ = fs::remove_file(file);
        }
        Ok(lock)
    }

    /// Clears up after a process of this node that died with the lock, so that no other node waits.
    pub fn recover_cluster_lock(&self) -> Result<()> {
        let claim = self.path(self.own_folder(Scope::Runtime).path(CLAIM));
        let needs_look = match claim.metadata() {
            Ok(claim) => claim.len() > 0,
            // Nothing has taken the lock since the node's boot, or since an upgrade.
            Err(_) => self.half_written_files().next().is_some(),
        };
        match needs_look {
            true => self.lock_cluster().map(drop),
            false => Ok(()),
        }
    }

    /// Among them can be a copy of the CA's key.
    fn half_written_files(&self) -> impl Iterator<Item = PathBuf> {
        let store = self.own_folder(Scope::Cluster);
        let folders = GUARDED.map(|it| fs::read_dir(self.path(store.path(it))));
        let files = folders.into_iter().flatten().flatten().flatten();
        files
            .map(|it| it.path())
            .filter(|it| crate::files::is_temporary(it))
    }

    /// `None` if the time runs out.
    fn take_cluster_lock(&self, deadline: Instant) -> io::Result<Option<ClusterLock>> {
        let (folder, runtime) = (self.path(LOCK), self.own_folder(Scope::Runtime));
        fs::create_dir_all(self.path("/etc/pve/priv/lock"))?;
        (DirBuilder::new().recursive(true).mode(0o700)).create(self.path(runtime.path("")))?;
        let claim = File::options()
            .create(true)
            .append(true)
            .open(self.path(runtime.path(CLAIM)))?;
        loop {
            match claim.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let left = claim.metadata()?;
        let mut dead_claim = left.modified().ok().filter(|_| left.len() > 0);
        let mut watched: Option<(SystemTime, Instant)> = None;
        loop {
            match folder.metadata().and_then(|it| it.modified()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let _signals = HeldSignals::hold();
                    (dead_claim, watched) = (None, None);
                    io::Write::write_all(&mut &claim, b"\n")?;
                    match fs::create_dir(&folder) {
                        Ok(()) => {
                            return Ok(Some(ClusterLock {
                                folder,
                                claim,
                                _signals,
                            }));
                        }
                        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                            claim.set_len(0)?
                        }
                        Err(error) => return Err(error),
                    }
                }
                Err(error) => return Err(error),
                Ok(made) => {
                    let same = watched.filter(|(seen, _)| *seen == made);
                    let (_, since) = *watched.insert(same.unwrap_or((made, Instant::now())));
                    if since.elapsed() >= GRACE {
                        watched = None;
                        // Both fail if the holder has just ended, and pmxcfs refuses an early request.
                        let _ = match dead_claim.is_some_and(|it| apart(it, made) <= SLACK) {
                            true => fs::remove_dir(&folder),
                            false => request_unlock(&folder),
                        };
                    }
                }
            }
            if Instant::now() > deadline {
                return Ok(None);
            }
            std::thread::sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENOUGH: Duration = GRACE.saturating_mul(2);

    fn lock_made_at(host: &Host, time: SystemTime) {
        fs::create_dir_all(host.path(LOCK)).unwrap();
        let folder = File::open(host.path(LOCK)).unwrap();
        folder.set_modified(time).unwrap();
    }

    #[test]
    fn a_lock_that_was_made_under_another_clock_is_left_to_pmxcfs() {
        let ((_root, host), now) = (Host::scratch(), SystemTime::now());
        for made in [now - 100 * SLACK, now + 100 * SLACK] {
            lock_made_at(&host, made);
            assert!(host.lock_cluster_within(ENOUGH).is_err());
            let time = host.path(LOCK).metadata().unwrap().modified().unwrap();
            assert_eq!(time, SystemTime::UNIX_EPOCH);
        }
    }

    #[test]
    fn another_nodes_lock_is_left_alone_even_after_a_death_on_this_one() {
        let (_root, host) = Host::scratch();
        host.put("/run/pvehatch/cluster.lock", "\n");
        lock_made_at(&host, SystemTime::now() + 10 * SLACK);
        let refused = host.lock_cluster_within(ENOUGH).err().unwrap();
        assert_eq!(refused.reason(), Reason::Busy);
    }

    #[test]
    fn a_live_holder_on_this_node_keeps_its_lock() {
        let (_root, host) = Host::scratch();
        let _held = host.lock_cluster().unwrap();
        assert!(host.lock_cluster_within(ENOUGH).is_err());
        assert!(host.path(LOCK).exists());
    }

    #[test]
    fn only_half_written_files_are_swept() {
        let (_root, host) = Host::scratch();
        let files = [
            "ca.json.tmp.7.0",
            "clients/a.tmp.7.0.json",
            "boots/1.json.tmp.7.0",
        ]
        .map(|it| format!("/etc/pve/priv/pvehatch/{it}"));
        files.iter().for_each(|it| host.put(it, ""));
        host.recover_cluster_lock().unwrap();
        assert_eq!(files.map(|it| host.path(it).exists()), [false, true, true]);
    }
}
