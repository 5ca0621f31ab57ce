//! `pvehatch run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::Result;
use pvehatch_client::Error;
use pvehatch_front::child::Signals;
use pvehatch_front::{Endpoint, Front, NodeAddress, Settings, Summary};
use tokio::process::Command;

use crate::{Context, Exit};

/// Programs whose only use for Proxmox's credentials is to hand them to a provider.
const TERRAFORMS: [&str; 4] = ["terraform", "tofu", "terragrunt", "pulumi"];

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is the command's own, 127 if there is no such command, or 1 if the run cannot begin."
)]
pub struct Args {
    /// Run nothing unless the identity belongs to the cluster of this name
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,

    /// Also take this for the cluster's API, such as a load balancer that the HCL names
    #[arg(long, value_name = "HOST[:PORT]")]
    endpoint: Vec<Endpoint>,

    /// Also take this for a node's SSH address
    #[arg(long, value_name = "NODE=HOST")]
    node_address: Vec<NodeAddress>,

    /// Reach pveproxy here, and not at the agent's address
    #[arg(long, value_name = "HOST[:PORT]")]
    pveproxy: Option<Endpoint>,

    /// Give bpg a ticket in place of a token, as cpu.architecture needs [default: if COMMAND is terraform, tofu, terragrunt or pulumi]
    #[arg(long)]
    ticket: bool,

    /// Give COMMAND a home folder with its own known_hosts [default: if the provider block has a node's SSH address]
    #[arg(long)]
    separate_home: bool,

    /// The command and its arguments, such as: terraform apply
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let Some((program, arguments)) = args.command.split_first() else {
        return Err(Error::invalid("there is no command to run").into());
    };
    let name = Path::new(program).file_stem().unwrap_or_default();
    let chdir = arguments
        .iter()
        .find_map(|it| it.to_str()?.strip_prefix("-chdir="));
    let module = PathBuf::from(chdir.unwrap_or("."));
    // The user's own endpoint may be in the HCL too, by way of a variable.
    let own = ["PROXMOX_VE_ENDPOINT", "PM_API_URL"]
        .into_iter()
        .filter_map(|it| env::var(it).ok()?.parse().ok());
    let settings = Settings {
        endpoints: args.endpoint.into_iter().chain(own).collect(),
        node_addresses: args.node_address,
        pveproxy: args.pveproxy,
        own_token: env::var_os("PROXMOX_VE_API_TOKEN"),
        ticket: args.ticket || TERRAFORMS.iter().any(|it| name == *it),
        separate_home: args.separate_home || pvehatch_terraform::names_ssh_addresses(&module),
    };
    if let Some(wanted) = &args.cluster {
        ctx.client()?.require_cluster(wanted).await?;
    }
    let front = Front::start(ctx.client()?, settings).await?;
    ctx.flush_warnings();

    let mut command = Command::new(program);
    front.prepare(command.args(arguments));
    let mut signals = Signals::catch()?;
    let code = signals.run(&mut command).await.unwrap_or_else(|cause| {
        let error = Error::io(format!("run {}", program.display()), &cause);
        ctx.error(error.message(), &error);
        if cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    });
    if front.unfinished() > 0 {
        ctx.note(
            "finishing the changes that have begun; another interrupt may leave a guest half made",
        );
        tokio::select! {
            () = front.wind_down() => {}
            _ = signals.next() => {}
        }
    }
    report(front.finish().await, code != 0, ctx);
    // Only Windows has larger ones, and none of those must turn into 0.
    Ok(Exit::Command(code.try_into().unwrap_or(u8::MAX)))
}

fn report(summary: Summary, has_failed: bool, ctx: &Context) {
    summary
        .warnings
        .iter()
        .for_each(|warning| ctx.warn(warning));
    for host in summary.passed_by.iter().filter(|_| has_failed) {
        ctx.note(format!("{host} is not known as an address of this cluster, so its calls were passed by\n  if it is one, use: pvehatch run --endpoint {host}"));
    }
    // A command that succeeded has got over these, by a retry or by doing without.
    let errors = summary.errors.iter().filter(|_| has_failed);
    errors
        .chain(&summary.refusal)
        .for_each(|error| ctx.error(error.message(), error));
}
