//! `CloudInitService`.

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_plan::cloudinit::WantedDns;
use pvehatch_proto::v1::cloud_init_service_server::{CloudInitService, CloudInitServiceServer};
use pvehatch_proto::v1::{
    CheckCloudInitRequest, CheckCloudInitResponse, CloudInitHost, DescribeCloudInitHostRequest,
    DescribeCloudInitHostResponse, PinCloudInitRequest, PinCloudInitResponse,
    ReleaseCloudInitRequest, ReleaseCloudInitResponse,
};
use pvehatch_pve::Vmid;
use pvehatch_pve::resolv::Dns;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use super::manifest::MOST_PARTS;
use crate::engine::cloudinit::{self, OtherNode, PinOptions, WhatIf};

const MAX_RESOLV_CONF_BYTES: usize = 64 << 10;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(CloudInitServiceServer, api));
}

#[tonic::async_trait]
impl CloudInitService for Api {
    async fn check_cloud_init(
        &self,
        request: Request<CheckCloudInitRequest>,
    ) -> Result<Response<CheckCloudInitResponse>, Status> {
        self.unary(request, |call, request| {
            let what_if = WhatIf {
                dns: request
                    .resolv_conf
                    .as_deref()
                    .map(resolv_conf)
                    .transpose()?,
                on: request.on.map(other_node).transpose()?,
            };
            cloudinit::check(call, &vmids(request.vmids)?, &what_if)
        })
        .await
    }

    async fn describe_cloud_init_host(
        &self,
        request: Request<DescribeCloudInitHostRequest>,
    ) -> Result<Response<DescribeCloudInitHostResponse>, Status> {
        self.unary(request, |call, request| {
            let host = Some(cloudinit::describe_host(call, &vmids(request.vmids)?)?);
            Ok(DescribeCloudInitHostResponse { host })
        })
        .await
    }

    async fn pin_cloud_init(
        &self,
        request: Request<PinCloudInitRequest>,
    ) -> Result<Response<PinCloudInitResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, request| {
                if request.all != request.vmids.is_empty() {
                    return Err(Error::invalid("a pin takes either VMs or `all`"));
                }
                let options = PinOptions {
                    dns: WantedDns::new(request.nameservers, request.search_domains)?,
                    storage: request.storage.map(|id| id.parse()).transpose()?,
                    dry_run: request.dry_run,
                };
                let pins = cloudinit::pin(call, &vmids(request.vmids)?, &options)?;
                Ok(PinCloudInitResponse { pins })
            },
        )
        .await
    }

    async fn release_cloud_init(
        &self,
        request: Request<ReleaseCloudInitRequest>,
    ) -> Result<Response<ReleaseCloudInitResponse>, Status> {
        self.change_or_dry_run(
            request,
            |it| it.dry_run,
            |call, request| {
                let report = cloudinit::release(call, request.vmid.try_into()?, request.dry_run)?;
                Ok(ReleaseCloudInitResponse {
                    report: Some(report),
                })
            },
        )
        .await
    }
}

fn vmids(ids: Vec<u32>) -> Result<Vec<Vmid>> {
    if ids.len() > MOST_PARTS {
        let message = format!(
            "the request names {} VMs, and the limit is {MOST_PARTS}",
            ids.len()
        );
        return Err(Error::new(Reason::LimitExceeded, message).hint("name none to ask about all"));
    }
    ids.into_iter().map(|id| Ok(id.try_into()?)).collect()
}

fn resolv_conf(content: &[u8]) -> Result<Dns> {
    if content.len() > MAX_RESOLV_CONF_BYTES {
        return Err(Error::new(
            Reason::LimitExceeded,
            "the resolv.conf is larger than 64 KiB",
        ));
    }
    bounded(Dns::from_resolv_conf(content))
}

/// These values are repeated in the answer for every VM.
fn bounded(dns: Dns) -> Result<Dns> {
    let fits =
        |values: &[String], most| values.len() <= most && values.iter().all(|v| v.len() <= 253);
    match fits(&dns.nameservers, 3) && fits(&dns.search, 1) {
        true => Ok(dns),
        false => Err(Error::invalid(
            "a node has at most 3 name servers and 1 search domain, of 253 bytes each",
        )),
    }
}

fn other_node(host: CloudInitHost) -> Result<OtherNode> {
    if host.snippets.values().any(|hash| hash.len() != 40) {
        return Err(Error::invalid(
            "the hash of a snippet is not a SHA-1 in hex",
        ));
    }
    Ok(OtherNode {
        node: host.node.parse()?,
        dns: bounded(Dns {
            nameservers: host.nameservers,
            search: host.search_domains,
        })?,
        qemu_server: host
            .qemu_server
            .map(|version| version.parse())
            .transpose()?,
        snippets: host.snippets,
    })
}
