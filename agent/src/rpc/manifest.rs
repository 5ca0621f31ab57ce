//! `ManifestService`.

use crate::engine::Call;
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_plan::Manifest;
use pvehatch_proto::v1::apply_response::Update;
use pvehatch_proto::v1::manifest_service_server::{ManifestService, ManifestServiceServer};
use pvehatch_proto::v1::{
    self, ApplyRequest, ApplyResponse, ExportRequest, ExportResponse, PlanRequest, PlanResponse,
};
use pvehatch_pve::Vmid;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::{Api, Replies, container, image, snippet, vm};
use crate::engine::manifest;

/// Images, snippets and guests together.
pub(super) const MOST_PARTS: usize = 10_000;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(ManifestServiceServer, api));
}

#[tonic::async_trait]
impl ManifestService for Api {
    type ApplyStream = Replies<ApplyResponse>;

    async fn plan(&self, request: Request<PlanRequest>) -> Result<Response<PlanResponse>, Status> {
        self.unary(request, |call, request| {
            let wanted = check(call, request.manifest, request.restart)?;
            let reports = manifest::plan(call, &wanted, request.wait)?;
            Ok(PlanResponse { reports })
        })
        .await
    }

    async fn apply(
        &self,
        request: Request<ApplyRequest>,
    ) -> Result<Response<Self::ApplyStream>, Status> {
        self.streaming(request, |call, request, replies| {
            let response = |update| ApplyResponse {
                update: Some(update),
            };
            let listener = replies.clone();
            let call = call
                .clone()
                .with_progress(move |step| listener.offer(response(Update::Progress(step))));
            manifest::apply(
                &call,
                &check(&call, request.manifest, request.restart)?,
                &|report| {
                    replies.send(response(Update::Report(report)));
                },
            )
        })
    }

    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<ExportResponse>, Status> {
        self.unary(request, |call, request| {
            check_size(request.vmids.len())?;
            let vmids = request.vmids.into_iter().map(Vmid::try_from);
            manifest::export(call, &vmids.collect::<Result<Vec<_>, _>>()?)
        })
        .await
    }
}

fn check(call: &Call, wire: Option<v1::Manifest>, restart: bool) -> Result<Manifest> {
    let v1::Manifest {
        images,
        snippets,
        containers,
        vms,
        cluster,
    } = wire.unwrap_or_default();
    if let Some(wanted) = cluster {
        let found = call.agent.settings.cluster_name(&call.host().members()?);
        v1::Error::unless_cluster(&wanted, &found).map_err(|error| *error)?;
    }
    check_size(images.len() + snippets.len() + containers.len() + vms.len())?;
    let mut manifest = Manifest {
        restart,
        ..Manifest::default()
    };
    for (key, wire) in images {
        let spec = image::check(&key, wire).at(&key).at("images")?;
        manifest.images.insert(key, spec);
    }
    for (key, wire) in snippets {
        let spec = snippet::check(&key, wire).at(&key).at("snippets")?;
        manifest.snippets.insert(key, spec);
    }
    for (id, mut wire) in containers {
        let vmid = Vmid::try_from(id).at(id).at("containers")?;
        if let Some(name) = wire.hookscript.as_mut().filter(|it| !it.contains(':')) {
            let snippet = manifest.snippets.get(name).ok_or_else(|| {
                Error::invalid(format!("the manifest has no snippet named {name:?}"))
                    .hint("add it to `snippets`, or give a volume id: local:snippets/NAME")
            });
            *name = snippet
                .at("hookscript")
                .at(id)
                .at("containers")?
                .volume
                .to_string();
        }
        manifest.containers.insert(
            vmid,
            container::check(wire)
                .map_err(|it| it.about(vmid))
                .at(id)
                .at("containers")?,
        );
    }
    for (id, wire) in vms {
        let vmid = Vmid::try_from(id).at(id).at("vms")?;
        if manifest.containers.contains_key(&vmid) {
            return Err(Error::invalid(format!(
                "guest {vmid} is listed both as a container and as a VM"
            ))
            .at(id)
            .at("vms"));
        }
        manifest.vms.insert(
            vmid,
            vm::check(wire)
                .map_err(|it| it.about(vmid))
                .at(id)
                .at("vms")?,
        );
    }
    Ok(manifest)
}

pub(super) fn check_size(parts: usize) -> Result<()> {
    if parts > MOST_PARTS {
        let message =
            format!("the request names {parts} guests and files, and the limit is {MOST_PARTS}");
        return Err(Error::new(Reason::LimitExceeded, message).hint("split it into several"));
    }
    Ok(())
}
