//! Renewals, and what is noted once their certificates are in use.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pvehatch_host::Host;
use pvehatch_model::error::{Error, Reason, Result};

use super::enrolment::{parse_request, sign};
use super::identities::Newest;
use super::{Authority, Clients, Enrolment, Issued, Presented, Standing, Validity};
use crate::settings::Settings;

/// How long a call waits for the lock, to note something that a later call can note as well.
pub const NOTING_TIME: Duration = Duration::from_millis(500);

/// A client that renews in a loop gets the lock only this often.
const NOTING_PAUSE: SignedDuration = SignedDuration::from_secs(10);

/// Works without quorum too, so that a long outage locks nobody out.
///
/// It does not count the new certificate as the client's, because the reply may never arrive.
pub fn renew(
    host: &Host,
    settings: &Settings,
    presented: &Presented,
    request: &str,
) -> Result<Issued> {
    let standing = Clients::of(host).authenticate(presented)?;
    if standing.enrolment.binding.is_some() {
        return Err(Error::new(
            Reason::Forbidden,
            "the certificate of a CI job cannot be renewed",
        )
        .hint("each command trades a token for its own"));
    }
    let (authority, request) = (Authority::load_or_create(host)?, parse_request(request)?);
    let lifetime = settings.certificates.client_lifetime;
    let validity = Validity::starting_now(lifetime).until(standing.enrolment.terms.ends);
    let certificate = Presented {
        validity,
        renewals: presented.renewals.saturating_add(1),
        ..presented.clone()
    };
    let issued = sign(host, settings, &authority, certificate, &request)?;
    note(host, presented, &standing, |noted| {
        let later = validity.expires.duration_since(noted.certificate_expires);
        if later.is_positive() && later.unsigned_abs() > lifetime / 100 {
            noted.certificate_expires = validity.expires;
        }
    });
    Ok(issued)
}

/// Notes that an identity has moved to a newer certificate or CA, now that it has shown one.
pub fn note_presented(
    host: &Host,
    authority: &Authority,
    presented: &Presented,
    standing: &Standing,
) {
    let age = |name: &str| authority.age_of(name).unwrap_or(usize::MAX);
    let (since, renewals) = (Timestamp::now(), presented.renewals);
    note(host, presented, standing, |noted| {
        // PVEHATCH_OIDC names the CA that it was printed under, whichever certifies the job.
        if noted.binding.is_none() && age(&presented.authority) < age(&noted.authority) {
            noted.authority.clone_from(&presented.authority);
        }
        let is_outdated = |it: Newest| {
            it.renewals < renewals && since.duration_since(it.since).abs() > NOTING_PAUSE
        };
        if noted.newest.map_or(renewals > 0, is_outdated) {
            noted.newest = Some(Newest { renewals, since });
        }
    });
}

/// No access rests on what is noted, so a failure here fails no call. `edit` must seldom change
/// anything, or a client could keep the lock from the owner who is trying to revoke it.
fn note(host: &Host, presented: &Presented, standing: &Standing, edit: impl Fn(&mut Enrolment)) {
    let changes = |enrolment: &mut Enrolment| {
        let before = enrolment.clone();
        edit(enrolment);
        *enrolment != before
    };
    let clients = Clients::of(host);
    if changes(&mut standing.enrolment.clone())
        && let Ok(lock) = host.lock_cluster_within(NOTING_TIME)
        && let Ok(mut record) = clients.known(&presented.client)
        && let Some(enrolment) = &mut record.identity_mut(&standing.identity).enrolment
        && enrolment.id == presented.enrolment
        && changes(enrolment)
    {
        let _ = clients.save_record(&lock, &presented.client, &record);
    }
}
