//! A lock for each guest or file that calls are changing, so that a retry waits for the first try.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use pvehatch_host::Claimant;
use pvehatch_host::limits::{Limit, Permit};
use pvehatch_model::error::{Error, Reason, Result};

use super::connection::Note;

/// Keeps the calls that a client queues behind one hung guest from using up all of its calls.
const MOST_WAITING: usize = 100;

/// Each lock that is held, with the number of calls that hold it or wait for it.
#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<String, (Limit, usize)>>);

/// Held until it is dropped.
#[must_use]
pub struct LockGuard<'a> {
    locks: &'a Locks,
    name: String,
    permit: Option<Permit>,
    /// Shows it among what its connection has under way.
    pub(super) note: Option<Note<(String, Claimant)>>,
}

impl Locks {
    pub(super) fn wait_for(&self, name: String, claimant: &Claimant) -> Result<LockGuard<'_>> {
        let busy = |more: &str| {
            let message = format!("{name} is still being changed by an earlier call{more}");
            Error::new(Reason::Busy, message).hint("try again later")
        };
        let limit = {
            let mut locks = self.0.lock();
            let new = || (Limit::exclusive(busy("")), 0);
            let (limit, users) = locks.entry(name.clone()).or_insert_with(new);
            if limit.waiting(claimant.client()) >= MOST_WAITING {
                return Err(busy(&format!(", and {MOST_WAITING} more are waiting")));
            }
            *users += 1;
            limit.clone()
        };
        let mut guard = LockGuard {
            locks: self,
            name,
            permit: None,
            note: None,
        };
        guard.permit = Some(limit.wait(claimant)?);
        Ok(guard)
    }

    pub(super) fn held(&self) -> HashSet<String> {
        self.0.lock().keys().cloned().collect()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        (self.note, self.permit) = (None, None);
        match locks.get_mut(&self.name) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(locks.remove(&self.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use pvehatch_host::Host;

    use super::*;

    #[test]
    fn calls_take_turns_up_to_a_full_queue_and_leave_nothing_behind() {
        let host = Host::open(Path::new("/nonexistent"), 1, Duration::ZERO);
        let (locks, count) = (Locks::default(), AtomicUsize::new(0));
        let lock = || locks.wait_for("guest 100".into(), host.claimant());
        let waiting = || locks.0.lock()["guest 100"].0.waiting("(owner)");
        let first = lock().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..MOST_WAITING {
                scope.spawn(|| {
                    let _lock = lock().unwrap();
                    let seen = count.load(SeqCst);
                    std::thread::sleep(Duration::from_millis(1));
                    count.store(seen + 1, SeqCst);
                });
            }
            while waiting() < MOST_WAITING {
                std::thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(lock().err().unwrap().reason(), Reason::Busy);
            drop(first);
        });
        assert_eq!(count.into_inner(), MOST_WAITING);
        assert!(locks.held().is_empty());
    }
}
