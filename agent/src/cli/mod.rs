//! The command line of `pvehatchd`.

mod api_token;
mod ca;
mod client;
mod cloudinit;
mod context;
mod helper;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use pvehatch_model::error::{Error, Result};

use self::context::Context;

/// The pvehatch agent: does for enrolled clients what no Proxmox API token may do
#[derive(Parser)]
#[command(name = "pvehatchd", version)]
struct Cli {
    #[command(flatten)]
    context: Context,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve {
        /// Listen here, and not on port 8016 of every address
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<SocketAddr>,
    },

    /// Enrol clients, and say what each may do
    #[command(subcommand)]
    Client(client::Command),

    /// Show or rotate the cluster's certificate authority
    #[command(subcommand)]
    Ca(ca::Command),

    /// Set up a scoped Proxmox API token for Terraform
    #[command(subcommand)]
    ApiToken(api_token::Command),

    /// Compute what cloud-init gives a VM
    #[command(subcommand)]
    Cloudinit(cloudinit::Command),

    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },

    /// Write the manual pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },

    /// Make a change that the daemon's sandbox does not let it make itself
    #[command(subcommand, hide = true)]
    Helper(helper::Command),

    /// Parse untrusted bytes for the daemon, whose socket is standard input
    #[command(hide = true)]
    Worker {
        /// Be the worker, and not its supervisor
        #[arg(long)]
        confined: bool,
    },
}

pub fn main() -> ExitCode {
    let Cli { context, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap would exit with 2, which means "found something" here.
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    let Err(error) = run(command, &context) else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(std::io::stderr(), "error: {error}");
    let _ = context.print(&serde_json::json!({ "error": error.wire() }), "");
    ExitCode::FAILURE
}

fn run(command: Command, context: &Context) -> Result<()> {
    // A worker must have no descriptor but those that it is given.
    if !matches!(command, Command::Worker { .. }) {
        crate::logging::start(&context.root, matches!(command, Command::Serve { .. }));
    }
    match command {
        Command::Serve { listen } => crate::daemon::run(context.agent()?, listen),
        Command::Client(command) => client::run(command, context),
        Command::Ca(command) => ca::run(command, context),
        Command::ApiToken(command) => api_token::run(command, context),
        Command::Cloudinit(command) => cloudinit::run(command, context),
        Command::Helper(command) => helper::run(command, context),
        Command::Worker { confined: true } => pvehatch_worker::run(),
        Command::Worker { confined: false } => {
            std::process::exit(pvehatch_host::worker::supervise()?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pvehatchd", &mut script);
            let script = String::from_utf8_lossy(&script);
            context.print(&script, &script)
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map_err(|error| Error::io(format_args!("write to {}", folder.display()), error)),
    }
}
