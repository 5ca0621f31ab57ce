//! `ConnectionService`. Its calls take no thread and no permit, so they work at every limit.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use pvehatch_proto::v1::connection_service_server::{ConnectionService, ConnectionServiceServer};
use pvehatch_proto::v1::{
    InterruptRequest, InterruptResponse, WatchWaitsRequest, WatchWaitsResponse,
};
use tokio::time::sleep;
use tokio_stream::wrappers::WatchStream;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use super::gate::Peer;

const TIME_TO_DECIDE: Duration = Duration::from_secs(2);

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(ConnectionServiceServer::new(api.clone()));
}

#[tonic::async_trait]
impl ConnectionService for Api {
    type WatchWaitsStream = BoxStream<'static, Result<WatchWaitsResponse, Status>>;

    async fn watch_waits(
        &self,
        request: Request<WatchWaitsRequest>,
    ) -> Result<Response<Self::WatchWaitsStream>, Status> {
        let waits = WatchStream::new(Peer::of(&request)?.connection.waits.follow());
        let responses = waits.map(|waits| {
            let waits = distinct(waits.iter().map(|it| it.as_str()));
            Ok(WatchWaitsResponse { waits })
        });
        let stopping = self.agent.stopping.clone().cancelled_owned();
        Ok(Response::new(responses.take_until(stopping).boxed()))
    }

    async fn interrupt(
        &self,
        request: Request<InterruptRequest>,
    ) -> Result<Response<InterruptResponse>, Status> {
        let connection = Peer::of(&request)?.connection;
        connection.interrupted.cancel();
        // Work that holds a lock and has not begun is about to do so, or to give up.
        let (work, since) = (connection.under_way.follow(), Instant::now());
        while since.elapsed() < TIME_TO_DECIDE && !work.borrow().iter().all(|it| it.1.has_begun()) {
            sleep(Duration::from_millis(10)).await;
        }
        let under_way = distinct(work.borrow().iter().map(|it| it.0.as_str()));
        Ok(Response::new(InterruptResponse { under_way }))
    }
}

fn distinct<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let lines = BTreeSet::from_iter(lines).into_iter();
    lines.map(str::to_owned).collect()
}
