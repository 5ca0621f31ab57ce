//! Invites, and the certificates that they bring.

use std::time::Duration;

use jiff::Timestamp;
use pvehatch_host::{Host, random};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::{Credentials, Invite};
use rcgen::{CertificateSigningRequestParams, PublicKeyData};
use sha2::{Digest, Sha256};

use super::identities::{OpenInvite, SpentInvite};
use super::{
    Authority, ClientName, ClientRecord, Clients, Enrolment, Presented, Terms, Validity,
    certificate, nodes,
};
use crate::settings::Settings;

/// Puts a new invite into `record`, in place of that identity's earlier one. The caller saves the record.
pub fn invite(
    authority: &Authority,
    client: &ClientName,
    record: &mut ClientRecord,
    (identity, terms): (&str, Terms),
    addresses: Vec<String>,
    lifetime: Duration,
) -> Result<(Invite, Timestamp)> {
    let secret = random::<32>()?;
    let expires = Validity::starting_now(lifetime).until(terms.ends).expires;
    record.revoked = None;
    let identity = record.identity_mut(identity);
    identity.invite = Some(OpenInvite {
        secret_sha256: hash(&secret),
        expires,
        terms,
    });
    identity.spent = None;
    let invite = Invite {
        client: client.to_string(),
        addresses,
        expire_time: Some(to_wire(expires)),
        ca_fingerprint: authority.current.fingerprint()?.to_vec().into(),
        secret: secret.to_vec().into(),
    };
    Ok((invite, expires))
}

/// A certificate that has just been made.
pub struct Issued {
    pub certificate: Presented,
    pub credentials: Credentials,
}

/// Spends an invite, once in the whole cluster. Certificates of an earlier enrolment end with it.
///
/// The key that spent it may ask again until the invite expires, since the reply can be lost.
pub fn enrol(
    host: &Host,
    settings: &Settings,
    client: &str,
    secret: &[u8],
    request: &str,
) -> Result<Issued> {
    let clients = Clients::of(host);
    let client = client.parse().map_err(|_| rejected())?;
    // Checked before the lock too, so that a stranger can never hold it.
    let Found {
        identity, invite, ..
    } = find_invite(clients, &client, secret)?;
    let request = parse_request(request)?;
    let key_sha256 = hash(request.public_key.der_bytes());
    let check = || match find_invite(clients, &client, secret)?.spent {
        None => Ok(None),
        Some((key, enrolment)) if key == key_sha256 => Ok(Some(enrolment)),
        Some(_) => Err(rejected()),
    };
    let repeated = check()?;
    // It takes the lock itself if there is no CA.
    let authority = Authority::load_or_create(host)?;
    let validity =
        Validity::starting_now(settings.certificates.client_lifetime).until(invite.terms.ends);
    let certify = |enrolment: &Enrolment| {
        let certificate = enrolment.certificate(&client, &identity, validity);
        sign(host, settings, &authority, certificate, &request)
    };
    // A repeat writes nothing, and brings back no client whose CA has been retired.
    let repeat = |earlier: Enrolment| {
        authority.age_of(&earlier.authority).ok_or_else(rejected)?;
        certify(&earlier)
    };
    if let Some(earlier) = repeated {
        return repeat(earlier);
    }

    let lock = host.lock_cluster()?;
    if let Some(earlier) = check()? {
        return repeat(earlier);
    }
    let enrolment = Enrolment::new(&authority, validity, invite.terms)?;
    let (issued, mut record) = (certify(&enrolment)?, clients.known(&client)?);
    record.enrol(&identity, enrolment).spent = Some(SpentInvite { invite, key_sha256 });
    clients.save_record(&lock, &client, &record)?;
    Ok(issued)
}

struct Found {
    identity: String,
    invite: OpenInvite,
    /// The hash of the key that has spent it, and what that began.
    spent: Option<(String, Enrolment)>,
}

fn find_invite(clients: Clients, client: &ClientName, secret: &[u8]) -> Result<Found> {
    let (record, secret_sha256) = (clients.record(client)?.unwrap_or_default(), hash(secret));
    let mut invites = record.identities().filter_map(|(name, it)| {
        let (invite, spent) = match it.invite.clone() {
            Some(open) => (open, None),
            None => {
                let SpentInvite { invite, key_sha256 } = it.spent.clone()?;
                (invite, Some((key_sha256, it.enrolment.clone()?)))
            }
        };
        Some(Found {
            identity: name.to_owned(),
            invite,
            spent,
        })
    });
    match invites.find(|it| it.invite.secret_sha256 == secret_sha256) {
        Some(found) if Timestamp::now() <= found.invite.expires => Ok(found),
        Some(Found {
            identity,
            invite,
            spent: None,
        }) => {
            let named = match identity.as_str() {
                super::DEFAULT_IDENTITY => String::new(),
                name => format!(" --identity {name}"),
            };
            let message = format!("the invite expired at {}", invite.expires);
            Err(Error::new(Reason::InviteRejected, message).hint(format!(
                "for a new one, run on the node: pvehatchd client invite {client}{named}"
            )))
        }
        _ => Err(rejected()),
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

/// Checks the request's signature. Its names and extensions are never used.
pub(super) fn parse_request(pem: &str) -> Result<CertificateSigningRequestParams> {
    CertificateSigningRequestParams::from_pem(pem)
        .map_err(|error| Error::invalid(format!("the signing request is not usable: {error}")))
}

impl Enrolment {
    /// Its first certificate, for [`sign`].
    pub(super) fn certificate(
        &self,
        client: &ClientName,
        label: &str,
        validity: Validity,
    ) -> Presented {
        Presented {
            client: client.clone(),
            enrolment: self.id.clone(),
            label: label.to_owned(),
            renewals: 0,
            authority: self.authority.clone(),
            validity,
        }
    }
}

pub(super) fn sign(
    host: &Host,
    settings: &Settings,
    authority: &Authority,
    mut certificate: Presented,
    request: &CertificateSigningRequestParams,
) -> Result<Issued> {
    certificate.authority.clone_from(&authority.current.name);
    let credentials = Credentials {
        certificate: authority
            .current
            .sign(&certificate::for_client(&certificate)?, &request.public_key)?,
        ca_certificates: authority.trust_anchor().to_owned(),
        expire_time: Some(to_wire(certificate.validity.expires)),
        nodes: nodes::list(host, settings)?,
        cluster_name: settings.cluster_name(&host.members()?),
    };
    Ok(Issued {
        certificate,
        credentials,
    })
}

pub(super) fn hash(secret: &[u8]) -> String {
    hex::encode(Sha256::digest(secret))
}
