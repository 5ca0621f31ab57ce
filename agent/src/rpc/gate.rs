//! Stands before every service: no request passes without the table, the certificate and the grant.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use jiff::Timestamp;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::Caller;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use super::Api;
use super::api::{Admission, account};
use super::table::{self, Access};
use crate::audit::Actor;
use crate::engine::{Agent, Call, Connection};
use crate::strangers::UNKNOWN;
use crate::trust::{Clients, Presented, Standing, Tls, note_presented};

/// The other end of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub certificate: Option<Presented>,
    pub connection: Arc<Connection>,
    /// As it was when the connection began.
    pub standing: Option<Arc<Standing>>,
}

impl Peer {
    pub fn of<M>(request: &tonic::Request<M>) -> Result<Self> {
        request.extensions().get().cloned().ok_or_else(not_enrolled)
    }

    pub fn client(&self) -> &str {
        (self.certificate.as_ref()).map_or(UNKNOWN, |certificate| certificate.client.as_str())
    }

    pub fn actor(&self, call: &str) -> Actor {
        Actor {
            client: self.client().to_owned(),
            identity: self.certificate.as_ref().map(|it| it.label.clone()),
            call: call.to_owned(),
            peer: Some(self.address.to_string()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Gate {
    pub api: Api,
    pub tls: Arc<Tls>,
    pub routes: Routes,
}

impl Gate {
    pub async fn handle(
        self,
        peer: Peer,
        request: http::Request<Incoming>,
    ) -> http::Response<Body> {
        let mut request = request.map(Body::new);
        let path = request.uri().path();
        let Some(access) = table::access(path) else {
            return Status::unimplemented(
                "this agent has no such call; it may be older than the client",
            )
            .into_http();
        };
        // When the caller goes, hyper drops this future or else the response's body.
        let gone = CancellationToken::new();
        let awaited = gone.clone().drop_guard();
        if access != Access::Open {
            let actor = peer.actor(path.rsplit('/').next().unwrap_or_default());
            match self.admit(&peer, actor, access, gone).await {
                Ok(call) => request.extensions_mut().insert(Admission { call, access }),
                Err(error) => return Status::from(error).into_http(),
            };
        }
        let should_renew = self.should_renew(&peer);
        request.extensions_mut().insert(peer);
        let Ok(mut response) = self.routes.oneshot(request).await;
        if should_renew {
            response
                .headers_mut()
                .insert(pvehatch_proto::RENEW_HEADER, HeaderValue::from_static("1"));
        }
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _ = &awaited;
                frame
            }))
        })
    }

    async fn admit(
        &self,
        peer: &Peer,
        actor: Actor,
        access: Access,
        gone: CancellationToken,
    ) -> Result<Call> {
        let (presented, connection) = (peer.certificate.clone(), peer.connection.clone());
        let (agent, tls) = (self.api.agent.clone(), self.tls.clone());
        let job = move || {
            let identify = {
                let agent = agent.clone();
                Arc::new(move || identify(&agent, &tls, presented.as_ref()))
            };
            Call::by_client(agent.clone(), actor.clone(), identify, connection, gone)
                .and_then(|call| match access {
                    Access::Change => call.for_changing(),
                    _ => Ok(call),
                })
                // Whatever keeps a caller out here is worth a record, on a read too.
                .inspect_err(|error| account(&agent, &actor, Access::Change, Some(error)))
        };
        self.api.briefly(peer.client(), job).await
    }

    pub fn should_renew(&self, peer: &Peer) -> bool {
        let Some(presented) = &peer.certificate else {
            return false;
        };
        let enrolment = peer.standing.as_ref().map(|it| &it.enrolment);
        let is_the_last =
            enrolment.is_some_and(|it| it.terms.ends == Some(presented.validity.expires));
        let has_old_ca = (self.tls.cached())
            .is_some_and(|node| node.authority.current.name != presented.authority);
        enrolment.is_none_or(|it| it.binding.is_none())
            && (has_old_ca || (presented.validity.is_due(Timestamp::now()) && !is_the_last))
    }
}

/// Reads the client's record and grant afresh, so that a change holds on open connections too.
pub(super) fn identify(agent: &Agent, tls: &Tls, presented: Option<&Presented>) -> Result<Caller> {
    let presented = presented.ok_or_else(not_enrolled)?;
    let (clients, client) = (Clients::of(&agent.host), &presented.client);
    let node = tls.current(&agent.host, &agent.settings)?;
    if !node
        .authority
        .generations()
        .any(|generation| generation.name == presented.authority)
    {
        return Err(Error::new(
            Reason::NotEnrolled,
            format!("the CA that certified client \"{client}\" is no longer trusted"),
        ));
    }
    let standing = clients.authenticate(presented)?;
    note_presented(&agent.host, &node.authority, presented, &standing);
    let caller = agent.host.caller(client.as_str(), clients.grant(client)?)?;
    Ok(match standing.enrolment.terms.read_only {
        true => caller.through_read_only_identity(),
        false => caller,
    })
}

pub(super) fn not_enrolled() -> Error {
    Error::new(Reason::NotEnrolled, "this call needs a client certificate")
        .hint("run `pvehatchd client add NAME` on the node, then `pvehatch join INVITE`")
}
