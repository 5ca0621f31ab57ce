//! Examines a node. A check that fails becomes a finding, and the others go on.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pvehatch_host::{Host, doctor as node};
use pvehatch_model::Guest;
use pvehatch_model::client_user::ClientUser;
use pvehatch_model::error::Result;
use pvehatch_plan::api_token::COMMENT;
use pvehatch_plan::doctor::requirement::{Requirement, Resource};
use pvehatch_plan::doctor::{self as plan, check_failed};
use pvehatch_policy::Need;
use pvehatch_policy::api::GuestState;
use pvehatch_policy::grant::Rule;
use pvehatch_proto::time::to_wire;
use pvehatch_proto::v1::{DiagnoseResponse, Diagnosis};
use pvehatch_pve::access::TokenId;
use pvehatch_pve::config::Section;
use pvehatch_pve::lxc::RawMount;
use pvehatch_pve::{GuestKind, HostPath, Vmid};

use super::{Call, in_parallel};

/// Half of the default `tool_processes`, so that changes go on meanwhile.
const PINGS_AT_ONCE: usize = 4;

/// What to examine.
pub struct Scope {
    /// Without any: all that the caller may see, and the storages and tokens too.
    pub guests: BTreeSet<Vmid>,
    /// Without any: those that `api-token create` has made, but for other clients.
    pub tokens: BTreeSet<TokenId>,
    pub ask_guest_agents: bool,
}

pub fn diagnose(call: &Call, scope: &Scope) -> Result<DiagnoseResponse> {
    let host = call.host();
    let local = host.node()?;
    let guests = guests(call, scope)?;
    let storages = host.storages()?;

    let mut found = Vec::new();
    if scope.guests.is_empty() {
        let granted = storages
            .iter()
            .filter(|it| call.caller.allows(Need::Storage(&it.id)));
        found = plan::storage::problems(call.caller.name(), &Vec::from_iter(granted), local);
        found.extend(pvehatch_plan::versions::problems(&|package| {
            host.package_version(package)
        }));
        for (node, error) in crate::trust::nodes::unreadable(host)? {
            found.push(check_failed(&format!("the address of {node}"), &error));
        }
        let roots = || {
            call.caller
                .grant()
                .into_iter()
                .flat_map(|it| it.values(Rule::BindRoot))
        };
        found.extend(plan::storage::overlapping_roots(
            roots(),
            &host.storage_areas()?,
        ));
        found.extend(replaceable(
            host,
            "bind root",
            roots().flat_map(str::parse),
            &Section::default(),
        ));
    }
    for guest in &guests {
        let mut problems = plan::guest::config_problems(guest.vmid, &guest.config);
        let start = match guest.kind() {
            GuestKind::Container => container_problems(call, guest),
            GuestKind::Vm => super::vm::start::problems(call, guest),
        };
        problems.extend(start.unwrap_or_else(|error| vec![check_failed("its start", &error)]));
        let settings = guest.config.effective();
        let sources = RawMount::all(settings.raw())
            .into_iter()
            .map(|it| it.source);
        problems.extend(replaceable(host, "raw source", sources, &settings));

        found.extend(
            problems
                .into_iter()
                .map(|problem| of_guest(guest.vmid.get(), problem)),
        );
    }
    let passthrough = super::passthrough::problems(call, &guests, scope.guests.is_empty());
    found.extend(passthrough.unwrap_or_else(|error| vec![check_failed("passthrough", &error)]));
    found.extend(cloud_init(host, &guests));
    if scope.ask_guest_agents {
        found.extend(silent_guest_agents(host, &guests));
    }
    found.sort_by_key(|diagnosis| diagnosis.vmid);
    for diagnosis in &mut found {
        diagnosis.node = Some(local.to_string());
        plan::requirement::name_node(&mut diagnosis.fixes, local.as_str());
    }

    let (api_tokens, mut diagnoses) = tokens(call, scope, &guests)?;
    diagnoses.extend(found);
    Ok(DiagnoseResponse {
        node: local.to_string(),
        diagnoses,
        vmids: guests.iter().map(|guest| guest.vmid.get()).collect(),
        api_tokens,
        time: Some(to_wire(Timestamp::now())),
    })
}

fn replaceable(
    host: &Host,
    what: &str,
    paths: impl Iterator<Item = HostPath>,
    settings: &Section,
) -> Vec<Diagnosis> {
    let diagnose = |path: HostPath| match host.bind_source(&path) {
        Ok(source) => plan::guest::replaceable(what, &path, &source, settings),
        Err(error) => Some(check_failed(path.as_str(), &error)),
    };
    paths.filter_map(diagnose).collect()
}

fn of_guest(vmid: u32, diagnosis: Diagnosis) -> Diagnosis {
    Diagnosis {
        vmid: Some(vmid),
        ..diagnosis
    }
}

fn guests(call: &Call, scope: &Scope) -> Result<Vec<Guest>> {
    if !scope.guests.is_empty() {
        return scope.guests.iter().map(|&vmid| call.guest(vmid)).collect();
    }
    let host = call.host();
    let (list, local) = (host.vmlist()?, host.node()?);
    let own = list.guests.iter().filter(|(_, it)| it.node == *local);
    let mut guests = Vec::new();
    for (&vmid, listed) in own.filter(|(vmid, _)| call.caller.allows(Need::Guest(**vmid))) {
        // One that has been moved or destroyed meanwhile is no longer this node's to examine.
        guests.extend(
            host.listed_config(local, listed.kind, vmid)?
                .map(|config| Guest { vmid, config }),
        );
    }
    Ok(guests)
}

pub(super) fn is_there(host: &Host, resource: &Resource) -> Result<bool> {
    match resource {
        Resource::Device(path) | Resource::BindSource(path) | Resource::FirmwareFile(path) => {
            node::has_path(host, path)
        }
        Resource::Pci(address) => node::has_pci_device(host, *address),
        Resource::Snippet(id) | Resource::Iso(id) => {
            let path = host
                .storages()?
                .volume(id)
                .ok()
                .and_then(|volume| volume.path);
            path.map_or(Ok(false), |path| node::has_path(host, path))
        }
    }
}

fn container_problems(call: &Call, guest: &Guest) -> Result<Vec<Diagnosis>> {
    let (host, mut found) = (call.host(), super::container::start_problems(call, guest)?);
    if let Some(script) = Requirement::hookscript(&guest.config.effective()) {
        match is_there(host, &script.resource) {
            Ok(true) => {}
            Ok(false) => found.push(script.unmet(guest.vmid, guest.kind())),
            Err(error) => found.push(check_failed(&script.key, &error)),
        }
    }
    found.extend(plan::privileged::problem(&guest.config.effective()));
    found.extend(pvehatch_plan::lock::stale(
        guest.vmid,
        guest.config.main(),
        &host.running_tasks()?,
    ));
    Ok(found)
}

fn cloud_init(host: &Host, guests: &[Guest]) -> Vec<Diagnosis> {
    let vmids: Vec<_> = guests.iter().map(|guest| guest.vmid).collect();
    match super::cloudinit::statuses(host, &vmids) {
        Ok(statuses) => {
            let diagnose =
                |status| plan::guest::cloud_init(status).map(|found| of_guest(status.vmid, found));
            statuses.iter().filter_map(diagnose).collect()
        }
        Err(error) => vec![check_failed("cloud-init", &error)],
    }
}

fn silent_guest_agents(host: &Host, guests: &[Guest]) -> Vec<Diagnosis> {
    let ping = |vmid: Vmid| {
        let is_silent =
            || Ok(host.is_running(GuestKind::Vm, vmid)? && !node::guest_agent_answers(host, vmid)?);
        let found = match is_silent() {
            Ok(silent) => silent.then(|| plan::guest::silent_guest_agent(vmid)),
            Err(error) => Some(check_failed("agent", &error)),
        };
        found.map(|found| of_guest(vmid.get(), found))
    };
    let expected = guests
        .iter()
        .filter(|guest| plan::guest::expects_guest_agent(&guest.config));
    let vmids = expected.map(|guest| guest.vmid).collect();
    in_parallel(vmids, PINGS_AT_ONCE, ping)
        .into_iter()
        .flatten()
        .collect()
}

/// The ids that were examined, and their problems. Those about no guest are no one node's.
fn tokens(call: &Call, scope: &Scope, guests: &[Guest]) -> Result<(Vec<String>, Vec<Diagnosis>)> {
    let host = call.host();
    let access = host.access_config()?;
    let own = ClientUser::of(call.caller.name())
        .ok()
        .map(|it| it.comment());
    let mut ids: Vec<_> = scope.tokens.iter().collect();
    if ids.is_empty() && scope.guests.is_empty() {
        ids.extend(
            access
                .tokens()
                .filter(|(_, token)| {
                    token.comment == COMMENT || Some(&token.comment) == own.as_ref()
                })
                .map(|(id, _)| id),
        );
    }
    let vnets = host.vnets_config()?;
    let networks = guests
        .iter()
        .flat_map(|guest| plan::token::network_paths(&guest.config, &vnets))
        .collect();
    let problems = ids
        .iter()
        .flat_map(|id| plan::token::problems(&access, id, &networks, Timestamp::now()));
    let privileged = guests
        .iter()
        .filter(|it| GuestState::of(&it.config) == GuestState::Privileged);
    let node = host.node()?;
    let reached = privileged.flat_map(|Guest { vmid, .. }| {
        let found = ids
            .iter()
            .filter_map(|id| plan::token::reaches_privileged(&access, id, *vmid));
        found.map(|it| Diagnosis {
            node: Some(node.to_string()),
            ..of_guest(vmid.get(), it)
        })
    });
    Ok((
        ids.iter().map(ToString::to_string).collect(),
        problems.chain(reached).collect(),
    ))
}
