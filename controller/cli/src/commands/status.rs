//! `pvehatch status`.

use anyhow::Result;
use pvehatch_client::render::one_line;
use pvehatch_client::{Answers, Error};
use pvehatch_proto::v1::{ClientStatus, GetStatusResponse, GuestKind, GuestLocation, Node};
use serde::Serialize;

use crate::output::table;
use crate::{Context, Exit};

/// How many guest ids a node's row lists.
const LISTED_GUESTS: usize = 12;

#[derive(Serialize)]
struct Status<'a> {
    /// Proxmox's, which a single node lacks.
    cluster: Option<&'a str>,
    cluster_name: &'a str,
    client: Option<&'a ClientStatus>,
    nodes: Vec<NodeStatus<'a>>,
    guests: &'a [GuestLocation],
    templates: &'a [GuestLocation],
    errors: &'a [Error],
}

#[derive(Serialize)]
struct NodeStatus<'a> {
    #[serde(flatten)]
    node: &'a Node,
    reachable: bool,
    quorate: Option<bool>,
    agent_version: Option<&'a str>,
}

pub async fn run(ctx: &Context) -> Result<Exit> {
    let answers = ctx.client()?.statuses().await?;
    // A node that is cut off from the others has a stale view.
    let Some((_, view)) = answers
        .ok
        .iter()
        .find(|(_, status)| status.quorate)
        .or(answers.ok.first())
    else {
        return Ok(answers.all().map(|_| Exit::Failure)?);
    };
    let cluster_name = ctx.client()?.cluster_name().await?;
    let status = Status {
        cluster: view.cluster.as_deref(),
        cluster_name: &cluster_name,
        client: view.client.as_ref(),
        nodes: view
            .nodes
            .iter()
            .map(|node| NodeStatus::of(node, &answers))
            .collect(),
        guests: &view.guests,
        templates: &view.templates,
        errors: &answers.failed,
    };
    ctx.show(&status, || status.text());
    Ok(ctx.failures(&answers.failed))
}

impl<'a> NodeStatus<'a> {
    fn of(node: &'a Node, answers: &'a Answers<GetStatusResponse>) -> Self {
        let own = answers
            .ok
            .iter()
            .find(|(name, _)| *name == node.name)
            .map(|(_, status)| status);
        Self {
            node,
            reachable: own.is_some(),
            quorate: own.map(|status| status.quorate),
            agent_version: own.map(|status| status.agent_version.as_str()),
        }
    }
}

impl Status<'_> {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        if let Some(client) = self.client {
            let expiry = client
                .certificate_expire_time
                .as_ref()
                .and_then(pvehatch_proto::time::from_wire);
            let expiry =
                expiry.map(|time| format!(", certificate valid until {}", time.strftime("%F")));
            let read_only = if client.read_only { " (read-only)" } else { "" };
            let identity = match client.identity.as_str() {
                "" | "default" => String::new(),
                name => format!(", identity {name:?}"),
            };
            lines.push(format!(
                "client {:?}{identity}{read_only}{}",
                client.name,
                expiry.unwrap_or_default()
            ));
            for allowance in &client.grant {
                let line = format!("  {:<17}{}", allowance.rule, allowance.values.join(", "));
                lines.push(one_line(line.trim_end()).into_owned());
            }
            lines.push(String::new());
        }
        lines.push(format!("cluster {:?}", self.cluster_name));
        lines.push(table(
            ["NODE", "STATE", "AGENT", "ADDRESS", "CONTAINERS", "VMS"],
            self.nodes.iter().map(|node| self.row(node)),
        ));
        lines.join("\n")
    }

    fn row(&self, status: &NodeStatus) -> Vec<String> {
        let state = match (status.quorate, status.node.online) {
            (Some(true), _) => "ready",
            (Some(false), _) => "no quorum",
            (None, true) => "unreachable",
            (None, false) => "offline",
        };
        let guests = |kind| {
            let here = self
                .guests
                .iter()
                .filter(|guest| guest.node == status.node.name && guest.kind() == kind);
            match here.map(|guest| guest.vmid.to_string()).collect::<Vec<_>>() {
                ids if ids.is_empty() => "-".to_owned(),
                ids if ids.len() > LISTED_GUESTS => format!("{} in all", ids.len()),
                ids => ids.join(","),
            }
        };
        vec![
            status.node.name.clone(),
            state.to_owned(),
            status.agent_version.unwrap_or("-").to_owned(),
            status
                .node
                .addresses
                .first()
                .map_or("-", String::as_str)
                .to_owned(),
            guests(GuestKind::Container),
            guests(GuestKind::Vm),
        ]
    }
}
