//! Watches what VMs' cloud-init seeds depend on, and raises alerts when their ids are at risk.
//!
//! One thread watches, and hands slow work to others. It sleeps until inotify, systemd or a poll of `.vmlist` names something
//! that has changed, and only then opens the configs that it bears on.

mod alerts;
mod api_access;
mod auto_pin;
mod changes;
mod gauges;
mod holds;
mod records;
mod seeds;
mod starts;
mod verdicts;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use pvehatch_host::cloudinit::{RawEvent, Watcher};
use pvehatch_host::systemd::{self, ActiveUnit};
use pvehatch_model::error::Result;
use pvehatch_policy::Caller;

use self::auto_pin::AutoPin;
use self::changes::Changes;
pub use self::gauges::Gauges;
use self::holds::HoldKeeper;
use self::records::Records;
use self::seeds::Seeds;
use self::starts::Starts;
use self::verdicts::Verdicts;
use crate::engine::cloudinit::VmScan;
use crate::engine::{Agent, Call};

/// How often to look for what inotify cannot see: writes to /etc/pve by other nodes.
const POLL: Duration = Duration::from_secs(2);
/// While a start is being followed, or records are being written.
const BUSY_POLL: Duration = Duration::from_millis(250);
/// Past this, the kernel queues inotify's events, and says so if it must drop some.
const QUEUE: usize = 256;

enum Signal {
    Files(RawEvent),
    Scope(ActiveUnit),
}

/// Starts the watching on threads of its own and returns at once. They end with `Agent::stopping`.
/// It is called inside the tokio runtime, before READY=1, perhaps while /etc/pve is not mounted.
pub fn start(agent: &Arc<Agent>) {
    api_access::start(agent);
    let root = agent.host.root();
    let (sender, signals) = mpsc::sync_channel(QUEUE);
    let files = sender.clone();
    let watcher = Watcher::start(root, move |event| files.send(Signal::Files(event)).is_ok());
    let watcher = watcher.inspect_err(|error| {
        tracing::error!("cannot use inotify, so cloud-init alerts will be late: {error}")
    });
    let scopes = sender.clone();
    let sees_starts = agent.host.has_systemd()
        && systemd::watch_units(root, "*.scope", move |unit| {
            drop(scopes.send(Signal::Scope(unit)))
        })
        .inspect_err(|error| tracing::error!("cannot watch for VM starts: {error}"))
        .is_ok();
    let monitor = Monitor {
        agent: agent.clone(),
        changes: Changes::new(watcher.ok()),
        verdicts: Verdicts::new(agent),
        starts: Starts::default(),
        records: sees_starts.then(Records::default),
        auto_pin: AutoPin::default(),
        holds: HoldKeeper::start(agent),
        seeds: Seeds::default(),
    };
    let run = move || {
        // Keeps the channel open, and so the polls going, even if neither source could start.
        let _sender = sender;
        monitor.run(&signals);
    };
    if let Err(error) = std::thread::Builder::new()
        .name("monitor".into())
        .spawn(run)
    {
        tracing::error!("cannot watch cloud-init VMs: {error}");
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "the monitor acts on the owner's settings and the cluster's configs, and for no client"
)]
fn owners_call(agent: &Arc<Agent>, name: &str) -> Call {
    Call::by_owner(agent, Caller::owner(), name)
}

struct Monitor {
    agent: Arc<Agent>,
    changes: Changes,
    verdicts: Verdicts,
    starts: Starts,
    /// None without systemd: a record would go stale if no start were ever seen.
    records: Option<Records>,
    auto_pin: AutoPin,
    holds: HoldKeeper,
    seeds: Seeds,
}

impl Monitor {
    fn run(mut self, signals: &Receiver<Signal>) {
        let mut next_poll = Instant::now();
        let mut last_error = None;
        while !self.agent.stopping.is_cancelled() {
            let due = self.changes.settled_at().unwrap_or(next_poll);
            let wait = due.saturating_duration_since(Instant::now());
            match signals.recv_timeout(wait) {
                Ok(Signal::Files(event)) => self.changes.note(event),
                Ok(Signal::Scope(unit)) => {
                    self.starts.note(unit);
                    next_poll = Instant::now();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() < self.changes.settled_at().unwrap_or(next_poll) {
                continue;
            }
            let error = self.round().err();
            if let Some(error) = &error {
                // Once /etc/pve is back, its watches are gone and its versions have begun anew.
                self.changes.lose_track();
                if last_error.as_ref() != Some(error) {
                    tracing::warn!("cloud-init VMs are not being watched: {}", error.message());
                }
            }
            let busy = self.starts.is_busy()
                || self.seeds.is_busy()
                || self.records.as_ref().is_some_and(Records::is_busy);
            next_poll = Instant::now()
                + if busy && error.is_none() {
                    BUSY_POLL
                } else {
                    POLL
                };
            last_error = error;
        }
    }

    fn round(&mut self) -> Result<()> {
        let (agent, host) = (&self.agent, &self.agent.host);
        let mut changed = self.changes.collect(host, &self.verdicts)?;
        self.holds.note(&changed);
        changed.vms.extend(self.seeds.take_read());
        changed
            .vms
            .extend(self.starts.follow(host, &self.verdicts)?);
        if let Some(records) = &mut self.records {
            changed
                .vms
                .extend(records.keep_up(host, changed.guests.as_ref(), &self.starts));
        }
        if changed.everything || !changed.vms.is_empty() {
            let scan = VmScan::new(host)?;
            self.changes.note_scanned(&scan.reader.dns);
            let unrecorded = self.verdicts.update(&scan, &changed)?;
            self.records
                .iter_mut()
                .for_each(|records| records.want(&unrecorded));
            // A process for each VM must buy something: a record that lasts, a pin or an alert.
            if self.records.is_some() || agent.settings.cloudinit.auto_pin || changed.dns {
                self.seeds.want(
                    unrecorded
                        .iter()
                        .filter(|vmid| self.verdicts.is_unread(**vmid)),
                );
            }
            self.verdicts.announce(agent);
            self.changes.follow_snippets(&scan.reader, &self.verdicts);
        }
        self.seeds.read(agent);
        // One that is starting may have its new id already, and pinning would take that away again.
        let endangered = self
            .verdicts
            .endangered()
            .filter(|vmid| !self.starts.is_following(*vmid));
        self.auto_pin.run(agent, endangered);
        Ok(())
    }
}
