//! Caps on how many of a thing run at once, each client's share of them, and the queue for them.
//!
//! One client may take a whole limit. So that it then shuts nobody out, there is a reserve beyond
//! the limit, for the clients that hold little.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pvehatch_model::SETTINGS_PATH;
use pvehatch_model::error::{Error, Reason, Result};

use crate::Claimant;

const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);

/// How soon a waiter notices that its caller has gone.
const RECHECK: Duration = Duration::from_millis(100);

/// A shorter wait is not worth telling of.
const UNTOLD: Duration = Duration::from_millis(500);

/// How much there is of a thing.
#[derive(Clone, Copy)]
pub struct Capacity {
    most: usize,
    reserve: usize,
}

impl Capacity {
    /// `most`, and a quarter as much again in reserve.
    pub const fn shared(most: usize) -> Self {
        let reserve = most.div_ceil(4);
        Self { most, reserve }
    }

    pub const fn with_reserve(self) -> usize {
        self.most.saturating_add(self.reserve)
    }

    /// Whether a client that has `held` of what is `taken` may have `wanted` more. Past the limit it
    /// may never hold more than was free, so that each client leaves some to the next.
    pub fn admits(self, taken: usize, held: usize, wanted: usize) -> bool {
        taken + wanted <= self.most || taken + held + wanted <= self.with_reserve()
    }
}

/// A number of permits. Of the waiters whose share allows them one, the earliest gets the next.
#[derive(Clone)]
pub struct Limit(Arc<Inner>);

struct Inner {
    capacity: Capacity,
    refusal: Error,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    taken: usize,
    last_ticket: u64,
    shares: HashMap<Arc<str>, Share>,
}

#[derive(Default)]
struct Share {
    held: usize,
    waiting: BTreeMap<u64, Waker>,
}

/// Holds one permit, or within this module a place in the queue for one, until it is dropped.
#[must_use]
pub struct Permit {
    limit: Limit,
    client: Arc<str>,
    ticket: u64,
}

impl Limit {
    /// `key` is the setting in `[limits]`, and reads as what is counted: "uploads".
    pub fn new(key: &'static str, most: usize) -> Self {
        let what = key.replace('_', " ");
        let message = format!("the node is at its limit of {most} {what} at once");
        let hint = format!("try again, or raise limits.{key} in {SETTINGS_PATH}");
        let refusal = Error::new(Reason::LimitExceeded, message).hint(hint);
        Self::with(Capacity::shared(most), refusal)
    }

    /// One permit, and no reserve.
    pub fn exclusive(refusal: Error) -> Self {
        let (most, reserve) = (1, 0);
        Self::with(Capacity { most, reserve }, refusal)
    }

    fn with(capacity: Capacity, refusal: Error) -> Self {
        Self(Arc::new(Inner {
            capacity,
            refusal,
            queue: Mutex::default(),
        }))
    }

    /// Takes a permit, or refuses at once.
    pub fn take(&self, client: &str) -> Result<Permit> {
        let permit = self.enqueue(client);
        match permit.poll(Waker::noop()) {
            Poll::Ready(()) => Ok(permit),
            Poll::Pending => Err(self.0.refusal.clone()),
        }
    }

    /// Blocks until it is the claimant's turn, and tells it why. Fails once it no longer wants one.
    pub fn wait(&self, claimant: &Claimant) -> Result<Permit> {
        claimant.require_wanted()?;
        let permit = self.enqueue(claimant.client());
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        if permit.poll(&waker).is_ready() {
            return Ok(permit);
        }
        let (since, mut told) = (Instant::now(), None);
        while permit.poll(&waker).is_pending() {
            claimant.require_wanted()?;
            if since.elapsed() >= LONGEST_WAIT {
                return Err(self.0.refusal.clone());
            }
            if since.elapsed() >= UNTOLD {
                told.get_or_insert_with(|| claimant.tell_of_wait(self.0.refusal.message()));
            }
            thread::park_timeout(RECHECK);
        }
        claimant.require_wanted_and_granted()?;
        Ok(permit)
    }

    /// [`wait`](Self::wait) for async code, which leaves the queue by being dropped.
    pub async fn acquire(&self, client: &str) -> Permit {
        let permit = self.enqueue(client);
        std::future::poll_fn(|context| permit.poll(context.waker())).await;
        permit
    }

    /// How many places in the queue the client has.
    pub fn waiting(&self, client: &str) -> usize {
        let queue = self.0.queue.lock();
        queue.shares.get(client).map_or(0, |it| it.waiting.len())
    }

    fn enqueue(&self, client: &str) -> Permit {
        let (client, mut queue) = (Arc::<str>::from(client), self.0.queue.lock());
        queue.last_ticket += 1;
        let ticket = queue.last_ticket;
        let share = queue.shares.entry(client.clone()).or_default();
        share.waiting.insert(ticket, Waker::noop().clone());
        queue.serve(self.0.capacity);
        Permit {
            limit: self.clone(),
            client,
            ticket,
        }
    }
}

impl Queue {
    /// Hands permits over under the lock, so that no newcomer can take one from a waiter.
    fn serve(&mut self, capacity: Capacity) {
        loop {
            let next = (self.shares.values_mut())
                .filter(|it| !it.waiting.is_empty() && capacity.admits(self.taken, it.held, 1))
                .min_by_key(|it| it.waiting.keys().next().copied());
            let Some(share) = next else { return };
            share.held += 1;
            self.taken += 1;
            if let Some((_, waker)) = share.waiting.pop_first() {
                waker.wake();
            }
        }
    }
}

impl Permit {
    fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut queue = self.limit.0.queue.lock();
        let share = queue.shares.get_mut(&self.client);
        match share.and_then(|it| it.waiting.get_mut(&self.ticket)) {
            Some(stored) => {
                stored.clone_from(waker);
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let queue = &mut *self.limit.0.queue.lock();
        let Some(share) = queue.shares.get_mut(&self.client) else {
            return;
        };
        if share.waiting.remove(&self.ticket).is_none() {
            share.held -= 1;
            queue.taken -= 1;
        }
        if share.held == 0 && share.waiting.is_empty() {
            queue.shares.remove(&self.client);
        }
        queue.serve(self.limit.0.capacity);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;
    use crate::Requester;

    fn take_all(limit: &Limit, client: &str) -> Vec<Permit> {
        std::iter::from_fn(|| limit.take(client).ok()).collect()
    }

    fn is_served(permit: &Permit) -> bool {
        permit.poll(Waker::noop()).is_ready()
    }

    #[test]
    fn one_client_may_take_the_limit_and_each_other_leaves_some_of_the_reserve() {
        let limit = Limit::new("calls", 32);
        let held = ["a", "b", "c", "d", "e", "f"].map(|it| take_all(&limit, it));
        assert_eq!(held.each_ref().map(Vec::len), [32, 4, 2, 1, 1, 0]);
        let refusal = limit.take("a").err().unwrap();
        assert_eq!(refusal.reason(), Reason::LimitExceeded);
        assert!(refusal.to_string().contains("limits.calls"));
        drop(held);
        assert!(limit.0.queue.lock().shares.is_empty());
        assert_eq!(take_all(&limit, "f").len(), 32);
    }

    #[test]
    fn waiters_are_served_in_the_order_in_which_they_came() {
        let limit = Limit::exclusive(Error::new(Reason::Busy, "busy"));
        let clients = ["c", "a", "a", "d", "b", "a", "e", "c"];
        let mut queue = Vec::from(clients.map(|it| limit.enqueue(it)));
        while !queue.is_empty() {
            assert!(is_served(&queue[0]) && !queue[1..].iter().any(is_served));
            assert!(limit.take("newcomer").is_err());
            drop(queue.remove(0));
        }
    }

    #[test]
    fn a_long_queue_of_one_client_does_not_hold_up_another() {
        let limit = Limit::new("tool_processes", 8);
        let mut greedy = Vec::from_iter((0..100).map(|_| limit.enqueue("greedy")));
        let quiet = [(); 3].map(|()| limit.enqueue("quiet"));
        assert_eq!(quiet.each_ref().map(is_served), [true, false, false]);
        drop(greedy.remove(0));
        assert_eq!(quiet.each_ref().map(is_served), [true, true, false]);
    }

    #[derive(Default)]
    struct Caller {
        has_gone: AtomicBool,
        is_narrowed: AtomicBool,
        told: Mutex<Vec<String>>,
    }

    impl Requester for Caller {
        fn require_present(&self) -> Result<()> {
            match self.has_gone.load(SeqCst) {
                true => Err(Error::new(Reason::Interrupted, "gone")),
                false => Ok(()),
            }
        }

        fn require_same_grant(&self, _: &[pvehatch_pve::Vmid]) -> Result<()> {
            match self.is_narrowed.load(SeqCst) {
                true => Err(Error::new(Reason::NotGranted, "narrowed")),
                false => Ok(()),
            }
        }

        fn has_guest(&self, _: pvehatch_pve::Vmid) -> bool {
            true
        }

        fn tell_of_wait(&self, cause: &str) -> Box<dyn Send> {
            self.told.lock().push(cause.to_owned());
            Box::new(())
        }
    }

    /// Waits for a full limit, and calls `meanwhile` with its one permit once the wait has been told of.
    fn wait(has_begun: bool, meanwhile: impl FnOnce(&Caller, &mut Option<Permit>)) -> Result<()> {
        let (limit, caller) = (Limit::new("uploads", 1), Arc::new(Caller::default()));
        let claimant = Claimant::new("a", caller.clone());
        if has_begun {
            claimant.begin();
        }
        let mut permit = limit.take("a").ok();
        let waited = thread::scope(|scope| {
            let waiter = scope.spawn(|| limit.wait(&claimant).map(drop));
            while caller.told.lock().is_empty() {
                thread::sleep(RECHECK);
            }
            meanwhile(&caller, &mut permit);
            waiter.join().unwrap()
        });
        let told = ["the node is at its limit of 1 uploads at once"];
        assert_eq!(*caller.told.lock(), told);
        assert_eq!(limit.waiting("a"), 0);
        waited
    }

    #[test]
    fn a_waiter_whose_caller_has_gone_leaves_the_queue() {
        let left = wait(false, |caller, _| caller.has_gone.store(true, SeqCst));
        assert_eq!(left.unwrap_err().reason(), Reason::Interrupted);
    }

    #[test]
    fn a_grant_that_was_narrowed_during_the_wait_ends_it() {
        let left = wait(false, |caller, permit| {
            caller.is_narrowed.store(true, SeqCst);
            *permit = None;
        });
        assert_eq!(left.unwrap_err().reason(), Reason::NotGranted);
    }

    #[test]
    fn a_change_that_has_begun_keeps_its_place() {
        let served = wait(true, |caller, permit| {
            caller.has_gone.store(true, SeqCst);
            *permit = None;
        });
        assert_eq!(served, Ok(()));
    }
}
