//! Bounds on what those without a good certificate can make the agent hold or write.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pvehatch_model::error::{Error, Reason};
use tokio_util::sync::CancellationToken;

use crate::audit::Actor;

/// The name of a caller that has shown no certificate.
pub const UNKNOWN: &str = "(unknown)";

/// Their connections. When there are too many, the oldest from the busiest address goes: refusing
/// the newest would let anyone keep clients out with idle connections.
#[derive(Default)]
pub struct Strangers(VecDeque<(IpAddr, CancellationToken)>);

impl Strangers {
    /// The token is cancelled to drop the connection, and by the connection when it leaves the list.
    pub fn add(&mut self, address: IpAddr, most: usize) -> CancellationToken {
        self.0.retain(|(_, token)| !token.is_cancelled());
        if self.0.len() >= most {
            let mut counts = HashMap::<IpAddr, usize>::new();
            for (address, _) in &self.0 {
                *counts.entry(*address).or_default() += 1;
            }
            // Of several that are equal, this gives the last.
            let oldest = self.0.iter().rev().max_by_key(|(it, _)| counts.get(it));
            oldest.inspect(|(_, token)| token.cancel());
        }
        let token = CancellationToken::new();
        self.0.push_back((address, token.clone()));
        token
    }
}

/// Counts something for each source, within the present minute.
pub struct PerMinute<K> {
    most_sources: usize,
    since: Option<Instant>,
    counts: HashMap<K, u32>,
}

impl<K: Hash + Eq> PerMinute<K> {
    pub fn new(most_sources: usize) -> Self {
        Self {
            most_sources,
            since: None,
            counts: HashMap::new(),
        }
    }

    /// Counts one more, unless the source has had `most` or is one source too many.
    pub fn admits(&mut self, source: K, most: u32, now: Instant) -> bool {
        let is_over = |since| now.duration_since(since) >= Duration::from_secs(60);
        if self.since.is_none_or(is_over) {
            (self.since, self.counts) = (Some(now), HashMap::new());
        }
        if self.counts.len() >= self.most_sources && !self.counts.contains_key(&source) {
            return false;
        }
        let count = self.counts.entry(source).or_default();
        let is_within = *count < most;
        *count += u32::from(is_within);
        is_within
    }

    pub fn forgive(&mut self, source: &K) {
        if let Some(count) = self.counts.get_mut(source) {
            *count = count.saturating_sub(1);
        }
    }
}

const RECORDS_PER_SOURCE: u32 = 10;
const MOST_RECORDED_SOURCES: usize = 16;

/// A flood from strangers would push out the records of those that matter.
pub struct RefusalLog(Mutex<Recorded>);

/// Counted apart, so that no number of addresses hides the use of a revoked certificate.
struct Recorded {
    addresses: PerMinute<String>,
    clients: PerMinute<String>,
    notices: PerMinute<()>,
}

impl Default for RefusalLog {
    fn default() -> Self {
        Self(Mutex::new(Recorded {
            addresses: PerMinute::new(MOST_RECORDED_SOURCES),
            clients: PerMinute::new(MOST_RECORDED_SOURCES),
            notices: PerMinute::new(1),
        }))
    }
}

impl RefusalLog {
    /// Audits a refusal or a failure. Of a stranger's, only the first few in each minute.
    pub fn record(&self, actor: &Actor, error: &Error) {
        self.record_about(actor, None, error);
    }

    /// [`record`](Self::record) for a try to become this client.
    pub fn record_about(&self, actor: &Actor, client: Option<&str>, error: &Error) {
        let is_unknown = actor.client == UNKNOWN;
        if !is_unknown && !matches!(error.reason(), Reason::NotEnrolled | Reason::Revoked) {
            return actor.record_error(error.wire());
        }
        let (recorded, now) = (&mut *self.0.lock(), Instant::now());
        let address = actor.peer.as_deref().and_then(|it| it.rsplit_once(':'));
        let (counts, source) = match address.filter(|_| is_unknown) {
            Some((address, _port)) => (&mut recorded.addresses, address),
            None => (&mut recorded.clients, actor.client.as_str()),
        };
        if counts.admits(source.to_owned(), RECORDS_PER_SOURCE, now) {
            actor.record_error_about(client, error.wire());
        } else if recorded.notices.admits((), 1, now) {
            let message = "too many callers without a good certificate were refused in this minute, and not all are recorded";
            actor.record_error(Error::new(error.reason(), message).wire());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_hold_for_one_source_and_one_minute() {
        let (mut counts, now) = (PerMinute::new(2), Instant::now());
        let admitted = ["a", "a", "b", "c"].map(|source| counts.admits(source, 1, now));
        assert_eq!(admitted, [true, false, true, false]);
        counts.forgive(&"a");
        assert!(counts.admits("a", 1, now));
        assert!(counts.admits("c", 1, now + Duration::from_secs(60)));
    }

    #[test]
    fn a_flood_of_connections_pushes_out_only_its_own() {
        let mut strangers = Strangers::default();
        let quiet = strangers.add([192, 0, 2, 1].into(), 3);
        let flood = [(); 4].map(|()| strangers.add([192, 0, 2, 2].into(), 3));
        assert!(!quiet.is_cancelled());
        let dropped = flood.map(|it| it.is_cancelled());
        assert_eq!(dropped, [true, true, false, false]);
    }
}
