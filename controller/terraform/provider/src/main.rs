//! The pvehatch provider for Terraform and OpenTofu.

mod data;
mod derive;
mod diagnostics;
mod install;
mod protocol;
mod provider;
mod reference;
mod resources;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use protocol::Provider;
use provider::Pvehatch;

/// The pvehatch provider for Terraform and OpenTofu, which start it themselves.
#[derive(Parser)]
#[command(name = "terraform-provider-pvehatch", version)]
enum Command {
    /// Copy this program into the local plugin mirror, where `init` finds it
    Install {
        /// The mirror [default: ~/.terraform.d/plugins, which both tools read]
        #[arg(long, value_name = "DIR")]
        mirror: Option<PathBuf>,
    },
    /// Print the reference of all resources and data sources, as Markdown
    Reference,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { dir: PathBuf },
    /// Write the pages that a registry shows into a folder
    #[command(hide = true)]
    Docs { dir: PathBuf },
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    if protocol::is_launched_by_terraform() {
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(protocol::serve(Pvehatch::new()?));
        // An interrupted upload may still be reading its file.
        runtime.shutdown_background();
        return result;
    }
    let output = match Command::parse() {
        Command::Install { mirror } => install::install(mirror)?.into_bytes(),
        Command::Reference => reference::markdown(Pvehatch::new()?.schemas())?.into_bytes(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Command::command(),
                install::PROGRAM,
                &mut script,
            );
            script
        }
        Command::Docs { dir } => return reference::write_pages(Pvehatch::new()?.schemas(), &dir),
        Command::Man { dir } => {
            std::fs::create_dir_all(&dir)?;
            return Ok(clap_mangen::generate_to(Command::command(), dir)?);
        }
    };
    Ok(std::io::stdout().write_all(&output)?)
}
