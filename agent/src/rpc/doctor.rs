//! `DoctorService`.

use pvehatch_model::error::{Error, Reason};
use pvehatch_proto::v1::doctor_service_server::{DoctorService, DoctorServiceServer};
use pvehatch_proto::v1::{DiagnoseRequest, DiagnoseResponse};
use pvehatch_pve::Vmid;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use crate::engine::doctor::{self, Scope};

const MOST_TOKENS: usize = 32;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(DoctorServiceServer, api));
}

#[tonic::async_trait]
impl DoctorService for Api {
    async fn diagnose(
        &self,
        request: Request<DiagnoseRequest>,
    ) -> Result<Response<DiagnoseResponse>, Status> {
        self.unary(request, |call, request| {
            if request.api_tokens.len() > MOST_TOKENS {
                let message = format!("at most {MOST_TOKENS} API tokens can be examined at once");
                return Err(Error::new(Reason::LimitExceeded, message));
            }
            let scope = Scope {
                guests: request
                    .vmids
                    .into_iter()
                    .map(Vmid::try_from)
                    .collect::<Result<_, _>>()?,
                tokens: request
                    .api_tokens
                    .iter()
                    .map(|id| id.parse())
                    .collect::<Result<_, _>>()?,
                ask_guest_agents: !request.skip_guest_agents,
            };
            doctor::diagnose(call, &scope)
        })
        .await
    }
}
