//! The audit logs of all nodes, as one.

use pvehatch_proto::v1::audit_service_client::AuditServiceClient;
use pvehatch_proto::v1::{ListAuditRecordsRequest, ListAuditRecordsResponse};

use super::Merged;
use crate::{Client, Connection, Result, stub};

impl Client {
    /// Every node is asked, since a guest's past stays on the nodes that it has left.
    pub async fn audit_records(
        &self,
        request: &ListAuditRecordsRequest,
    ) -> Result<Merged<ListAuditRecordsResponse>> {
        let list = |node: Connection| async move {
            Ok(stub!(AuditServiceClient, node)
                .list_audit_records(request.clone())
                .await?
                .into_inner())
        };
        let answers = self.on_every_node(list).await?;
        let mut all = answers.merge(|all: &mut ListAuditRecordsResponse, own| {
            all.records.extend(own.records);
            all.has_more |= own.has_more;
        });
        let ListAuditRecordsResponse { records, has_more } = &mut all.value;
        records.sort_by_key(|it| it.time.map(|it| (it.seconds, it.nanos)));
        if request.limit > 0 {
            let excess = records.len().saturating_sub(request.limit as usize);
            *has_more |= records.drain(..excess).count() > 0;
        }
        Ok(all)
    }
}
