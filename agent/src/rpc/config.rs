//! `ConfigService`.

use std::collections::BTreeMap;

use pvehatch_model::CloneOptions;
use pvehatch_model::error::{At, Error, Reason, Result};
use pvehatch_plan::Staged;
use pvehatch_plan::config::{CloneSpec, ConfigSpec, Division};
use pvehatch_proto::v1::check_config_request::Request as Checked;
use pvehatch_proto::v1::config_service_server::{ConfigService, ConfigServiceServer};
use pvehatch_proto::v1::{
    self, CheckConfigRequest, CheckConfigResponse, CloneVmRequest, CloneVmResponse,
    SetConfigRequest, SetConfigResponse,
};
use pvehatch_pve::fields::{Group, Setting};
use pvehatch_pve::lxc::IdRange;
use pvehatch_pve::{GuestKind, InvalidName, NodeName};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::Api;
use crate::engine::{Call, config};

/// More than a guest has.
const MOST_KEYS: usize = 2048;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    routes.add_service(service!(ConfigServiceServer, api));
}

#[tonic::async_trait]
impl ConfigService for Api {
    async fn check_config(
        &self,
        request: Request<CheckConfigRequest>,
    ) -> Result<Response<CheckConfigResponse>, Status> {
        self.unary(request, check).await
    }

    async fn set_config(
        &self,
        request: Request<SetConfigRequest>,
    ) -> Result<Response<SetConfigResponse>, Status> {
        self.unary(request, |call, request| {
            let report = Some(config::set(
                call,
                change(request.change.unwrap_or_default())?,
            )?);
            Ok(SetConfigResponse { report })
        })
        .await
    }

    async fn clone_vm(
        &self,
        request: Request<CloneVmRequest>,
    ) -> Result<Response<CloneVmResponse>, Status> {
        self.unary(request, |call, request| {
            let report = Some(config::clone_vm(
                call,
                &clone(call, request.clone.unwrap_or_default())?,
            )?);
            Ok(CloneVmResponse { report })
        })
        .await
    }
}

fn check(call: &Call, wire: CheckConfigRequest) -> Result<CheckConfigResponse> {
    // The token's part must not begin if the agent could not then do its own.
    // A read-only identity's token can begin nothing, and it asks what its client could do.
    let call = &match call.caller.has_read_only_identity() {
        true => call.for_planning(),
        false => call.for_changing()?.for_planning(),
    };
    let mut staged = Staged::default();
    for (volume, content) in wire.planned_snippets {
        staged.add_snippet(volume.parse()?, content.into());
    }
    let mut map = Some(v1::IdMap {
        ranges: wire.planned_id_ranges,
        ..v1::IdMap::default()
    });
    let ranges = super::container::id_ranges(&mut map).at("planned_id_ranges")?;
    let raw = Vec::from_iter(ranges.into_iter().map(IdRange::line));
    match wire
        .request
        .ok_or_else(|| Error::invalid("give `create`, `change` or `clone`"))?
    {
        Checked::Create(wire) => {
            let spec = change(wire.config.unwrap_or_default())?;
            let pool = wire.pool.map(super::vm::pool).transpose().at("pool")?;
            let division = config::check_creation(call, &spec, pool.as_deref(), &raw, &staged);
            division
                .map(response)
                .map_err(|error| error.about(spec.vmid))
        }
        Checked::Change(wire) => {
            let spec = change(wire)?;
            config::check_change(call, &spec, &staged)
                .map(response)
                .map_err(|error| error.about(spec.vmid))
        }
        Checked::Clone(wire) => Ok(CheckConfigResponse {
            agent_clones: config::check_clone(call, &clone(call, wire)?)?,
            ..CheckConfigResponse::default()
        }),
    }
}

fn response(division: Division) -> CheckConfigResponse {
    let ConfigSpec { kind, vmid, values } = division.agent;
    let kind = match kind {
        GuestKind::Container => v1::GuestKind::Container,
        GuestKind::Vm => v1::GuestKind::Vm,
    };
    let mut change = v1::ConfigChange {
        vmid: vmid.get(),
        kind: kind.into(),
        ..v1::ConfigChange::default()
    };
    let is_needed = !values.is_empty();
    for (key, value) in values {
        match value {
            Some(value) => drop(change.settings.insert(key, value)),
            None => change.delete.push(key),
        }
    }
    CheckConfigResponse {
        agent_keys: division.agent_keys,
        later_keys: division.later_keys,
        agent_change: is_needed.then_some(change),
        agent_clones: false,
        warnings: division.warnings,
    }
}

fn change(wire: v1::ConfigChange) -> Result<ConfigSpec> {
    let kind = match wire.kind() {
        v1::GuestKind::Container => GuestKind::Container,
        v1::GuestKind::Vm => GuestKind::Vm,
        v1::GuestKind::Unspecified => {
            return Err(Error::invalid("say whether the guest is a container or a VM").at("kind"));
        }
    };
    if wire.settings.len() + wire.delete.len() > MOST_KEYS {
        return Err(Error::new(
            Reason::LimitExceeded,
            format!("a change can name at most {MOST_KEYS} keys"),
        ));
    }
    // Proxmox takes a key that is written empty for an absent one.
    let set = wire
        .settings
        .into_iter()
        .map(|(key, value)| (key, Some(value).filter(|it| !it.is_empty())));
    let mut values = BTreeMap::from_iter(set);
    for key in wire.delete {
        if values
            .insert(name("a config key", key.clone())?, None)
            .flatten()
            .is_some()
        {
            return Err(Error::invalid(format!("{key} is both set and deleted")).at(key));
        }
    }
    values
        .keys()
        .try_for_each(|key| name("a config key", key.clone()).map(drop))?;
    Ok(ConfigSpec {
        kind,
        vmid: wire.vmid.try_into().at("vmid")?,
        values,
    })
}

fn name(what: &'static str, text: String) -> Result<String> {
    let is_name = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    match is_name {
        true => Ok(text),
        false => Err(InvalidName::new(
            what,
            &text,
            "it starts with a letter, and takes up to 64 letters, digits and - _ .",
        )
        .into()),
    }
}

fn clone(call: &Call, wire: v1::GuestClone) -> Result<CloneSpec> {
    let field = |name: &'static str, text: Option<String>| {
        let Some((setting, text)) =
            Setting::find(Group::Top, "", name).zip(text.filter(|it| !it.trim().is_empty()))
        else {
            return Ok(None);
        };
        setting
            .check(&text)
            .map(Some)
            .map_err(|cause| Error::invalid(format!("the clone's {name}: {cause}")).at(name))
    };
    let target: Option<NodeName> = wire.target.map(|it| it.parse()).transpose().at("target")?;
    let here = call.host().node()?;
    Ok(CloneSpec {
        source: wire.source.try_into().at("source")?,
        vmid: wire.vmid.try_into().at("vmid")?,
        name: field("name", wire.name)?,
        full: wire.full,
        storage: wire
            .storage
            .map(|it| it.parse())
            .transpose()
            .at("storage")?,
        pool: wire.pool.map(super::vm::pool).transpose().at("pool")?,
        target: target.filter(|it| it != here),
        options: CloneOptions {
            description: field("description", wire.description)?,
            format: wire
                .format
                .map(|it| name("a disk format", it))
                .transpose()
                .at("format")?,
            snapshot: wire
                .snapshot
                .map(|it| name("a snapshot's name", it))
                .transpose()
                .at("snapshot")?,
            bandwidth_limit: wire.bandwidth_limit,
        },
    })
}
