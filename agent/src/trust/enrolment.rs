//! Invites, and the certificates that they and renewals bring.

use std::time::Duration;

use jiff::Timestamp;
use pvehatch_host::{Host, random};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::{Credentials, Invite};
use rcgen::CertificateSigningRequestParams;
use sha2::{Digest, Sha256};

use super::certificate::{self, Validity};
use super::clients::OpenInvite;
use super::{Authority, ClientName, ClientRecord, Clients, Enrolment, Presented, nodes};
use crate::settings::Settings;

/// Puts a new invite into `record`, in place of any earlier one. The caller saves the record.
pub fn invite(
    authority: &Authority,
    client: &ClientName,
    record: &mut ClientRecord,
    addresses: Vec<String>,
    lifetime: Duration,
) -> Result<Invite> {
    let (secret, expires) = (random::<32>()?, Validity::starting_now(lifetime).expires);
    record.invite = Some(OpenInvite {
        secret_sha256: hash(&secret),
        expires,
    });
    record.revoked = None;
    Ok(Invite {
        client: client.to_string(),
        addresses,
        expire_time: Some(to_wire(expires)),
        ca_fingerprint: authority.current.fingerprint()?.to_vec().into(),
        secret: secret.to_vec().into(),
    })
}

/// Spends an invite, once in the whole cluster. Certificates of an earlier enrolment end with it.
pub fn enrol(
    host: &Host,
    settings: &Settings,
    client: &str,
    secret: &[u8],
    request: &str,
) -> Result<Credentials> {
    let clients = Clients::of(host);
    let client = client.parse().map_err(|_| rejected())?;
    // Checked before the lock too, so that a stranger can never hold it.
    check_invite(clients, &client, secret)?;
    let id = hex::encode(random::<16>()?);
    let (credentials, enrolment) = issue(host, settings, &client, id, request)?;

    let lock = host.lock_cluster()?;
    check_invite(clients, &client, secret)?;
    let record = ClientRecord {
        enrolment: Some(enrolment),
        ..ClientRecord::default()
    };
    clients.save_record(&lock, &client, &record)?;
    Ok(credentials)
}

/// Works without quorum too, so that a long outage locks nobody out.
pub fn renew(
    host: &Host,
    settings: &Settings,
    presented: &Presented,
    request: &str,
) -> Result<Credentials> {
    let (clients, client) = (Clients::of(host), &presented.client);
    let noted = clients.authenticate(presented)?.enrolment;
    let (credentials, renewed) =
        issue(host, settings, client, presented.enrolment.clone(), request)?;

    // The record is only for `client list` and `ca retire`. Writing it for every renewal would let
    // a client keep the cluster's lock from the owner who is trying to revoke it.
    let is_news = noted.is_none_or(|noted| {
        let later = renewed
            .certificate_expires
            .duration_since(noted.certificate_expires);
        noted.authority != renewed.authority
            || later.unsigned_abs() > settings.certificates.client_lifetime / 100
    });
    if is_news && let Ok(lock) = host.lock_cluster() {
        let mut record = clients.authenticate(presented)?;
        record.enrolment = record.enrolment.map(|was| Enrolment {
            enrolled: was.enrolled,
            ..renewed
        });
        clients.save_record(&lock, client, &record)?;
    }
    Ok(credentials)
}

fn check_invite(clients: Clients, client: &ClientName, secret: &[u8]) -> Result<()> {
    let invite = clients.record(client)?.and_then(|record| record.invite);
    match invite.filter(|invite| invite.secret_sha256 == hash(secret)) {
        Some(invite) if Timestamp::now() <= invite.expires => Ok(()),
        Some(invite) => Err(Error::new(
            Reason::InviteRejected,
            format!("the invite expired at {}", invite.expires),
        )
        .hint(format!(
            "for a new one, run on the node: pvehatchd client invite {client}"
        ))),
        None => Err(rejected()),
    }
}

/// The same for every name, so that a stranger cannot learn which clients there are.
fn rejected() -> Error {
    Error::new(
        Reason::InviteRejected,
        "the invite has been used already, or is not valid",
    )
    .hint("an invite works once; for a new one, run on the node: pvehatchd client invite NAME")
}

fn issue(
    host: &Host,
    settings: &Settings,
    client: &ClientName,
    id: String,
    request: &str,
) -> Result<(Credentials, Enrolment)> {
    // Parsing checks the request's signature. Its names and extensions are never used.
    let request = CertificateSigningRequestParams::from_pem(request)
        .map_err(|error| Error::invalid(format!("the signing request is not usable: {error}")))?;
    let authority = Authority::load_or_create(host)?;
    let validity = Validity::starting_now(settings.certificates.client_lifetime);
    let params = certificate::for_client(client, &id, validity)?;
    let credentials = Credentials {
        certificate: authority.current.sign(&params, &request.public_key)?,
        ca_certificates: authority.trust_anchor().to_owned(),
        expire_time: Some(to_wire(validity.expires)),
        nodes: nodes::list(host, settings)?,
    };
    let (enrolled, certificate_expires) = (validity.issued, validity.expires);
    Ok((
        credentials,
        Enrolment {
            id,
            enrolled,
            authority: authority.current.name,
            certificate_expires,
        },
    ))
}

fn hash(secret: &[u8]) -> String {
    hex::encode(Sha256::digest(secret))
}
