//! What a client keeps after enrolment: its key and certificate, the CA, and the nodes' addresses.

mod contexts;
mod joining;
mod store;
#[cfg(test)]
mod tests;

use std::fmt;

use aws_lc_rs::hmac;
use base64::Engine;
use pvehatch_proto::v1::{Credentials, ErrorReason, Node};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

pub use self::contexts::Contexts;
pub(crate) use self::joining::Joining;
pub(crate) use self::store::Draft;
pub use self::store::{IdentitySource, PemFiles};
use crate::{Error, Result};

const FORMAT_VERSION: u64 = 1;
/// Nodes backdate certificates by this much, so one is usable if another from that day is.
const REPEAT_TIME: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

/// An enrolled client's credentials.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    format: u64,
    client: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cluster: String,
    nodes: Vec<KnownNode>,
    pub(crate) key: String,
    certificate: String,
    /// Stands in while `certificate` is not valid yet, as after a renewal under wrong clocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier_certificate: Option<String>,
    pub(crate) ca_certificates: String,
}

/// A node as the identity remembers it, so that any one of them is enough to reach the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownNode {
    pub name: String,
    /// What the cluster last advertised, and then the address that last worked.
    pub addresses: Vec<String>,
    /// Tried first and never replaced: the way to a node through NAT or a tunnel.
    #[serde(default)]
    pub own_addresses: Vec<String>,
}

impl KnownNode {
    /// Each address once, in the order in which they are tried.
    pub fn all_addresses(&self) -> impl Iterator<Item = &String> {
        let advertised = self
            .addresses
            .iter()
            .filter(|address| !self.own_addresses.contains(address));
        self.own_addresses.iter().chain(advertised)
    }
}

impl Identity {
    /// `first` is the node that the client enrolled at.
    pub(crate) fn new(
        client: String,
        key: String,
        first: KnownNode,
        credentials: Credentials,
    ) -> Self {
        let mut identity = Self {
            format: FORMAT_VERSION,
            client,
            cluster: String::new(),
            nodes: vec![first],
            key,
            certificate: String::new(),
            earlier_certificate: None,
            ca_certificates: String::new(),
        };
        identity.accept(credentials);
        identity
    }

    /// Another identity of the same client, which finds the nodes as this one does.
    pub(crate) fn sibling(self, key: String, credentials: Credentials) -> Self {
        let mut sibling = Self {
            key,
            certificate: String::new(),
            earlier_certificate: None,
            ..self
        };
        sibling.accept(Credentials {
            nodes: Vec::new(),
            ..credentials
        });
        sibling
    }

    /// The value for `PVEHATCH_IDENTITY`, as one word that CI systems can mask. It holds the key.
    pub fn reveal(&self) -> String {
        base64::prelude::BASE64_STANDARD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    /// Reads the content of an identity file, as it is or in base64. `name` is for errors, which
    /// never quote the content.
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let damaged = |cause: &dyn fmt::Display| {
            Error::new(
                ErrorReason::DamagedFile,
                format!("{name} is not a pvehatch identity: {cause}"),
            )
            .hint("restore the file that `pvehatch join` wrote, or join again with a new invite")
        };
        let mut text = pvehatch_proto::text::decode(bytes).map_err(|error| damaged(&error))?;
        if text.trim_start().starts_with("pvehatch1_") {
            return Err(
                Error::invalid(format!("{name} holds an invite, not an identity"))
                    .hint("`pvehatch join` trades an invite for an identity"),
            );
        }
        if let Some(decoded) = from_base64(&text) {
            text = decoded;
        }
        let json: serde_json::Value = serde_json::from_str(&text).map_err(|error| {
            damaged(&format_args!(
                "it is not valid JSON at line {}",
                error.line()
            ))
        })?;
        match json.get("format").and_then(serde_json::Value::as_u64) {
            Some(FORMAT_VERSION) => {}
            Some(version) if version > FORMAT_VERSION => {
                let message = format!(
                    "{name} has format version {version}, which is newer than this program"
                );
                return Err(Error::new(ErrorReason::Unsupported, message).hint("upgrade pvehatch"));
            }
            _ => return Err(damaged(&"it has no format version")),
        }
        let identity: Self = serde_json::from_value(json)
            .map_err(|_| damaged(&"a key is missing or has the wrong type"))?;
        if identity.nodes.is_empty() {
            return Err(damaged(&"it lists no node"));
        }
        Ok(identity)
    }

    /// The client's name.
    pub fn client(&self) -> &str {
        &self.client
    }

    /// The cluster's name when the certificate was issued. `None` if its agent told none.
    pub fn cluster(&self) -> Option<&str> {
        Some(self.cluster.as_str()).filter(|it| !it.is_empty())
    }

    /// The nodes, with the default one first.
    pub fn nodes(&self) -> &[KnownNode] {
        &self.nodes
    }

    /// A secret that is the same for as long as the identity's key is, and tells nothing of that.
    pub fn derive_secret(&self, purpose: &str) -> [u8; 32] {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.key.as_bytes());
        let mut secret = [0; 32];
        secret.copy_from_slice(hmac::sign(&key, purpose.as_bytes()).as_ref());
        secret
    }

    /// Its name among its client's identities. `None` if the certificate has none, as the default one may.
    pub fn name(&self) -> Option<String> {
        let der = CertificateDer::from_pem_slice(self.certificate().as_bytes()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let name = certificate.subject().iter_organization().next()?;
        Some(name.as_str().ok()?.to_owned())
    }

    /// When the certificate expires. `None` if it cannot be read.
    pub fn expire_time(&self) -> Option<jiff::Timestamp> {
        Some(*validity(self.certificate())?.end())
    }

    /// The certificate to present, in PEM.
    pub(crate) fn certificate(&self) -> &str {
        match &self.earlier_certificate {
            Some(earlier) if !is_valid_now(&self.certificate) && is_valid_now(earlier) => earlier,
            _ => &self.certificate,
        }
    }

    pub(crate) fn node(&self, name: &str) -> Option<&KnownNode> {
        self.nodes
            .iter()
            .find(|node| node.name.eq_ignore_ascii_case(name))
    }

    /// Puts the node with this address first.
    pub(crate) fn make_default(&mut self, address: &String) {
        self.nodes
            .sort_by_key(|node| !node.all_addresses().any(|known| known == address));
    }

    pub(crate) fn accept(&mut self, credentials: Credentials) {
        // Renewals in a row, all under the same wrong clock, must not push the good one out.
        let start = |pem: &str| validity(pem).map(|it| *it.start());
        let is_repeat = (start(self.certificate()).zip(start(&credentials.certificate)))
            .is_some_and(|(old, new)| new.duration_since(old).abs() < REPEAT_TIME);
        if !self.certificate.is_empty() && (self.earlier_certificate.is_none() || !is_repeat) {
            self.earlier_certificate = Some(self.certificate().to_owned());
        }
        self.cluster = credentials.cluster_name;
        self.certificate = credentials.certificate;
        self.ca_certificates = credentials.ca_certificates;
        self.learn(&credentials.nodes);
    }

    /// Takes over the cluster's list of nodes. Those that were known keep their places.
    pub(crate) fn learn(&mut self, members: &[Node]) {
        if members.is_empty() {
            return;
        }
        let mut nodes: Vec<KnownNode> = members
            .iter()
            .map(|member| {
                let mut node = self.node(&member.name).cloned().unwrap_or_default();
                node.name.clone_from(&member.name);
                // Proxmox forgets the address of a node that is offline.
                if !member.addresses.is_empty() {
                    node.addresses.clone_from(&member.addresses);
                }
                node
            })
            .collect();
        nodes.sort_by_key(|node| {
            let place = self
                .nodes
                .iter()
                .position(|known| known.name.eq_ignore_ascii_case(&node.name));
            place.unwrap_or(usize::MAX)
        });
        self.nodes = nodes;
    }
}

fn validity(pem: &str) -> Option<std::ops::RangeInclusive<jiff::Timestamp>> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    let validity = certificate.validity();
    let [start, end] = [validity.not_before, validity.not_after]
        .map(|time| jiff::Timestamp::from_second(time.timestamp()).ok());
    Some(start?..=end?)
}

pub(crate) fn is_valid_now(certificate: &str) -> bool {
    validity(certificate).is_some_and(|it| it.contains(&jiff::Timestamp::now()))
}

/// CI systems can mask only values without line breaks or braces.
fn from_base64(text: &str) -> Option<String> {
    if text.trim_start().starts_with('{') {
        return None;
    }
    let bytes = base64::prelude::BASE64_STANDARD
        .decode(text.replace(char::is_whitespace, ""))
        .ok()?;
    pvehatch_proto::text::decode(&bytes).ok()
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("client", &self.client)
            .field("nodes", &self.nodes)
            .finish_non_exhaustive()
    }
}
