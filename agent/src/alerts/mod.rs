//! Alerts: which are open, their recent history, and their delivery.
//!
//! Both survive a restart of the agent, so an open alert is not raised twice and a watch can resume.

mod delivery;
mod message;
mod text;

use std::collections::{BTreeMap, VecDeque};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use prost::Message;
use pvehatch_host::{Host, Scope, Stored};
use pvehatch_proto::ShortName;
use pvehatch_proto::v1::{AffectedGuest, Event, EventKind};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::delivery::deliver;

const FILE: &str = "alerts";
const MOST_EVENTS: usize = 200;
/// An event can list a thousand VMs, and the history stays in memory.
const MOST_HISTORY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Alerts {
    log: Mutex<Option<Log>>,
    published: watch::Sender<()>,
}

#[derive(Default, Serialize, Deserialize)]
struct Log {
    sequence: u64,
    open: BTreeMap<String, Packed>,
    recent: VecDeque<Packed>,
}

impl Stored for Log {
    const SCOPE: Scope = Scope::Node;
    const FOLDER: &str = "";
}

/// An event as protobuf in base64, which takes a fraction of the memory.
#[derive(Clone, Serialize, Deserialize)]
struct Packed(String);

impl Packed {
    fn unpack(&self) -> Option<Event> {
        Event::decode(&*BASE64_STANDARD.decode(&self.0).ok()?).ok()
    }
}

/// What a reader has yet to see.
pub struct Backlog {
    pub events: Vec<Event>,
    /// The newest event's number.
    pub sequence: u64,
    /// The history does not reach back far enough, so `events` are the open alerts.
    pub missed: bool,
}

impl Alerts {
    /// Numbers, logs and delivers an event. Does nothing, and returns false, for one that raises an
    /// alert that is open with the same words, or clears one that is not open.
    pub fn publish(&self, host: &Host, mut event: Event) -> bool {
        self.with_log(host, |log| {
            let open = log.open.get(&event.alert).and_then(Packed::unpack);
            let open = open.map(|open| Event {
                sequence: 0,
                time: None,
                node: String::new(),
                ..open
            });
            match event.kind() {
                EventKind::Raised if open.as_ref() == Some(&event) => return false,
                EventKind::Cleared if open.is_none() => return false,
                _ => {}
            }
            log.sequence += 1;
            event.sequence = log.sequence;
            event.time = Some(pvehatch_proto::time::to_wire(jiff::Timestamp::now()));
            event.node = host.node().map(ToString::to_string).unwrap_or_default();
            log.add(&event);
            write_to_journal(&event);
            // A full disk must not silence the alert itself.
            if let Err(error) = host.store().save(FILE, log) {
                tracing::error!("{error}");
            }
            self.published.send_replace(());
            true
        })
    }

    /// The alerts that have been raised and not cleared, also before a restart. Oldest first.
    pub fn open(&self, host: &Host) -> Vec<Event> {
        self.since(host, None).events
    }

    /// The events after number `after`; without it, the open alerts.
    pub fn since(&self, host: &Host, after: Option<u64>) -> Backlog {
        self.with_log(host, |log| {
            let newer = after.and_then(|after| log.sequence.checked_sub(after));
            let skipped =
                newer.and_then(|newer| log.recent.len().checked_sub(usize::try_from(newer).ok()?));
            let mut events: Vec<Event> = match skipped {
                Some(skipped) => log
                    .recent
                    .iter()
                    .skip(skipped)
                    .filter_map(Packed::unpack)
                    .collect(),
                None => log.open.values().filter_map(Packed::unpack).collect(),
            };
            events.sort_by_key(|event| event.sequence);
            Backlog {
                events,
                sequence: log.sequence,
                missed: after.is_some() && skipped.is_none(),
            }
        })
    }

    /// Wakes whenever an event has been published.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    fn with_log<T>(&self, host: &Host, work: impl FnOnce(&mut Log) -> T) -> T {
        work(self.log.lock().get_or_insert_with(|| {
            let loaded = host.store().load(FILE);
            loaded
                .inspect_err(|error| tracing::error!("{error}; alerts start anew"))
                .ok()
                .flatten()
                .unwrap_or_default()
        }))
    }
}

impl Log {
    fn add(&mut self, event: &Event) {
        let packed = Packed(BASE64_STANDARD.encode(event.encode_to_vec()));
        match event.kind() {
            EventKind::Raised => drop(self.open.insert(event.alert.clone(), packed.clone())),
            EventKind::Cleared => drop(self.open.remove(&event.alert)),
            EventKind::Notice | EventKind::Unspecified => {}
        }
        self.recent.push_back(packed);
        let bytes =
            |recent: &VecDeque<Packed>| recent.iter().map(|packed| packed.0.len()).sum::<usize>();
        while self.recent.len() > MOST_EVENTS
            || (self.recent.len() > 1 && bytes(&self.recent) > MOST_HISTORY_BYTES)
        {
            self.recent.pop_front();
        }
    }
}

fn write_to_journal(event: &Event) {
    let Event { alert, code, .. } = event;
    let state = event.kind().short_name();
    let guests: Vec<String> = event
        .guests
        .iter()
        .map(|guest| guest.vmid.to_string())
        .collect();
    let (guests, text) = (
        guests.join(","),
        format!("{}\n{}", text::title(event), text::body(event)),
    );
    match event.kind() {
        EventKind::Raised => tracing::warn!(alert, code, state, guests, "{text}"),
        _ => tracing::info!(alert, code, state, guests, "{text}"),
    }
}

/// More ids than this would make the remedy too long for a notification.
const MOST_IN_A_COMMAND: usize = 20;

/// A remedy that ends in `pin` and the ids of guests, or in `pin VMID…`, with the ids of just these.
pub fn remedy_for(remedy: &str, guests: &[AffectedGuest]) -> String {
    let Some((start, _)) = remedy
        .split_once("cloudinit pin ")
        .filter(|(_, ids)| !ids.starts_with('-'))
    else {
        return remedy.to_owned();
    };
    let ids = match guests.len() {
        1..=MOST_IN_A_COMMAND => {
            Vec::from_iter(guests.iter().map(|it| it.vmid.to_string())).join(" ")
        }
        _ => "VMID…".to_owned(),
    };
    format!("{start}cloudinit pin {ids}")
}
