//! Alerts: which are open, their recent history, and their delivery.
//!
//! Both survive a restart of the agent, so an open alert is not raised twice and a watch can resume.

mod delivery;
mod digest;
mod log;
mod message;
mod text;

use parking_lot::Mutex;
use pvehatch_host::Host;
use pvehatch_proto::ShortName;
use pvehatch_proto::v1::{AffectedGuest, Event, EventKind};
use tokio::sync::watch;

pub use self::delivery::deliver;
use self::log::{Log, Packed};

#[derive(Default)]
pub struct Alerts {
    log: Mutex<Option<Log>>,
    published: watch::Sender<()>,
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
    /// Numbers, logs and delivers events. Leaves out one that raises an alert that is open with the
    /// same words, or clears one that is not open.
    pub fn publish(&self, host: &Host, events: impl IntoIterator<Item = Event>) {
        self.with_log(host, |log| {
            let mut added = Vec::new();
            for mut event in events {
                let open = log.open.get(&event.alert).and_then(Packed::unpack);
                let open = open.map(|open| Event {
                    sequence: 0,
                    time: None,
                    node: String::new(),
                    ..open
                });
                match event.kind() {
                    EventKind::Raised if open.as_ref() == Some(&event) => continue,
                    EventKind::Cleared if open.is_none() => continue,
                    _ => {}
                }
                event.sequence = log.sequence + 1;
                event.time = Some(pvehatch_proto::time::to_wire(jiff::Timestamp::now()));
                event.node = host.node().map(ToString::to_string).unwrap_or_default();
                added.push(log.add(&event));
                write_to_journal(&event);
            }
            if added.is_empty() {
                return;
            }
            // A full disk must not silence the alert itself.
            if let Err(error) = log.save(host, added) {
                tracing::error!("{error}");
            }
            self.published.send_replace(());
        });
    }

    /// The alerts that have been raised and not cleared, also before a restart. Oldest first.
    pub fn open(&self, host: &Host) -> Vec<Event> {
        self.since(host, None).events
    }

    /// Those of [`open`](Self::open) whose `alert` begins with this.
    pub fn open_under(&self, host: &Host, prefix: &str) -> Vec<Event> {
        self.with_log(host, |log| {
            let under = log
                .open
                .range(prefix.to_owned()..)
                .take_while(|(it, _)| it.starts_with(prefix));
            under.filter_map(|(_, it)| it.unpack()).collect()
        })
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
        work(self.log.lock().get_or_insert_with(|| Log::load(host)))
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
