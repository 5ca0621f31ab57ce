//! TLS 1.3 that trusts the cluster's CA and nothing else.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use pvehatch_proto::NODE_TLS_NAME;
use pvehatch_proto::v1::ErrorReason;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs as provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, CipherSuite, ClientConfig, ClientConnection, ConfigBuilder,
    DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
};
use x509_parser::extensions::GeneralName;

use crate::{Error, Identity, Result};

/// The settings of an enrolled client.
pub(crate) fn enrolled(identity: &Identity) -> Result<Arc<ClientConfig>> {
    let damaged = |part: &str| {
        Error::new(ErrorReason::DamagedFile, format!("the identity's {part}"))
            .hint("restore the file that `pvehatch join` wrote, or join again with a new invite")
    };
    let certificates = |pem: &str| {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .flatten()
            .collect::<Vec<_>>()
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&identity.ca_certificates));
    if roots.is_empty() {
        return Err(damaged("CA certificate cannot be read"));
    }
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())
        .map_err(|_| damaged("key cannot be read"))?;
    let config = builder()?
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates(identity.certificate()), key)
        .map_err(|_| damaged("certificate cannot be read, or does not belong to its key"))?;
    Ok(finish(config))
}

/// The settings of a client that knows only the CA's fingerprint.
pub(crate) fn invited(ca_fingerprint: &[u8]) -> Result<Arc<ClientConfig>> {
    Pin::Ca(ca_fingerprint.to_vec()).config().map(finish)
}

/// The settings for a server that shows one of these certificates, each given by its SHA-256,
/// whatever its name and its issuer.
pub fn pinned_tls(fingerprints: Vec<Vec<u8>>) -> Result<ClientConfig> {
    Pin::Leaves(fingerprints).config()
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let mut provider: CryptoProvider = provider::default_provider();
    // Image uploads are bound by the cipher, and this is the quickest.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(|error| Error::new(ErrorReason::Internal, format!("cannot set up TLS: {error}")))
}

fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"h2".to_vec()];
    // All nodes share one TLS name, and each must show its own certificate.
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// The name of the node at the other end, and that of its cluster unless the agent is too old to tell.
pub(super) fn names(connection: &ClientConnection) -> Option<(String, Option<String>)> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    let names = certificate.subject_alternative_name().ok()??;
    let node = names
        .value
        .general_names
        .iter()
        .find_map(|name| match name {
            GeneralName::DNSName(name) => Some(
                name.strip_suffix(NODE_TLS_NAME)?
                    .strip_suffix('.')?
                    .to_owned(),
            ),
            _ => None,
        })?;
    let cluster = certificate.subject().iter_organization().next();
    Some((
        node,
        cluster.and_then(|it| Some(it.as_str().ok()?.to_owned())),
    ))
}

/// What a server is known by.
#[derive(Debug)]
enum Pin {
    /// A node is verified against the one certificate in its chain that has this fingerprint.
    Ca(Vec<u8>),
    Leaves(Vec<Vec<u8>>),
}

impl Pin {
    fn config(self) -> Result<ClientConfig> {
        let builder = builder()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        Ok(builder.with_no_client_auth())
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider::default_provider().signature_verification_algorithms
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let has = |der: &[u8], fingerprint: &[u8]| digest(&SHA256, der).as_ref() == fingerprint;
        let ca = match self {
            Self::Ca(fingerprint) => chain.iter().find(|der| has(der, fingerprint)),
            Self::Leaves(known) if known.iter().any(|it| has(end_entity, it)) => {
                return Ok(ServerCertVerified::assertion());
            }
            Self::Leaves(_) => None,
        };
        let mut roots = RootCertStore::empty();
        roots.add(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let node = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(&node, &roots, chain, now, algorithms().all)?;
        verify_server_name(&node, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn an_invite_trusts_only_a_node_that_its_own_ca_has_signed() {
        let (own, other) = (authority(), authority());
        let verifier = Pin::Ca(digest(&SHA256, own.der()).as_ref().to_vec());
        let accepts =
            |name: &str, issuer: &CertifiedIssuer<KeyPair>, chain: &[&CertifiedIssuer<KeyPair>]| {
                let params = CertificateParams::new([name.to_owned()]).unwrap();
                let leaf = params
                    .signed_by(&KeyPair::generate().unwrap(), issuer)
                    .unwrap();
                let chain: Vec<_> = chain.iter().map(|ca| ca.der().clone()).collect();
                let wanted = NODE_TLS_NAME.try_into().unwrap();
                verifier
                    .verify_server_cert(leaf.der(), &chain, &wanted, &[], UnixTime::now())
                    .is_ok()
            };
        assert!(accepts(NODE_TLS_NAME, &own, &[&other, &own]));
        assert!(!accepts(NODE_TLS_NAME, &other, &[&other]));
        assert!(!accepts(NODE_TLS_NAME, &other, &[&other, &own]));
        assert!(!accepts("terraform", &own, &[&own]));
    }
}
