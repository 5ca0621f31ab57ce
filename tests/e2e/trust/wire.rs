//! A bare client on one connection, which it never replaces.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use pvehatch_proto::NODE_TLS_NAME;
use pvehatch_proto::v1::enrolment_service_client::EnrolmentServiceClient;
use pvehatch_proto::v1::node_service_client::NodeServiceClient;
use pvehatch_proto::v1::{
    self, Credentials, EnrolRequest, ErrorReason, GetStatusRequest, GetStatusResponse, Invite,
    IssueIdentityRequest, RenewRequest,
};
use pvehatch_tests::Sandbox;
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

/// All in PEM.
#[derive(Clone)]
pub struct Identity {
    pub ca: String,
    pub certificate: Option<String>,
    pub key: String,
}

impl Identity {
    /// Trusts the node's CA, and has a key but no certificate.
    pub fn anonymous(sb: &Sandbox) -> Self {
        Self {
            ca: stored_ca(sb, "certificate"),
            certificate: None,
            key: KeyPair::generate().unwrap().serialize_pem(),
        }
    }

    /// Adds a client with these grant flags, and spends its invite.
    pub async fn enrolled(sb: &Sandbox, name: &str, grant: &[&str]) -> Self {
        Self::anonymous(sb)
            .enrol(sb, &add_client(sb, name, grant))
            .await
            .unwrap()
    }

    pub fn key_pair(&self) -> KeyPair {
        KeyPair::from_pem(&self.key).unwrap()
    }

    pub async fn enrol(&self, sb: &Sandbox, invite: &Invite) -> Result<Self, Status> {
        self.enrol_asking(sb, invite, &CertificateParams::default())
            .await
    }

    pub async fn enrol_asking(
        &self,
        sb: &Sandbox,
        invite: &Invite,
        wishes: &CertificateParams,
    ) -> Result<Self, Status> {
        let request = EnrolRequest {
            client: invite.client.clone(),
            secret: invite.secret.clone(),
            signing_request: self.signing_request(wishes),
        };
        let response = EnrolmentServiceClient::new(self.connect(sb).await)
            .enrol(request)
            .await?;
        Ok(self.with(response.into_inner().credentials.unwrap()))
    }

    pub async fn renew(&self, sb: &Sandbox) -> Result<Self, Status> {
        let request = RenewRequest {
            signing_request: self.signing_request(&CertificateParams::default()),
        };
        let response = EnrolmentServiceClient::new(self.connect(sb).await)
            .renew(request)
            .await?;
        Ok(self.with(response.into_inner().credentials.unwrap()))
    }

    /// An identity that this one has issued, with the same key.
    pub async fn issue(&self, sb: &Sandbox) -> Result<Self, Status> {
        let request = IssueIdentityRequest {
            signing_request: self.signing_request(&CertificateParams::default()),
            lifetime_seconds: 3600,
            ..Default::default()
        };
        let response = EnrolmentServiceClient::new(self.connect(sb).await)
            .issue_identity(request)
            .await?;
        Ok(self.with(response.into_inner().credentials.unwrap()))
    }

    /// In TLS 1.3 a refused certificate shows only at the first call, so this does not fail for one.
    pub async fn connect(&self, sb: &Sandbox) -> Channel {
        let mut stream = Some(self.handshake(sb.address()).await.unwrap());
        let connector = tower::service_fn(move |_| {
            let stream = stream.take().map(TokioIo::new);
            std::future::ready(
                stream.ok_or_else(|| std::io::Error::other("the connection was closed")),
            )
        });
        Endpoint::from_static("http://node").connect_with_connector_lazy(connector)
    }

    pub async fn handshake(&self, address: SocketAddr) -> std::io::Result<TlsStream<TcpStream>> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots());
        let mut config = match &self.certificate {
            Some(certificate) => {
                let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
                builder
                    .with_client_auth_cert(vec![der(certificate)], key)
                    .unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        TlsConnector::from(Arc::new(config))
            .connect(NODE_TLS_NAME.try_into().unwrap(), tcp)
            .await
    }

    /// On a new connection.
    pub async fn status(&self, sb: &Sandbox) -> Result<Response<GetStatusResponse>, Status> {
        status(&self.connect(sb).await).await
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(der(&self.ca)).unwrap();
        roots
    }

    fn signing_request(&self, wishes: &CertificateParams) -> String {
        wishes
            .serialize_request(&self.key_pair())
            .unwrap()
            .pem()
            .unwrap()
    }

    fn with(&self, credentials: Credentials) -> Self {
        Self {
            ca: credentials.ca_certificates,
            certificate: Some(credentials.certificate),
            key: self.key.clone(),
        }
    }
}

pub fn add_client(sb: &Sandbox, name: &str, flags: &[&str]) -> Invite {
    sb.agent_cli(["client", "add", name].iter().chain(flags))
        .ok()
        .stdout
        .parse()
        .unwrap()
}

pub async fn status(channel: &Channel) -> Result<Response<GetStatusResponse>, Status> {
    NodeServiceClient::new(channel.clone())
        .get_status(GetStatusRequest {})
        .await
}

/// The agent's error in a failed call.
#[track_caller]
pub fn error<T>(result: Result<T, Status>) -> v1::Error {
    let status = result.err().expect("the call succeeded");
    v1::Error::from_status(&status).unwrap_or_else(|| panic!("not the agent's error: {status:?}"))
}

#[track_caller]
pub fn reason<T>(result: Result<T, Status>) -> ErrorReason {
    error(result).reason()
}

pub fn stored(sb: &Sandbox, name: &str) -> serde_json::Value {
    serde_json::from_str(&sb.read(format!("/etc/pve/priv/pvehatch/{name}"))).unwrap()
}

pub fn stored_ca(sb: &Sandbox, part: &str) -> String {
    stored(sb, "ca.json")["current"][part]
        .as_str()
        .unwrap()
        .to_owned()
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

pub fn is_asked_to_renew<T>(response: &Response<T>) -> bool {
    response
        .metadata()
        .contains_key(pvehatch_proto::RENEW_HEADER)
}
