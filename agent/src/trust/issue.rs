//! Identities that one of a client's own has asked for.

use std::time::Duration;

use pvehatch_host::{Host, random};
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_proto::v1::IssueIdentityRequest;

use super::enrolment::{parse_request, sign};
use super::identities::is_within;
use super::{Authority, Clients, Enrolment, Issued, Presented, Terms, Validity, check_name};
use crate::settings::Settings;

/// That stem from one of the owner's making, and from one that it has issued, which must not use up
/// its parent's. Every call of the client reads them all.
const MOST_ISSUED: [usize; 2] = [100, 10];
const MOST_ANCESTORS: usize = 3;

/// Gives its terms too. A dry run's certificate is of no enrolment, and so is good for nothing.
pub fn issue_identity(
    host: &Host,
    settings: &Settings,
    parent: &Presented,
    wish: &IssueIdentityRequest,
) -> Result<(Issued, Terms)> {
    let own = match wish.name.as_str() {
        "" => hex::encode(random::<4>()?),
        name => check_name("an identity's name", name).at("name")?,
    };
    if wish.lifetime_seconds == 0 {
        return Err(
            Error::invalid("an identity needs a lifetime of a second or more")
                .at("lifetime_seconds"),
        );
    }
    let (request, authority) = (
        parse_request(&wish.signing_request)?,
        Authority::load_or_create(host)?,
    );
    let (clients, client) = (Clients::of(host), &parent.client);
    let lock = (!wish.dry_run).then(|| host.lock_cluster()).transpose()?;
    let (standing, mut record) = (clients.authenticate(parent)?, clients.known(client)?);
    let lifetime = Duration::from_secs(wish.lifetime_seconds.into());
    let validity = Validity::starting_now(lifetime).until(Some(parent.validity.expires));
    record.forget_ended(validity.issued);

    let name = format!("{}/{own}", standing.identity);
    if name.matches('/').count() > MOST_ANCESTORS {
        let message = format!("an identity can stem from at most {MOST_ANCESTORS} others");
        return Err(Error::new(Reason::LimitExceeded, message));
    }
    let ancestors = name.match_indices('/').map(|(end, _)| &name[..end]);
    for (ancestor, most) in ancestors.zip(MOST_ISSUED) {
        let family = record
            .identities()
            .filter(|(it, _)| is_within(it, ancestor));
        if family.count() > most {
            let message = format!(
                "identity \"{ancestor}\" has issued {most} that have not ended, which is the limit"
            );
            return Err(
                Error::new(Reason::LimitExceeded, message).hint("give each a shorter --ttl")
            );
        }
    }
    if record.identity(&name).is_some() {
        let message = format!("client \"{client}\" has an identity \"{name}\" already");
        return Err(Error::new(Reason::AlreadyExists, message)
            .hint("choose another --name, or leave it out"));
    }
    let terms = Terms {
        read_only: wish.read_only || standing.enrolment.terms.read_only,
        ends: Some(validity.expires),
    };
    let enrolment = Enrolment::new(&authority, validity, terms)?;
    let issued = sign(
        host,
        settings,
        &authority,
        enrolment.certificate(client, &name, validity),
        &request,
    )?;
    if let Some(lock) = lock {
        record.enrol(&name, enrolment);
        clients.save_record(&lock, client, &record)?;
    }
    Ok((issued, terms))
}
