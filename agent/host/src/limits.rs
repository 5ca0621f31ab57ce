//! Caps on how many of a thing run at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use pvehatch_model::SETTINGS_PATH;
use pvehatch_model::error::{Error, Reason, Result};

/// A number of permits, set by one key of `[limits]` in the settings.
#[derive(Clone)]
pub struct Limit(Arc<Semaphore>);

struct Semaphore {
    key: &'static str,
    most: usize,
    taken: Mutex<usize>,
    freed: Condvar,
}

/// Holds one permit until it is dropped.
#[must_use]
pub struct Permit(Arc<Semaphore>);

impl Limit {
    /// `key` is the setting, and reads as what is counted: "uploads".
    pub fn new(key: &'static str, most: usize) -> Self {
        let (taken, freed) = Default::default();
        Self(Arc::new(Semaphore {
            key,
            most,
            taken,
            freed,
        }))
    }

    /// Takes a permit, or refuses at once.
    pub fn take(&self) -> Result<Permit> {
        self.take_within(Duration::ZERO)
    }

    /// Blocks until a permit is free, but no longer than `timeout`.
    pub fn take_within(&self, timeout: Duration) -> Result<Permit> {
        let Semaphore {
            key,
            most,
            taken,
            freed,
        } = &*self.0;
        let deadline = Instant::now() + timeout;
        let mut taken = taken.lock();
        while *taken >= *most {
            if freed.wait_until(&mut taken, deadline).timed_out() && *taken >= *most {
                let what = key.replace('_', " ");
                let message = format!("the node is at its limit of {most} {what} at once");
                return Err(Error::new(Reason::LimitExceeded, message).hint(format!(
                    "try again, or raise limits.{key} in {}",
                    SETTINGS_PATH
                )));
            }
        }
        *taken += 1;
        Ok(Permit(self.0.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.taken.lock() -= 1;
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_limit_refuses_until_a_place_is_freed() {
        let limit = Limit::new("uploads", 1);
        let permit = limit.take().unwrap();
        let refusal = limit.take().err().unwrap();
        assert_eq!(refusal.reason(), Reason::LimitExceeded);
        assert!(refusal.to_string().contains("limits.uploads"));
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| limit.take_within(Duration::from_secs(60)).is_ok());
            drop(permit);
            assert!(waiter.join().unwrap());
        });
    }
}
