//! Raises an alert when a certificate comes back after its renewal, which only a copy can do.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use pvehatch_proto::v1::{Change, Event, EventKind};

use super::{Clients, Presented, Standing};
use crate::audit::{Actor, subject_of_client};
use crate::engine::Agent;

/// An alert is `identity/CLIENT/FAMILY/ENROLMENT`. Anyone can issue identities and copy them, so all that
/// stem from one of the owner's making are one family, which has one alert at a time.
const PREFIX: &str = "identity/";

/// Commands that start together all find a renewal due, and one of them is the first to finish it.
const RENEWING_TOGETHER: SignedDuration = SignedDuration::from_secs(60);

/// For each new connection. `is_due` is whether the node would ask for the certificate's renewal.
pub fn look_for_copy(
    agent: &Agent,
    actor: &Actor,
    presented: &Presented,
    standing: &Standing,
    is_due: bool,
) {
    let Some(newest) = standing
        .enrolment
        .newest
        .filter(|it| it.renewals > presented.renewals)
    else {
        return;
    };
    let (client, identity) = (&presented.client, &standing.identity);
    let family = match identity.split_once('/') {
        Some((first, _)) => format!("{PREFIX}{client}/{first}+issued/"),
        None => format!("{PREFIX}{client}/{identity}/"),
    };
    if is_due && Timestamp::now().duration_since(newest.since) < RENEWING_TOGETHER {
        return;
    }
    if agent
        .copies
        .lock()
        .admits(presented.enrolment.clone(), 1, Instant::now())
    {
        let after = "presented again after its renewal".to_owned();
        let change = Change::new("certificate", None, Some(after));
        actor.record_access(&subject_of_client(client.as_str()), &change, "changed");
    }
    if !agent.alerts.open_under(&agent.host, &family).is_empty() {
        return;
    }
    let event = Event {
        kind: EventKind::Raised.into(),
        alert: family + &presented.enrolment,
        code: "identity_copied".to_owned(),
        client: client.to_string(),
        summary: format!("identity \"{identity}\" of client \"{client}\" has been copied"),
        cause: format!(
            "a renewed certificate has been in use since {}, and the one before it has now come from {}",
            newest.since.strftime("%FT%TZ"),
            actor.peer.as_deref().unwrap_or_default(),
        ),
        consequence: "whoever has either of them has the client's grant".to_owned(),
        remedy: format!(
            "give each machine an identity of its own, and end this one: pvehatchd client revoke {client} --identity {identity}"
        ),
        ..Event::default()
    };
    agent.alerts.publish(&agent.host, [event]);
}

/// Clears the alerts of identities that have ended.
pub fn clear_alerts(agent: &Agent) {
    let has_ended = |event: &Event| {
        let record = event
            .client
            .parse()
            .map(|it| Clients::of(&agent.host).record(&it));
        let Ok(Ok(record)) = record else { return false };
        let record = record.unwrap_or_default();
        let mut live = record
            .enrolments()
            .filter(|(_, it)| !it.has_ended(Timestamp::now()));
        !live.any(|(_, it)| event.alert.ends_with(&it.id))
    };
    let ended = agent
        .alerts
        .open_under(&agent.host, PREFIX)
        .into_iter()
        .filter(has_ended);
    let cleared = ended.map(|event| Event {
        kind: EventKind::Cleared.into(),
        cause: "the identity has ended".to_owned(),
        consequence: String::new(),
        remedy: String::new(),
        ..event
    });
    agent.alerts.publish(&agent.host, Vec::from_iter(cleared));
}
