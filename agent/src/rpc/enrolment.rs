//! `EnrolmentService`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use pvehatch_host::limits::Limit;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::enrolment_service_server::{EnrolmentService, EnrolmentServiceServer};
use pvehatch_proto::v1::{
    Change, EnrolRequest, EnrolResponse, IssueIdentityRequest, IssueIdentityResponse, RenewRequest,
    RenewResponse, TradeTokenRequest, TradeTokenResponse,
};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use super::api::{account, count};
use super::gate::{Peer, not_enrolled};
use super::table::Access;
use crate::audit::{Actor, subject_of_client};
use crate::strangers::{PerMinute, UNKNOWN};
use crate::trust::{self, Issued, Presented, oidc};

/// Strangers can send this much. A signing request is under 2 KiB, and a job's token under 4.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// That may try to enrol in one minute.
const MOST_ADDRESSES: usize = 1024;

/// Each is an audit record, and most take the cluster's lock, which the owner needs to revoke the client.
const CERTIFICATES_PER_MINUTE: u32 = 120;

/// Strangers can start a trade, and each holds a thread, for long if an issuer is slow.
const TRADES_AT_ONCE: usize = 8;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    let service = Enrolling {
        api: api.clone(),
        failures: Arc::new(Mutex::new(PerMinute::new(MOST_ADDRESSES))),
        certificates: Arc::new(Mutex::new(PerMinute::new(usize::MAX))),
        trades: Limit::new("trades", TRADES_AT_ONCE),
    };
    routes.add_service(
        EnrolmentServiceServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES),
    );
}

#[derive(Clone)]
struct Enrolling {
    api: Api,
    /// An invite cannot be guessed. This spares the cluster's files.
    failures: Arc<Mutex<PerMinute<IpAddr>>>,
    /// By client, and by an identity of the owner's making or, apart from it, by all that it has issued.
    certificates: Arc<Mutex<PerMinute<(String, String)>>>,
    /// Failures are not counted: many jobs share an address, and a wrong one must not shut the others out.
    trades: Limit,
}

impl Enrolling {
    /// Counts a try as failed, until it is forgiven.
    fn count_failure(&self, peer: &Peer) -> Result<()> {
        let most = self.api.agent.settings.limits.failed_enrolments_per_minute;
        if self
            .failures
            .lock()
            .admits(peer.address.ip(), most, Instant::now())
        {
            return Ok(());
        }
        let error = Error::new(Reason::LimitExceeded, "too many enrolments have failed");
        Err(error.hint("wait a minute and try again; the invite has not been spent"))
    }

    fn forgive(&self, peer: &Peer) {
        self.failures.lock().forgive(&peer.address.ip());
    }

    fn count_certificate(&self, client: &str, identity: &str) -> Result<()> {
        let first = identity.split(['/', '#']).next().unwrap_or_default();
        let who = match identity.contains('/') {
            true => format!("the identities that \"{first}\" has issued have"),
            false => format!("identity \"{first}\" has"),
        };
        let key = (client.to_owned(), who.clone());
        if self
            .certificates
            .lock()
            .admits(key, CERTIFICATES_PER_MINUTE, Instant::now())
        {
            return Ok(());
        }
        let message = format!(
            "{who} got {CERTIFICATES_PER_MINUTE} certificates in this minute, which is the limit"
        );
        Err(Error::new(Reason::LimitExceeded, message))
    }

    fn trade(&self, peer: &Peer, request: &TradeTokenRequest) -> Result<Issued> {
        let agent = &self.api.agent;
        // A stranger, whatever certificate it has shown.
        let actor = Actor {
            client: UNKNOWN.to_owned(),
            identity: None,
            ..peer.actor("TradeToken")
        };
        let traded = oidc::verify(agent, request).and_then(|token| {
            self.count_certificate(token.client.as_str(), &token.identity)?;
            Ok((token.spend(agent)?, token.job.description))
        });
        count(agent, &actor, traded.as_ref().err());
        let (issued, job) = traded.inspect_err(|error| {
            let client = request.client.parse::<trust::ClientName>().ok();
            agent
                .refusals
                .record_about(&actor, client.as_ref().map(|it| it.as_str()), error);
        })?;
        record_issue(
            &acting_as(actor, &issued.certificate),
            &issued.certificate,
            &format!(", for {job}"),
        );
        Ok(issued)
    }
}

#[tonic::async_trait]
impl EnrolmentService for Enrolling {
    async fn enrol(
        &self,
        request: Request<EnrolRequest>,
    ) -> Result<Response<EnrolResponse>, Status> {
        let (peer, own) = (Peer::of(&request)?, self.clone());
        // Counted first and forgiven on success, so that parallel tries cannot outrun the count.
        self.count_failure(&peer)?;
        let EnrolRequest {
            client,
            secret,
            signing_request,
        } = request.into_inner();
        let job = move || {
            let agent = &own.api.agent;
            let result = trust::enrol(
                &agent.host,
                &agent.settings,
                &client,
                &secret,
                &signing_request,
            );
            let mut actor = peer.actor("Enrol");
            if let Ok(Issued { certificate, .. }) = &result {
                own.forgive(&peer);
                actor = acting_as(actor, certificate);
                record_issue(&actor, certificate, "");
            }
            account(agent, &actor, Access::Open, result.as_ref().err());
            result
        };
        let credentials = Some(self.api.blocking(job).await?.credentials);
        Ok(Response::new(EnrolResponse { credentials }))
    }

    async fn trade_token(
        &self,
        request: Request<TradeTokenRequest>,
    ) -> Result<Response<TradeTokenResponse>, Status> {
        let (peer, own) = (Peer::of(&request)?, self.clone());
        let permit = self.trades.acquire(&peer.address.ip().to_string()).await;
        let job = move || {
            let _permit = permit;
            own.trade(&peer, request.get_ref())
        };
        let issued = self.api.blocking(job).await?;
        Ok(Response::new(TradeTokenResponse {
            credentials: Some(issued.credentials),
        }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let presented = Peer::of(&request)?.certificate.ok_or_else(not_enrolled)?;
        let own = self.clone();
        self.api
            .unary(request, move |call, request| {
                own.count_certificate(presented.client.as_str(), &presented.label)?;
                let issued = trust::renew(
                    call.host(),
                    &call.agent.settings,
                    &presented,
                    &request.signing_request,
                )?;
                record_issue(&call.actor, &issued.certificate, "");
                Ok(RenewResponse {
                    credentials: Some(issued.credentials),
                })
            })
            .await
    }

    async fn issue_identity(
        &self,
        request: Request<IssueIdentityRequest>,
    ) -> Result<Response<IssueIdentityResponse>, Status> {
        let (parent, own) = (
            Peer::of(&request)?.certificate.ok_or_else(not_enrolled)?,
            self.clone(),
        );
        self.api
            .unary(request, move |call, request| {
                if !request.dry_run {
                    own.count_certificate(parent.client.as_str(), &parent.label)?;
                }
                let (
                    Issued {
                        certificate,
                        credentials,
                    },
                    terms,
                ) = trust::issue_identity(call.host(), &call.agent.settings, &parent, &request)?;
                if !request.dry_run {
                    let access = if terms.read_only { "read-only " } else { "" };
                    record_issue(
                        &call.actor,
                        &certificate,
                        &format!(", for the {access}identity {}", certificate.label),
                    );
                }
                Ok(IssueIdentityResponse {
                    credentials: (!request.dry_run).then_some(credentials),
                    read_only: terms.read_only
                        || call.caller.grant().is_some_and(|it| it.is_read_only()),
                    expire_time: Some(to_wire(certificate.validity.expires)),
                    name: certificate.label,
                })
            })
            .await
    }
}

fn acting_as(actor: Actor, certificate: &Presented) -> Actor {
    Actor {
        client: certificate.client.to_string(),
        identity: Some(certificate.label.clone()),
        ..actor
    }
}

fn record_issue(actor: &Actor, certificate: &Presented, purpose: &str) {
    let after = format!("valid until {}{purpose}", certificate.validity.expires);
    actor.record_access(
        &subject_of_client(&actor.client),
        &Change::new("certificate", None, Some(after)),
        "changed",
    );
}
