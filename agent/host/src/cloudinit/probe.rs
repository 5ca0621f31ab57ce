//! Finds out whether a network file system hangs, without hanging with it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A thread that hangs cannot be ended, so no second one is sent after it.
static HANGING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// An error is an answer too.
pub(super) fn answers(folder: PathBuf) -> bool {
    let path = folder.clone();
    // Unlike stat, this always goes to the server.
    ends_in_time(folder, TIMEOUT, move || {
        let _ = nix::sys::statvfs::statvfs(&path);
    })
}

fn ends_in_time(folder: PathBuf, timeout: Duration, ask: impl FnOnce() + Send + 'static) -> bool {
    if HANGING.lock().contains(&folder) {
        return false;
    }
    let (sender, ended) = mpsc::channel();
    let asked = folder.clone();
    let probe = move || {
        ask();
        let mut hanging = HANGING.lock();
        hanging.remove(&asked);
        let _ = sender.send(());
    };
    if std::thread::Builder::new()
        .name("mount probe".into())
        .spawn(probe)
        .is_err()
    {
        return false;
    }
    ended.recv_timeout(timeout).is_ok() || {
        let mut hanging = HANGING.lock();
        let just_in_time = ended.try_recv().is_ok();
        hanging.extend((!just_in_time).then_some(folder));
        just_in_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_mount_is_asked_once_until_it_answers() {
        let folder = || PathBuf::from("/mnt/pve/hung");
        let (wake, hang) = mpsc::channel::<()>();
        assert!(!ends_in_time(
            folder(),
            Duration::from_millis(10),
            move || while hang.recv().is_ok() {}
        ));
        assert!(!ends_in_time(folder(), TIMEOUT, || ()));
        drop(wake);
        while !HANGING.lock().is_empty() {
            std::thread::yield_now();
        }
        assert!(ends_in_time(folder(), TIMEOUT, || ()));
    }
}
