//! `pvehatchd client`: enrols clients, and edits and revokes their grants.

mod apply;
mod content;
mod grant_flags;
mod invite;
mod lookups;
mod regrant;
mod revoke;
mod trust;
mod view;

use pvehatch_model::error::Result;
use pvehatch_proto::DEFAULT_PORT;
use pvehatch_proto::v1::Change;
use serde_json::json;

use self::view::ClientView;
use super::Context;
use crate::audit::{Actor, subject_of_client};
use crate::engine::Agent;
use crate::trust::{ClientName, Clients, check_name, nodes};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a client and print its invite. What the grant does not list is denied
    Add(invite::AddArgs),
    /// Change a client's grant. It holds at once, on open connections too
    Edit(regrant::EditArgs),
    /// Make each NAME.toml the whole grant of client NAME. If one file is wrong, nothing changes
    Apply(apply::Args),
    /// Print a new invite for one of a client's identities. Once it is spent, that identity's earlier key ends
    Invite(invite::InviteArgs),
    /// Let CI jobs act as a client by their OIDC tokens, and print the value of PVEHATCH_OIDC
    Trust(trust::Args),
    /// List the clients
    List,
    /// Show a client, its identities and its grant
    Show { name: ClientName },
    /// End a client's access, or one identity's, at once and on every node
    Revoke(revoke::Args),
}

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The client's name
    name: ClientName,
    /// Show the client as it would be, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Addresses {
    /// Where the client finds the node, if not at its own addresses
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Vec<String>,
}

impl Addresses {
    fn resolve(&self, agent: &Agent) -> Result<Vec<String>> {
        if self.address.is_empty() {
            let nodes = nodes::list(&agent.host, &agent.settings)?;
            return Ok(nodes.into_iter().flat_map(|node| node.addresses).collect());
        }
        self.address
            .iter()
            .map(|it| nodes::with_port(it, DEFAULT_PORT))
            .collect()
    }
}

/// For an identity that the owner makes beside the default one.
fn identity_name(text: &str) -> Result<String, String> {
    if text == crate::trust::DEFAULT_IDENTITY {
        return Err(
            "that is the identity which `client add` invites; choose another name".to_owned(),
        );
    }
    check_name("an identity's name", text).map_err(|it| it.to_string())
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    let agent = context.agent()?;
    let clients = Clients::of(&agent.host);
    match command {
        Command::Add(args) => invite::add(&agent, context, &args),
        Command::Edit(args) => regrant::edit(&agent, context, &args),
        Command::Apply(args) => apply::run(&agent, context, &args),
        Command::Invite(args) => invite::run(&agent, context, &args),
        Command::Trust(args) => trust::run(&agent, context, &args),
        Command::Revoke(args) => revoke::run(&agent, context, &args),
        Command::Show { name } => {
            let view = ClientView::new(&name, Ok(clients.known(&name)?), clients.grant(&name));
            context.print(&view, &view)
        }
        Command::List => {
            let view =
                |name: &ClientName| ClientView::new(name, clients.known(name), clients.grant(name));
            let views: Vec<ClientView> = clients.names()?.iter().map(view).collect();
            context.print(&json!({ "clients": views }), ClientView::table(&views))
        }
    }
}

fn audit(call: &str, name: &ClientName, change: &Change) {
    Actor::owner(call).record_change(&subject_of_client(name.as_str()), change);
}
