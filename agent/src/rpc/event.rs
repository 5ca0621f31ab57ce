//! `EventService`. A watch waits without a thread, and is authorised anew for all that it sends.

use std::time::Duration;

use pvehatch_host::limits::Limit;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::Need;
use pvehatch_proto::v1::event_service_server::{EventService, EventServiceServer};
use pvehatch_proto::v1::{Event, WatchRequest, WatchResponse};
use pvehatch_pve::Vmid;
use tokio::sync::mpsc;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::api::Admission;
use super::gate::Peer;
use super::{Api, Replies};
use crate::alerts;
use crate::engine::{Call, Connection};

/// How soon a watch that gets no events ends after its grant has been damaged.
const RECHECK: Duration = Duration::from_secs(5);

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    let watches = Limit::new("watches", api.agent.settings.limits.watches);
    routes.add_service(EventServiceServer::new(Watching {
        api: api.clone(),
        watches,
    }));
}

struct Watching {
    api: Api,
    watches: Limit,
}

#[tonic::async_trait]
impl EventService for Watching {
    type WatchStream = Replies<WatchResponse>;

    async fn watch(
        &self,
        mut request: Request<WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (api, call) = (self.api.clone(), Admission::take(&mut request)?.call);
        let permit = self.watches.take(call.caller.name())?;
        let connection = Peer::of(&request)?.connection;
        let (sender, receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = follow(&api, call, &connection, request.into_inner().after, &sender) => ended,
                () = sender.closed() => Ok(()),
                () = api.agent.stopping.cancelled() => Err(Error::new(Reason::Unavailable, "the agent is stopping")),
            };
            drop(permit);
            if let Err(error) = ended {
                let _ = sender.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(receiver.into()))
    }
}

async fn follow(
    api: &Api,
    call: Call,
    connection: &Connection,
    mut after: Option<u64>,
    sender: &mpsc::Sender<Result<WatchResponse, Status>>,
) -> Result<()> {
    let mut published = api.agent.alerts.subscribe();
    let mut caught_up = false;
    loop {
        let (call, is_revoked) = (call.clone(), connection.revoked.is_cancelled());
        let (mut responses, sequence) = api.blocking(move || news(&call, after)).await?;
        if !caught_up {
            responses.push(WatchResponse {
                sequence,
                ..WatchResponse::default()
            });
        }
        for response in responses {
            if sender.send(Ok(response)).await.is_err() {
                return Ok(());
            }
        }
        (after, caught_up) = (Some(sequence), true);
        let next = tokio::time::timeout(RECHECK, published.changed());
        tokio::select! {
            _ = next => {}
            // The next round tells the client why, before its connection is closed.
            () = connection.revoked.cancelled(), if !is_revoked => {}
        }
    }
}

/// What the caller may see of the events after `after`, and the newest event's number.
fn news(call: &Call, after: Option<u64>) -> Result<(Vec<WatchResponse>, u64)> {
    let caller = call
        .refreshed()
        .inspect_err(|error| call.actor.record_error(error.wire()))?
        .caller;
    let backlog = call.agent.alerts.since(call.host(), after);
    let mut responses = Vec::new();
    if backlog.missed {
        responses.push(WatchResponse {
            event: None,
            sequence: backlog.sequence,
            missed: true,
        });
    }
    let is_its_own = |it: &Event| it.client.is_empty() || it.client == caller.name();
    for mut event in backlog.events.into_iter().filter(is_its_own) {
        let is_about_guests = !event.guests.is_empty();
        event.guests.retain(|guest| {
            Vmid::try_from(guest.vmid).is_ok_and(|vmid| caller.allows(Need::Guest(vmid)))
        });
        event.remedy = alerts::remedy_for(&event.remedy, &event.guests);
        if !is_about_guests || !event.guests.is_empty() {
            responses.push(WatchResponse {
                sequence: event.sequence,
                event: Some(event),
                missed: false,
            });
        }
    }
    Ok((responses, backlog.sequence))
}
