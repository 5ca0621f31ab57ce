//! Gets a certificate: the first for an invite, later ones for the same key, and those of further identities.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pvehatch_proto::v1::enrolment_service_client::EnrolmentServiceClient;
use pvehatch_proto::v1::{
    Credentials, EnrolRequest, ErrorReason, Invite, IssueIdentityRequest, RenewRequest,
};
use rcgen::{CertificateParams, KeyPair};

use crate::identity::{Draft, Joining, is_valid_now};
use crate::transport::{PATIENCE, Target, dial, tls, with_port};
use crate::{Client, Connection, Error, Identity, KnownNode, Result, stub};

const AGAIN: &str = "the same command, run again on this machine, works until the invite expires";

/// Settings for [`join`].
#[derive(Debug, Clone, Default)]
pub struct JoinOptions {
    /// Where to reach a node, as `HOST` or `HOST:PORT`, instead of the invite's addresses.
    pub address: Option<String>,
    /// Replace the identity that is at the path.
    pub replace: bool,
}

/// Makes a key, trades the invite for a certificate, and saves the identity at `path`.
///
/// The invite's secret is sent only to a node that has proved itself against the invite's CA
/// fingerprint, and only once the identity is sure to have a place. If the reply is lost, the
/// same call can be made again.
pub async fn join(invite: &Invite, path: &Path, options: &JoinOptions) -> Result<Identity> {
    if !options.replace && path.is_file() {
        return Err(Error::new(ErrorReason::AlreadyExists, format!("there is an identity at {} already", path.display()))
            .hint("the invite was not sent: add --force to replace the identity, or --context NAME to keep both"));
    }
    let draft = Draft::beside(path).map_err(|error| error.hint("the invite has not been spent"))?;
    let joining = Joining::beside(path, invite);
    let key = match joining.key().and_then(|pem| KeyPair::from_pem(&pem).ok()) {
        Some(key) => key,
        None => new_key()?,
    };

    let own_address = options.address.as_deref().map(with_port);
    let addresses = own_address
        .clone()
        .map_or_else(|| invite.addresses.clone(), |address| vec![address]);
    let node = meet(addresses, &invite.ca_fingerprint)
        .await
        .map_err(|error| {
            error
                .hint("the invite has not been spent; --address HOST tries another way to the node")
        })?;

    let request = EnrolRequest {
        client: invite.client.clone(),
        secret: invite.secret.clone(),
        signing_request: signing_request(&key)?,
    };
    joining.keep(&key.serialize_pem())?;
    let response = stub!(EnrolmentServiceClient, node).enrol(request).await;
    let response = response
        .map_err(Error::from)
        .map_err(|error| match error.reason() {
            ErrorReason::InviteRejected => {
                joining.end();
                error
            }
            ErrorReason::Unavailable => error.hint(AGAIN),
            _ => error,
        })?;
    let credentials = response.into_inner().credentials.unwrap_or_default();
    require_valid(&credentials, &node).map_err(|error| error.hint(AGAIN))?;
    let mut identity = first_identity(
        &invite.client,
        &key,
        &node,
        credentials,
        own_address.is_some(),
    );
    // Which node answered first is chance. The invite starts with the node that made it.
    if let (None, Some(address)) = (own_address, invite.addresses.first()) {
        identity.make_default(address);
    }
    tls::enrolled(&identity)?;
    draft.save(&identity, options.replace)?;
    joining.end();
    Ok(identity)
}

/// A connection without a certificate, to the first node that proves itself against the CA.
pub(crate) async fn meet(addresses: Vec<String>, ca_fingerprint: &[u8]) -> Result<Connection> {
    let targets = addresses.into_iter().map(|address| Target {
        node: None,
        address,
        verify_name: false,
    });
    let config = tls::invited(ca_fingerprint)?;
    let dialled = dial(targets.collect(), Arc::clone(&config), PATIENCE).await?;
    let name = dialled.node.clone();
    Connection::start(dialled, name, config).await
}

/// It keeps the way to `node` for good if the user has named that, or the cluster does not know it.
pub(crate) fn first_identity(
    client: &str,
    key: &KeyPair,
    node: &Connection,
    credentials: Credentials,
    is_named: bool,
) -> Identity {
    let reached = node.address().to_owned();
    let is_advertised = credentials
        .nodes
        .iter()
        .any(|it| it.addresses.contains(&reached));
    let first = KnownNode {
        name: node.name().to_owned(),
        addresses: Vec::new(),
        own_addresses: Vec::from_iter((is_named || !is_advertised).then_some(reached)),
    };
    Identity::new(client.to_owned(), key.serialize_pem(), first, credentials)
}

/// Settings for [`Client::issue_identity`].
#[derive(Debug, Clone, Default)]
pub struct IssueOptions {
    /// Empty for a random one.
    pub name: String,
    pub lifetime: Duration,
    pub read_only: bool,
    pub dry_run: bool,
}

/// A further identity of the same client.
#[derive(Debug)]
pub struct Issued {
    /// `None` in a dry run.
    pub identity: Option<Identity>,
    pub name: String,
    pub read_only: bool,
    pub expire_time: Option<jiff::Timestamp>,
}

impl Client {
    /// Makes an identity with a key of its own. It is no wider than this one, ends no later than this
    /// one's certificate, and is revoked with it.
    pub async fn issue_identity(&self, options: &IssueOptions) -> Result<Issued> {
        let key = new_key()?;
        let request = &IssueIdentityRequest {
            name: options.name.clone(),
            lifetime_seconds: options.lifetime.as_secs().try_into().unwrap_or(u32::MAX),
            read_only: options.read_only,
            signing_request: signing_request(&key)?,
            dry_run: options.dry_run,
        };
        let issue = |node: Connection| async move {
            Ok(stub!(EnrolmentServiceClient, node)
                .issue_identity(request.clone())
                .await?
                .into_inner())
        };
        let issued = self.on_any_node(issue).await?;
        Ok(Issued {
            identity: (issued.credentials)
                .map(|it| self.identity().sibling(key.serialize_pem(), it)),
            name: issued.name,
            read_only: issued.read_only,
            expire_time: issued
                .expire_time
                .as_ref()
                .and_then(pvehatch_proto::time::from_wire),
        })
    }
}

pub(crate) fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(key_error)
}

/// Keeps the key, so that processes that renew at once all stay valid.
pub(crate) async fn renew(node: &Connection, identity: &Identity) -> Result<Credentials> {
    let key = KeyPair::from_pem(&identity.key).map_err(key_error)?;
    let request = RenewRequest {
        signing_request: signing_request(&key)?,
    };
    let response = stub!(EnrolmentServiceClient, node).renew(request).await?;
    let credentials = response.into_inner().credentials.unwrap_or_default();
    require_valid(&credentials, node)
        .map_err(|error| error.hint("the present certificate is kept"))?;
    Ok(credentials)
}

pub(crate) fn require_valid(credentials: &Credentials, node: &Connection) -> Result<()> {
    if is_valid_now(&credentials.certificate) {
        return Ok(());
    }
    let message = format!(
        "node {} issued a certificate that is not valid by this machine's clock",
        node.name()
    );
    Err(Error::new(ErrorReason::PreconditionFailed, message)
        .hint("set the wrong clock right; `pvehatch doctor` compares the two"))
}

pub(crate) fn signing_request(key: &KeyPair) -> Result<String> {
    CertificateParams::default()
        .serialize_request(key)
        .and_then(|request| request.pem())
        .map_err(key_error)
}

pub(crate) fn key_error(error: rcgen::Error) -> Error {
    Error::new(
        ErrorReason::Internal,
        format!("cannot make a certificate request: {error}"),
    )
}
