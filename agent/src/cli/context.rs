//! What every command is given: the node, and the way to print its result.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::Caller;
use pvehatch_proto::v1::Warning;
use serde::Serialize;

use crate::engine::{Agent, Call};

#[derive(clap::Args)]
pub struct Context {
    /// Treat this folder as the node's /
    #[arg(
        long,
        global = true,
        env = "PVEHATCH_ROOT",
        default_value = "/",
        value_name = "FOLDER"
    )]
    pub root: PathBuf,

    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// Reads a file that the owner has named.
pub fn read_small(path: &Path, most_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::io(format_args!("read {}", path.display()), error))?;
    if bytes.len() > most_bytes {
        let message = format!(
            "{} is larger than the limit of {} KiB",
            path.display(),
            most_bytes >> 10
        );
        return Err(Error::new(Reason::LimitExceeded, message));
    }
    Ok(bytes)
}

impl Context {
    pub fn agent(&self) -> Result<Arc<Agent>> {
        let root = std::path::absolute(&self.root)
            .map_err(|error| Error::io("find the root folder", error))?;
        Agent::open(&root)
    }

    /// Prints `value` with `--json`, and otherwise `text`, unless that is empty.
    pub fn print(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string_pretty(value)
                .map_err(|error| Error::io("write JSON", error))?,
            false => text.to_string(),
        };
        if text.is_empty() {
            return Ok(());
        }
        match writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::io("print the result", error))
            }
            _ => Ok(()),
        }
    }

    pub fn note_dry_run(&self, dry_run: bool) {
        if dry_run {
            self.note("dry run: nothing was changed; this is how it would be");
        }
    }

    pub fn warn(&self, warnings: &[Warning]) {
        for warning in warnings {
            self.note(format_args!("warning: {}", warning.message));
            warning
                .hints
                .iter()
                .for_each(|hint| self.note(format_args!("  {hint}")));
        }
    }

    /// Tells a person something on stderr, so that stdout holds only the result.
    pub fn note(&self, text: impl Display) {
        if !self.json {
            let _ = writeln!(std::io::stderr(), "{text}");
        }
    }
}

/// A call with the rights of the node's owner.
#[expect(
    clippy::disallowed_methods,
    reason = "only root can run these commands"
)]
pub fn owners_call(agent: &Arc<Agent>, name: &str) -> Call {
    Call::by_owner(agent, Caller::owner(), name)
}
