//! This node's TLS identity. Its key lives in memory only, and is replaced with its certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use pvehatch_host::Host;
use pvehatch_model::error::Result;
use pvehatch_proto::NODE_TLS_NAME;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use super::certificate::{self, Validity, signing_failed};
use super::{Authority, authority, nodes};
use crate::settings::Settings;

pub struct Tls {
    bound: SocketAddr,
    identity: Mutex<Option<Arc<NodeIdentity>>>,
}

pub struct NodeIdentity {
    pub config: Arc<ServerConfig>,
    pub authority: Authority,
    cluster: String,
    addresses: Vec<String>,
    pub validity: Validity,
}

impl Tls {
    pub fn new(bound: SocketAddr) -> Self {
        Self {
            bound,
            identity: Mutex::default(),
        }
    }

    /// The identity that was last made, without reading anything.
    pub fn cached(&self) -> Option<Arc<NodeIdentity>> {
        self.identity.lock().clone()
    }

    /// The identity for a new connection: a new one if the CA has changed or the old one is due.
    /// While /etc/pve is away the last CA serves on, so that clients can be told what is wrong.
    pub fn current(&self, host: &Host, settings: &Settings) -> Result<Arc<NodeIdentity>> {
        let addresses = self.cached().map(|cached| cached.addresses.clone());
        let cluster = self.cached().map(|cached| cached.cluster.clone());
        self.refresh(host, settings, addresses, cluster)
    }

    /// [`current`](Self::current), which also follows the cluster's name, and publishes the node's addresses.
    pub fn maintain(&self, host: &Host, settings: &Settings) -> Result<()> {
        let addresses = nodes::own_addresses(host, settings, self.bound)?;
        self.refresh(host, settings, Some(addresses.clone()), None)?;
        nodes::publish(host, addresses)?;
        // The last good CA serves on, but only until a restart, so the owner must be told.
        Authority::load_or_create(host).map(drop)
    }

    fn refresh(
        &self,
        host: &Host,
        settings: &Settings,
        addresses: Option<Vec<String>>,
        cluster: Option<String>,
    ) -> Result<Arc<NodeIdentity>> {
        let cached = self.cached();
        let last_known = || cached.as_ref().map(|cached| cached.authority.clone());
        let authority =
            Authority::load_or_create(host).or_else(|error| last_known().ok_or(error))?;
        let addresses =
            addresses.map_or_else(|| nodes::own_addresses(host, settings, self.bound), Ok)?;
        let cluster =
            cluster.map_or_else(|| host.members().map(|it| settings.cluster_name(&it)), Ok)?;
        if let Some(cached) = cached
            && cached.cluster == cluster
            && cached.authority == authority
            && cached.addresses == addresses
            && !cached.validity.is_due(Timestamp::now())
        {
            return Ok(cached);
        }
        let validity = Validity::starting_now(settings.certificates.node_lifetime);
        let config = server_config(
            &authority,
            host.node()?.as_str(),
            &cluster,
            &addresses,
            validity,
        )?;
        tracing::info!(
            "serving with a certificate from {}, valid until {}",
            authority.current.name,
            validity.expires
        );
        let identity = Arc::new(NodeIdentity {
            config: Arc::new(config),
            authority,
            cluster,
            addresses,
            validity,
        });
        *self.identity.lock() = Some(identity.clone());
        Ok(identity)
    }
}

fn server_config(
    authority: &Authority,
    node: &str,
    cluster: &str,
    addresses: &[String],
    validity: Validity,
) -> Result<ServerConfig> {
    let mut hosts = vec![NODE_TLS_NAME.to_owned(), format!("{node}.{NODE_TLS_NAME}")];
    let without_port = addresses
        .iter()
        .filter_map(|address| address.rsplit_once(':'));
    hosts.extend(without_port.map(|(host, _)| host.trim_matches(['[', ']']).to_owned()));
    let key = certificate::new_key()?;
    let own = authority.current.sign(
        &certificate::for_node(node, cluster, hosts, validity)?,
        &key,
    )?;
    let mut chain = vec![authority::der(&own)?];
    chain.extend(authority.chain()?);

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authority.roots()?);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // A caller without a certificate is let in for enrolment, and the gate refuses it all else.
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated()
        .build()
        .map_err(signing_failed)?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(signing_failed)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())
        .map_err(signing_failed)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would skip the check of the client's certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}
