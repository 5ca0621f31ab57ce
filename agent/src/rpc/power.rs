//! `GuestService`.

use std::time::Duration;

use pvehatch_model::error::{Error, Result};
use pvehatch_plan::power::{Goal, SHUTDOWN_TIME};
use pvehatch_proto::v1::guest_service_server::{GuestService, GuestServiceServer};
use pvehatch_proto::v1::{
    RestartGuestRequest, RestartGuestResponse, ShutdownGuestRequest, ShutdownGuestResponse,
    StartGuestRequest, StartGuestResponse, UnlockGuestRequest, UnlockGuestResponse,
};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use crate::engine::power::{switch, unlock};

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(GuestServiceServer, api));
}

#[tonic::async_trait]
impl GuestService for Api {
    async fn start_guest(
        &self,
        request: Request<StartGuestRequest>,
    ) -> Result<Response<StartGuestResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, it| {
                let report = Some(switch(call, it.vmid.try_into()?, Goal::Start, it.dry_run)?);
                Ok(StartGuestResponse { report })
            },
        )
        .await
    }

    async fn shutdown_guest(
        &self,
        request: Request<ShutdownGuestRequest>,
    ) -> Result<Response<ShutdownGuestResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, it| {
                let goal = Goal::Shutdown(shutdown_time(it.timeout_seconds)?);
                let report = Some(switch(call, it.vmid.try_into()?, goal, it.dry_run)?);
                Ok(ShutdownGuestResponse { report })
            },
        )
        .await
    }

    async fn restart_guest(
        &self,
        request: Request<RestartGuestRequest>,
    ) -> Result<Response<RestartGuestResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, it| {
                let goal = Goal::Restart(shutdown_time(it.timeout_seconds)?);
                let report = Some(switch(call, it.vmid.try_into()?, goal, it.dry_run)?);
                Ok(RestartGuestResponse { report })
            },
        )
        .await
    }

    async fn unlock_guest(
        &self,
        request: Request<UnlockGuestRequest>,
    ) -> Result<Response<UnlockGuestResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, it| {
                let report = Some(unlock(call, it.vmid.try_into()?, &it.lock, it.dry_run)?);
                Ok(UnlockGuestResponse { report })
            },
        )
        .await
    }
}

fn shutdown_time(seconds: Option<u32>) -> Result<Duration> {
    match seconds {
        None => Ok(SHUTDOWN_TIME),
        Some(seconds @ 1..=3600) => Ok(Duration::from_secs(seconds.into())),
        Some(seconds) => Err(Error::invalid(format!(
            "a shutdown can be given 1 to 3600 seconds, not {seconds}"
        ))),
    }
}
