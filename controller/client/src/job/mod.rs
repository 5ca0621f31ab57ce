//! The identity of a CI job, which it gets for its OIDC token and keeps only in memory.

mod token;

use std::time::Duration;

use pvehatch_proto::InvalidInvite;
use pvehatch_proto::v1::enrolment_service_client::EnrolmentServiceClient;
use pvehatch_proto::v1::{ErrorReason, OidcLogin, TradeTokenRequest};
use rcgen::KeyPair;

pub(crate) use self::token::TokenSource;
use crate::enrolment::{first_identity, key_error, meet, new_key, require_valid, signing_request};
use crate::{Error, Identity, Result, stub};

/// An issuer that numbers no token gives the same one to all who ask within a second.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(3),
];

pub(crate) fn parse_login(text: &str) -> Result<OidcLogin> {
    OidcLogin::from_word(text).map_err(|fault| {
        Error::invalid(match fault {
            InvalidInvite::NotAnInvite => {
                "PVEHATCH_OIDC does not hold what `pvehatchd client trust` prints"
            }
            InvalidInvite::Damaged => {
                "PVEHATCH_OIDC is cut short or mistyped; copy all of it again"
            }
        })
    })
}

/// Blocks. It has a thread and a runtime of its own, so that async code may call it too.
pub(crate) fn log_in(login: &OidcLogin) -> Result<Identity> {
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| Error::io("start a runtime", &error))?;
        let identity = runtime.block_on(trade(login, &new_key()?));
        // A name lookup for a node that was not needed after all may still be waiting.
        runtime.shutdown_background();
        identity
    };
    let ended = std::thread::scope(|scope| scope.spawn(work).join());
    ended.unwrap_or_else(|_| {
        Err(Error::new(
            ErrorReason::Internal,
            "trading the job's token failed unexpectedly",
        ))
    })
}

/// The same key with the certificate for a new token.
pub(crate) async fn log_in_again(login: &OidcLogin, identity: &Identity) -> Result<Identity> {
    trade(login, &KeyPair::from_pem(&identity.key).map_err(key_error)?).await
}

async fn trade(login: &OidcLogin, key: &KeyPair) -> Result<Identity> {
    let (source, mut pauses) = (TokenSource::from_env(&login.audience)?, PAUSES.into_iter());
    loop {
        let request = TradeTokenRequest {
            client: login.client.clone(),
            identity: login.identity.clone(),
            token: source.token().await?,
            signing_request: signing_request(key)?,
        };
        let node = meet(login.addresses.clone(), &login.ca_fingerprint).await.map_err(|error| {
            error.hint("PVEHATCH_OIDC names the nodes and their CA; `pvehatchd client trust` prints it anew, and takes --address")
        })?;
        let traded = stub!(EnrolmentServiceClient, node)
            .trade_token(request)
            .await;
        match (
            traded.map_err(|it| Error::from(it).on(node.name())),
            pauses.next(),
        ) {
            (Err(error), Some(pause))
                if error.reason() == ErrorReason::TokenSpent && source.gives_more() =>
            {
                tokio::time::sleep(pause).await;
            }
            (traded, _) => {
                let credentials = traded?.into_inner().credentials.unwrap_or_default();
                require_valid(&credentials, &node)?;
                let mut identity = first_identity(&login.client, key, &node, credentials, false);
                if let Some(address) = login.addresses.first() {
                    identity.make_default(address);
                }
                return Ok(identity);
            }
        }
    }
}
