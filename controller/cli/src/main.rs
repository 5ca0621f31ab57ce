//! `pvehatch`: does on Proxmox VE what no API token may do.

mod change;
mod commands;
mod context;
mod interrupt;
mod output;
mod progress;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use pvehatch_client::Error;

use crate::change::ChangeArgs;
use crate::commands::Command;
use crate::context::Context;

const AFTER_HELP: &str = "\
Environment:
  PVEHATCH_IDENTITY  The content of an identity file, or what `identity issue` printed
  PVEHATCH_OIDC      What `pvehatchd client trust` printed, for a CI job with an OIDC token
  PVEHATCH_CONTEXT   The context
  PVEHATCH_CONFIG    The identity file
  The first that is set counts. Without any, the current context does, which at first
  is ~/.config/pvehatch/identity.json

Exit status:
  0 success, 1 error, 2 found something (drift, churn or a problem)";

/// Does on Proxmox VE what no API token may do, without root on the node
#[derive(Parser)]
#[command(name = "pvehatch", version, after_help = AFTER_HELP)]
struct Cli {
    /// Print the result, or the error, as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    /// The identity file, instead of what the environment names
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,

    /// The context, instead of the current one or what the environment names
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        conflicts_with = "config",
        help_heading = "Global options"
    )]
    context: Option<String>,

    #[command(subcommand)]
    command: Command,
}

/// How a command ended. Of two endings, the greater one counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub enum Exit {
    Success,
    /// It worked, and found drift, churn or a problem.
    Found,
    /// It failed, in whole or in part, and has said why.
    Failure,
    /// The command under `run` or `exec` ended so, or Ctrl-C was pressed.
    Command(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Success => Self::SUCCESS,
            Exit::Failure => Self::from(1),
            Exit::Found => Self::from(2),
            Exit::Command(code) => Self::from(code),
        }
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage(&error).into(),
    };
    let context = Context::new(cli.json, cli.config, cli.context);
    // One thread starts soonest, and the commands hand what blocks to threads of their own.
    let result = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli.command, &context));
            // A name lookup for a node that was not needed after all may still be waiting.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(error.into()),
    };
    context.finish(result).into()
}

/// clap would exit with 2, which here means that something was found.
fn usage(error: &clap::Error) -> Exit {
    if !error.use_stderr() {
        let _ = error.print();
        return Exit::Success;
    }
    let text = commands::mask_invites(&error.render().to_string());
    let mut options = std::env::args_os().take_while(|argument| argument != "--");
    let context = Context::new(options.any(|argument| argument == "--json"), None, None);
    context.note(&text);
    let summary: Vec<_> = text
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect();
    context.json_error(&Error::invalid(
        summary.join(" ").trim_start_matches("error: "),
    ));
    Exit::Failure
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_of_a_command_collide() {
        super::Cli::command().debug_assert();
    }
}
