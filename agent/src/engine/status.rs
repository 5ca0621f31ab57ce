//! A node's status, as far as the caller may see it.

use jiff::Timestamp;
use pvehatch_model::error::Result;
use pvehatch_policy::Need;
use pvehatch_policy::grant::Grant;
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::{self, ClientStatus, GetStatusResponse, GuestLocation};
use pvehatch_pve::GuestKind;

use super::Call;
use crate::trust::{Authority, nodes};

pub fn status(call: &Call, certificate_expires: Option<Timestamp>) -> Result<GetStatusResponse> {
    let (host, caller) = (call.host(), &call.caller);
    let members = host.members()?;
    let list = host.vmlist()?;
    let (guests, templates) = (list.guests.iter())
        .filter(|&(&vmid, _)| caller.allows(Need::Template(vmid)))
        .partition::<Vec<_>, _>(|&(&vmid, _)| caller.allows(Need::Guest(vmid)));
    let [guests, templates] = [guests, templates].map(|listed| {
        listed.into_iter().map(|(vmid, guest)| {
            let kind = match guest.kind {
                GuestKind::Container => v1::GuestKind::Container,
                GuestKind::Vm => v1::GuestKind::Vm,
            };
            GuestLocation {
                vmid: vmid.get(),
                kind: kind.into(),
                node: guest.node.to_string(),
            }
        })
    });
    Ok(GetStatusResponse {
        node: members.local.to_string(),
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        cluster_name: call.agent.settings.cluster_name(&members),
        cluster: members.cluster,
        quorate: members.quorate,
        nodes: nodes::list(host, &call.agent.settings)?,
        client: Some(ClientStatus {
            name: caller.name().to_owned(),
            read_only: caller.grant().is_some_and(Grant::is_read_only),
            grant: caller.grant().map(Grant::allowances).unwrap_or_default(),
            certificate_expire_time: certificate_expires.map(to_wire),
            identity: call.actor.identity.clone().unwrap_or_default(),
        }),
        guests: guests.collect(),
        templates: templates.collect(),
        time: Some(to_wire(Timestamp::now())),
        ca_expire_time: Some(to_wire(Authority::load_or_create(host)?.current.expires)),
    })
}
