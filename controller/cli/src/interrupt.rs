//! Ctrl-C during a change: the nodes finish what they have begun, and the rest is listed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pvehatch_client::{Client, Error, Observer};
use pvehatch_proto::ShortName;
use pvehatch_proto::v1::{ErrorReason, Progress, Report, ReportKind};
use tokio::signal::ctrl_c;

/// As a shell gives for a command that SIGINT has ended.
pub const EXIT_CODE: u8 = 130;

/// `timeout` and some CI runners signal a process and then its group, which is still one Ctrl-C.
const ECHO: Duration = Duration::from_millis(250);

/// The first Ctrl-C interrupts the client and sets `pressed`. The second ends the process.
pub async fn catch(client: Client, observer: Observer, pressed: Arc<AtomicBool>) {
    let say = |step: &str| {
        observer.progress(&Progress {
            step: step.to_owned(),
            ..Progress::default()
        });
    };
    if ctrl_c().await.is_ok() {
        pressed.store(true, Relaxed);
        say("interrupted: waiting for what has begun; press Ctrl-C again to leave now");
        client.interrupt();
        tokio::time::sleep(ECHO).await;
        let _ = ctrl_c().await;
        say("what has begun still runs to its end on the node");
        std::process::exit(EXIT_CODE.into());
    }
}

/// One error for each cause that stopped the call, with the parts that it concerns.
pub fn stops(reports: &[Report]) -> Vec<Error> {
    let mut by_cause = BTreeMap::<&str, Vec<&Report>>::new();
    for report in reports.iter().filter(|it| was_stopped(it)) {
        if let Some(error) = &report.error {
            by_cause.entry(&error.message).or_default().push(report);
        }
    }
    let error = |parts: Vec<&Report>| {
        let mut error = parts.first()?.error.clone()?;
        let (not_begun, begun): (Vec<_>, Vec<_>) = parts.iter().partition(|it| it.was_not_begun());
        let lists = [("perhaps not finished", begun), ("not begun", not_begun)];
        let lists = lists.into_iter().filter(|(_, parts)| !parts.is_empty());
        let lines = lists.map(|(state, parts)| format!("{state}: {}", listed(&parts)));
        error.hints.splice(..0, lines);
        Some(Error::from(error))
    };
    by_cause.into_values().filter_map(error).collect()
}

/// Whether its error is the whole call's, and none of its own.
pub fn was_stopped(report: &Report) -> bool {
    let reason = report.error.as_ref().map(|it| it.reason());
    report.was_not_begun()
        || matches!(
            reason,
            Some(ErrorReason::Revoked | ErrorReason::Unavailable)
        )
}

/// Such as "snippet base, container 100, VM 200-249".
fn listed(parts: &[&Report]) -> String {
    let follows = |one: &&Report, next: &&Report| {
        one.kind == next.kind && one.vmid.is_some_and(|vmid| next.vmid == Some(vmid + 1))
    };
    let name = |run: &[&Report]| {
        let (first, last) = (run.first()?, run.last()?);
        let kind = match first.kind() {
            ReportKind::Vm => "VM",
            other => other.short_name(),
        };
        Some(match (first.vmid, last.vmid) {
            (Some(first), Some(last)) if first != last => format!("{kind} {first}-{last}"),
            (Some(vmid), _) => format!("{kind} {vmid}"),
            (None, _) => format!("{kind} {}", first.name),
        })
    };
    Vec::from_iter(parts.chunk_by(follows).filter_map(name)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbouring_guests_of_one_kind_become_a_range() {
        use ReportKind::{Container, Snippet, Vm};
        let part = |(kind, vmid): (ReportKind, _)| Report {
            kind: kind.into(),
            vmid,
            name: "base".into(),
            ..Report::default()
        };
        let guests = [(Container, 100), (Vm, 101), (Vm, 102), (Vm, 103), (Vm, 105)];
        let guests = guests.map(|(kind, vmid)| (kind, Some(vmid)));
        let parts = Vec::from_iter([(Snippet, None)].into_iter().chain(guests).map(part));
        assert_eq!(
            listed(&Vec::from_iter(&parts)),
            "snippet base, container 100, VM 101-103, VM 105"
        );
    }
}
