//! `EnrolmentService`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::time::from_wire;
use pvehatch_proto::v1::enrolment_service_server::{EnrolmentService, EnrolmentServiceServer};
use pvehatch_proto::v1::{
    Change, Credentials, EnrolRequest, EnrolResponse, RenewRequest, RenewResponse,
};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use super::api::account;
use super::gate::{Peer, not_enrolled};
use super::table::Access;
use crate::audit::Actor;
use crate::trust;

/// Strangers can send this much, and a signing request is under 2 KiB.
const MAX_REQUEST_BYTES: usize = 16 << 10;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    let service = Enrolling {
        api: api.clone(),
        failures: Arc::default(),
    };
    routes.add_service(
        EnrolmentServiceServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES),
    );
}

struct Enrolling {
    api: Api,
    failures: Arc<Mutex<Failures>>,
}

#[tonic::async_trait]
impl EnrolmentService for Enrolling {
    async fn enrol(
        &self,
        request: Request<EnrolRequest>,
    ) -> Result<Response<EnrolResponse>, Status> {
        let (peer, agent, failures) = (
            Peer::of(&request)?,
            self.api.agent.clone(),
            self.failures.clone(),
        );
        let address = peer.address.ip();
        // Counted first and forgiven on success, so that parallel tries cannot outrun the count.
        failures.lock().count(
            address,
            agent.settings.limits.failed_enrolments_per_minute,
            Instant::now(),
        )?;
        let EnrolRequest {
            client,
            secret,
            signing_request,
        } = request.into_inner();
        let job = move || {
            let result = trust::enrol(
                &agent.host,
                &agent.settings,
                &client,
                &secret,
                &signing_request,
            );
            let mut actor = peer.actor("Enrol");
            if let Ok(credentials) = &result {
                failures.lock().forgive(address);
                actor.client = client;
                record_issue(&actor, credentials);
            }
            account(&agent, &actor, Access::Open, result.as_ref().err());
            result
        };
        let credentials = Some(self.api.blocking(job).await?);
        Ok(Response::new(EnrolResponse { credentials }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let presented = Peer::of(&request)?.certificate.ok_or_else(not_enrolled)?;
        self.api
            .unary(request, move |call, request| {
                let credentials = trust::renew(
                    call.host(),
                    &call.agent.settings,
                    &presented,
                    &request.signing_request,
                )?;
                record_issue(&call.actor, &credentials);
                Ok(RenewResponse {
                    credentials: Some(credentials),
                })
            })
            .await
    }
}

fn record_issue(actor: &Actor, credentials: &Credentials) {
    let expires = credentials.expire_time.as_ref().and_then(from_wire);
    let change = Change::new(
        "certificate",
        None,
        expires.map(|time| format!("valid until {time}")),
    );
    actor.record_change(&format!("client {}", actor.client), &change);
}

/// Failed enrolments in the present minute. An invite cannot be guessed: this spares the journal.
#[derive(Default)]
struct Failures {
    since: Option<Instant>,
    by_address: HashMap<IpAddr, u32>,
}

impl Failures {
    const MOST_ADDRESSES: usize = 1024;

    fn count(&mut self, address: IpAddr, most: u32, now: Instant) -> Result<()> {
        if self
            .since
            .is_none_or(|since| now.duration_since(since) >= Duration::from_secs(60))
        {
            *self = Self {
                since: Some(now),
                ..Self::default()
            };
        }
        let failed = self.by_address.get(&address).copied().unwrap_or(0);
        if failed >= most || self.by_address.len() >= Self::MOST_ADDRESSES {
            return Err(
                Error::new(Reason::LimitExceeded, "too many enrolments have failed")
                    .hint("wait a minute and try again; the invite has not been spent"),
            );
        }
        self.by_address.insert(address, failed + 1);
        Ok(())
    }

    fn forgive(&mut self, address: IpAddr) {
        self.by_address
            .entry(address)
            .and_modify(|failed| *failed = failed.saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_count_for_one_address_and_one_minute() {
        let (mut failures, now) = (Failures::default(), Instant::now());
        let (one, other) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        assert!(failures.count(one, 1, now).is_ok());
        assert!(failures.count(one, 1, now).is_err());
        assert!(failures.count(other, 1, now).is_ok());
        assert!(
            failures
                .count(one, 1, now + Duration::from_secs(60))
                .is_ok()
        );
    }
}
