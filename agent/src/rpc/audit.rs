//! `AuditService`.

use pvehatch_proto::v1::audit_service_server::{AuditService, AuditServiceServer};
use pvehatch_proto::v1::{ListAuditRecordsRequest, ListAuditRecordsResponse};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use super::manifest::check_size;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(AuditServiceServer, api));
}

#[tonic::async_trait]
impl AuditService for Api {
    async fn list_audit_records(
        &self,
        request: Request<ListAuditRecordsRequest>,
    ) -> Result<Response<ListAuditRecordsResponse>, Status> {
        self.unary(request, |call, request| {
            check_size(request.vmids.len())?;
            // Without quorum no grant can be edited, and the daemon's next round tries again.
            let _ = call.agent.hand_edits.record(call.host());
            // An answer can take tens of megabytes.
            let _turn = call.lock(format_args!("the audit log for {}", call.caller.name()))?;
            crate::audit::list(call, &request)
        })
        .await
    }
}
