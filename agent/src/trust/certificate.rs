//! What goes into each kind of certificate, and what is read back out of a client's.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pvehatch_host::random;
use pvehatch_model::error::{Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyUsagePurpose,
};
use time::OffsetDateTime;
use x509_parser::oid_registry::OID_X509_SERIALNUMBER;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::{ClientName, DEFAULT_IDENTITY};

/// Certificates start this much early, so that a clock that is behind still accepts them.
const BACKDATING: SignedDuration = SignedDuration::from_hours(24);

/// The `serialNumber` of a name, which is not that of a certificate.
const SERIAL_NUMBER: [u64; 4] = [2, 5, 4, 5];

const YEAR_9999: i64 = 253_370_764_800;

/// When a certificate was issued, and when it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Validity {
    pub fn starting_now(lifetime: Duration) -> Self {
        // Certificates count whole seconds.
        let issued = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or(Timestamp::MAX);
        Self {
            issued,
            expires: issued.checked_add(lifetime).unwrap_or(Timestamp::MAX),
        }
    }

    /// No longer than until then.
    #[must_use]
    pub fn until(self, end: Option<Timestamp>) -> Self {
        Self {
            expires: end.map_or(self.expires, |end| end.min(self.expires)),
            ..self
        }
    }

    /// For a CA, which must hold whatever the clock showed when it was made. A rotation ends it.
    pub fn always() -> Self {
        Self {
            issued: Timestamp::UNIX_EPOCH + BACKDATING,
            expires: Timestamp::constant(YEAR_9999, 0),
        }
    }

    /// True in the last third of the life, and if the clock has been set back to before its start.
    pub fn is_due(self, now: Timestamp) -> bool {
        let life = self.expires.duration_since(self.issued);
        self.expires.duration_since(now) < life / 3 || self.issued.duration_since(now) > BACKDATING
    }
}

/// A client's certificate, after TLS has verified it against the CA.
#[derive(Debug, Clone)]
pub struct Presented {
    pub client: ClientName,
    /// Tells this client from an earlier one of the same name.
    pub enrolment: String,
    /// The identity's name in the audit log.
    pub label: String,
    /// How many renewals have led to it.
    pub renewals: u32,
    /// The name of the CA generation that signed it.
    pub authority: String,
    pub validity: Validity,
}

impl Presented {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let text = |part: Option<&AttributeTypeAndValue>| Some(part?.as_str().ok()?.to_owned());
        let time =
            |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).ok();
        Some(Self {
            client: text(certificate.subject().iter_common_name().next())?
                .parse()
                .ok()?,
            enrolment: text(certificate.subject().iter_organizational_unit().next())?,
            label: text(certificate.subject().iter_organization().next())
                .unwrap_or_else(|| DEFAULT_IDENTITY.to_owned()),
            renewals: text(
                certificate
                    .subject()
                    .iter_by_oid(&OID_X509_SERIALNUMBER)
                    .next(),
            )
            .map_or(Ok(0), |it| it.parse())
            .ok()?,
            authority: text(certificate.issuer().iter_common_name().next())?,
            validity: Validity {
                issued: time(certificate.validity().not_before)?
                    .checked_add(BACKDATING)
                    .ok()?,
                expires: time(certificate.validity().not_after)?,
            },
        })
    }
}

pub(super) fn for_authority(name: &str, validity: Validity) -> Result<CertificateParams> {
    let mut params = common(name, Vec::new(), validity)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

pub(super) fn for_node(
    name: &str,
    cluster: &str,
    hosts: Vec<String>,
    validity: Validity,
) -> Result<CertificateParams> {
    let mut params = common(name, hosts, validity)?;
    params
        .distinguished_name
        .push(DnType::OrganizationName, cluster);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}

/// It has neither a host name nor the server's key usage, so it can never pass as a node's.
pub(super) fn for_client(certificate: &Presented) -> Result<CertificateParams> {
    let mut params = common(
        certificate.client.as_str(),
        Vec::new(),
        certificate.validity,
    )?;
    let name = &mut params.distinguished_name;
    name.push(DnType::OrganizationalUnitName, &*certificate.enrolment);
    name.push(DnType::OrganizationName, &*certificate.label);
    name.push(
        DnType::CustomDnType(SERIAL_NUMBER.into()),
        certificate.renewals.to_string(),
    );
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

fn common(name: &str, hosts: Vec<String>, validity: Validity) -> Result<CertificateParams> {
    let date = |second| {
        OffsetDateTime::from_unix_timestamp(second)
            .map_err(|_| Error::internal("the node's clock is far off"))
    };
    let mut params = CertificateParams::new(hosts).map_err(signing_failed)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(random::<16>()?.to_vec().into());
    params.not_before = date(validity.issued.as_second() - BACKDATING.as_secs())?;
    params.not_after = date(validity.expires.as_second())?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// P-256, because every cold call pays for two signatures and four checks, and P-384's take
/// several times as long.
pub(super) fn new_key() -> Result<rcgen::KeyPair> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(signing_failed)
}

pub(super) fn signing_failed(error: impl std::fmt::Display) -> Error {
    Error::internal(format!("cannot make a certificate: {error}"))
}
