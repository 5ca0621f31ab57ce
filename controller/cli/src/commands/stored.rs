//! What `pvehatch image` and `pvehatch snippet` share: both keep files on a storage.

use anyhow::Result;
use pvehatch_client::{Error, Nodes, render};
use pvehatch_proto::v1::{Manifest, Report};

use crate::{ChangeArgs, Context, Exit};

#[derive(clap::Args)]
pub(super) struct Destination {
    /// The storage to keep it on
    #[arg(long)]
    pub storage: String,

    /// The name to store it under [default: taken from the file's]
    #[arg(long)]
    pub name: Option<String>,

    /// The node to store it on [default: the one that this client joined]
    #[arg(long)]
    pub node: Option<String>,

    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct List {
    /// Only those on this storage
    #[arg(long)]
    pub storage: Option<String>,

    /// Only those on this node
    #[arg(long)]
    node: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Remove {
    /// Its volume id, or with --storage its file name
    volume: String,

    /// The storage, if only the file name is given
    #[arg(long)]
    storage: Option<String>,

    /// The node to delete it on [default: the one that this client joined]
    #[arg(long)]
    pub node: Option<String>,

    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// Applies a manifest of one file. Stdout gets only the volume id, for a script to capture.
pub(super) async fn store(manifest: Manifest, dry_run: bool, ctx: &Context) -> Result<Exit> {
    let change = ChangeArgs {
        dry_run,
        restart: false,
    };
    let reports = ctx.run_manifest(manifest, &change).await?;
    if ctx.json || dry_run {
        return Ok(ctx.reports(&reports, dry_run));
    }
    let mut volume = None;
    for report in reports {
        if let Some(error) = report.error {
            return Err(error.into());
        }
        if report.has_changes() {
            ctx.note(render::report(&report));
        } else {
            ctx.note(format!("{}: unchanged", render::heading(&report)));
        }
        report.warnings.iter().for_each(|warning| ctx.warn(warning));
        volume = report.volume;
    }
    ctx.out(volume.unwrap_or_default());
    Ok(Exit::Success)
}

pub(super) fn holder(node: &str, is_shared: bool) -> String {
    if is_shared { "(shared)" } else { node }.to_owned()
}

impl List {
    /// The node that was named, or else every node.
    pub fn nodes(&self) -> Nodes<'_> {
        match self.node.as_deref() {
            None => Nodes::Every,
            named => Nodes::One(named),
        }
    }
}

impl Remove {
    /// `content` is the storage's folder.
    pub fn volume_id(&self, content: &str) -> Result<String> {
        let volume = &self.volume;
        match &self.storage {
            _ if volume.contains(':') => Ok(volume.clone()),
            Some(storage) => Ok(format!("{storage}:{content}/{volume}")),
            None => Err(Error::invalid(format!("{volume:?} names no storage"))
                .hint(format!(
                    "add --storage, or give the volume id, such as local:{content}/{volume}"
                ))
                .into()),
        }
    }

    pub fn show(&self, report: Option<Report>, ctx: &Context) -> Exit {
        if let Some(absent) = report.iter().find(|report| report.changes.is_empty()) {
            ctx.note(format!(
                "there is no {} on node {}",
                absent.volume(),
                absent.node
            ));
            let is_cluster = ctx.client().is_ok_and(|it| it.identity().nodes().len() > 1);
            if is_cluster && self.node.is_none() {
                ctx.note("`list` shows which nodes have it; name one with --node");
            }
        }
        ctx.reports(report.as_slice(), self.dry_run)
    }
}
