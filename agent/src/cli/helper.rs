//! `pvehatchd helper`: the writes that the daemon's sandbox does not allow. The daemon runs them
//! as transient units, once it has checked the caller's grant.

use pvehatch_model::Step;
use pvehatch_model::container::{Delegation, HelperJob, NewFolder};
use pvehatch_model::error::Result;
use pvehatch_pve::HostPath;

use super::Context;
use super::context::owners_call;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a bind source, following no link
    CreateFolder {
        #[arg(long)]
        path: HostPath,
        #[arg(long)]
        uid: u32,
        #[arg(long)]
        gid: u32,
    },
    /// Add to /etc/subuid and /etc/subgid what root lacks to map these ids
    DelegateIds {
        #[arg(long = "uid")]
        uids: Vec<u32>,
        #[arg(long = "gid")]
        gids: Vec<u32>,
    },
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    let job = match command {
        Command::CreateFolder { path, uid, gid } => {
            HelperJob::CreateFolder(NewFolder { path, uid, gid })
        }
        Command::DelegateIds { uids, gids } => HelperJob::DelegateIds(Delegation { uids, gids }),
    };
    owners_call(&context.agent()?, "helper")
        .for_changing()?
        .perform(Step::HelperJob(job))
}
