//! Keeps this node's copies of the cluster's holds, on a thread that a slow storage may hold up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

use pvehatch_model::error::{Error, Reason, Result};

use super::changes::{Changed, SLOW_POLL};
use super::{POLL, owners_call};
use crate::engine::Agent;
use crate::engine::cloudinit::Holds;

/// Why the thread is woken.
#[derive(PartialEq)]
enum News {
    /// Some config of the cluster has changed.
    Configs,
    /// A hold's file has changed.
    Files,
    /// What is known of the configs may be out of date.
    Everything,
}

pub(super) struct HoldKeeper(mpsc::Sender<News>);

impl HoldKeeper {
    pub fn start(agent: &Arc<Agent>) -> Self {
        let (sender, news) = mpsc::channel();
        let agent = agent.clone();
        let thread = std::thread::Builder::new().name("holds".into());
        if let Err(error) = thread.spawn(move || run(&agent, &news)) {
            tracing::error!("cannot copy the holds of pinned VMs to this node: {error}");
        }
        Self(sender)
    }

    pub fn note(&self, changed: &Changed) {
        let news = match changed {
            Changed {
                everything: true, ..
            } => News::Everything,
            Changed { holds: true, .. } => News::Files,
            Changed {
                guests: Some(_), ..
            } => News::Configs,
            _ => return,
        };
        let _ = self.0.send(news);
    }
}

fn run(agent: &Arc<Agent>, news: &Receiver<News>) {
    let call = owners_call(agent, "keep-holds");
    let (mut holds, mut seen) = (Holds::default(), (BTreeSet::new(), BTreeSet::new()));
    let (mut due, mut reported) = (Instant::now() + SLOW_POLL, Vec::<Error>::new());
    while !agent.stopping.is_cancelled() {
        let first = match news.recv_timeout(POLL) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let news = Vec::from_iter(first.into_iter().chain(news.try_iter()));
        if news.contains(&News::Everything) {
            holds = Holds::default();
        }
        let is_due = Instant::now() >= due || news.iter().any(|it| *it != News::Configs);
        let mut round = || -> Result<Option<Vec<Error>>> {
            // Another node may have saved or removed a record, of which nothing else tells.
            let recorded = agent.host.recorded_holds()?;
            if !is_due && news.is_empty() && recorded == seen.1 {
                return Ok(None);
            }
            holds.refresh(&agent.host)?;
            let before = std::mem::replace(&mut seen, (holds.named(), recorded));

            (is_due || before != seen)
                .then(|| holds.keep_up(&call))
                .transpose()
        };
        let Some(errors) = round().unwrap_or_else(|error| Some(vec![error])) else {
            continue;
        };
        for error in errors.iter().filter(|it| !reported.contains(it)) {
            tracing::warn!(
                "a pinned VM may not start on this node yet: {}",
                error.message()
            );
        }
        // HA starts VMs as soon as the node has quorum again.
        let is_passing = |it: &Error| {
            matches!(
                it.reason(),
                Reason::NoQuorum | Reason::Unavailable | Reason::Busy
            )
        };
        let soon = errors.iter().any(is_passing);
        due = Instant::now()
            + if soon {
                std::time::Duration::ZERO
            } else {
                SLOW_POLL
            };
        reported = errors;
    }
}
