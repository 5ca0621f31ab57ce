//! A lock for each guest or file that calls are changing, so that a retry waits for the first try.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use pvehatch_model::error::{Error, Reason, Result};

const TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Keeps the calls that queue behind one hung guest from using up the permits of all calls.
const MOST_WAITING: usize = 100;

#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<String, Queue>>);

#[derive(Default)]
struct Queue {
    taken: bool,
    waiting: usize,
    freed: Arc<Condvar>,
}

/// Held until it is dropped.
#[must_use]
pub struct LockGuard<'a> {
    locks: &'a Locks,
    name: String,
}

impl Locks {
    pub(super) fn wait_for(&self, name: String) -> Result<LockGuard<'_>> {
        let deadline = Instant::now() + TIMEOUT;
        let mut queues = self.0.lock();
        loop {
            let queue = queues.entry(name.clone()).or_default();
            if !queue.taken {
                queue.taken = true;
                return Ok(LockGuard { locks: self, name });
            }
            if queue.waiting >= MOST_WAITING || Instant::now() >= deadline {
                let message = format!(
                    "{name} is still being changed by an earlier call, and {} more are waiting",
                    queue.waiting
                );
                return Err(Error::new(Reason::Busy, message).hint("try again later"));
            }
            queue.waiting += 1;
            queue.freed.clone().wait_until(&mut queues, deadline);
            queues
                .entry(name.clone())
                .and_modify(|queue| queue.waiting -= 1);
        }
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let mut queues = self.locks.0.lock();
        match queues.get_mut(&self.name) {
            Some(queue) if queue.waiting > 0 => {
                queue.taken = false;
                queue.freed.notify_one();
            }
            _ => drop(queues.remove(&self.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn calls_take_turns_and_leave_nothing_behind() {
        let (locks, count) = (Locks::default(), AtomicUsize::new(0));
        let other = locks.wait_for("guest 101".into()).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..20 {
                scope.spawn(|| {
                    let _lock = locks.wait_for("guest 100".into()).unwrap();
                    let seen = count.load(SeqCst);
                    std::thread::sleep(Duration::from_millis(1));
                    count.store(seen + 1, SeqCst);
                });
            }
        });
        drop(other);
        assert_eq!(count.into_inner(), 20);
        assert!(locks.0.lock().is_empty());
    }

    #[test]
    fn a_full_queue_refuses_at_once() {
        let locks = Locks::default();
        let _lock = locks.wait_for("guest 100".into()).unwrap();
        locks.0.lock().get_mut("guest 100").unwrap().waiting = MOST_WAITING;
        assert_eq!(
            locks.wait_for("guest 100".into()).err().unwrap().reason(),
            Reason::Busy
        );
    }
}
