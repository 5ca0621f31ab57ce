//! `pvehatch watch`.

use std::collections::BTreeSet;

use anyhow::Result;
use pvehatch_client::WatchUpdate;
use pvehatch_client::render::one_line;
use pvehatch_proto::v1::Event;
use pvehatch_proto::{ShortName, WarningCode};

use crate::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Print the alerts that are open, and exit
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let client = ctx.client()?;
    let mut updates = client.watch().await?;
    let mut awaited: BTreeSet<String> = client
        .identity()
        .nodes()
        .iter()
        .map(|node| node.name.clone())
        .collect();
    let mut exit = Exit::Success;
    while let Some(update) = updates.recv().await {
        ctx.flush_warnings();
        match update {
            WatchUpdate::Event(event) => ctx.show_line(&event, || text(&event)),
            WatchUpdate::CaughtUp { node } if args.once => drop(awaited.remove(&node)),
            WatchUpdate::CaughtUp { node } => ctx.note(format!("watching {}", one_line(&node))),
            WatchUpdate::Missed { node } => {
                let message = format!(
                    "some events of node {node} were missed; the alerts that are open follow"
                );
                ctx.warn(&WarningCode::EventsMissed.warning(message));
            }
            WatchUpdate::Lost { node, error } if args.once => {
                awaited.remove(&node);
                exit = ctx.failures(&[error]);
            }
            WatchUpdate::Lost { error, .. } => {
                ctx.warn(
                    &WarningCode::NodeUnreachable
                        .warning(error.headline())
                        .hint("the watch resumes when the node is back"),
                );
            }
            WatchUpdate::Refused(error) => return Err(error.into()),
            _ => {}
        }
        if ctx.stdout_is_closed() || (args.once && awaited.is_empty()) {
            break;
        }
    }
    Ok(exit)
}

fn text(event: &Event) -> String {
    let time = event
        .time
        .as_ref()
        .and_then(pvehatch_proto::time::from_wire)
        .unwrap_or_default();
    let mut lines = vec![format!(
        "{} {} {}: {}",
        time.strftime("%FT%TZ"),
        event.node,
        event.kind().short_name(),
        event.summary
    )];
    for guest in &event.guests {
        let name = if guest.name.is_empty() {
            String::new()
        } else {
            format!(" ({})", guest.name)
        };
        let separator = if guest.detail.is_empty() { "" } else { ": " };
        lines.push(format!(
            "  guest {}{name}{separator}{}",
            guest.vmid, guest.detail
        ));
    }
    let parts = [
        ("cause", &event.cause),
        ("consequence", &event.consequence),
        ("remedy", &event.remedy),
    ];
    lines.extend(
        parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(label, text)| format!("  {label}: {text}")),
    );
    lines
        .iter()
        .map(|line| one_line(line))
        .collect::<Vec<_>>()
        .join("\n")
}
