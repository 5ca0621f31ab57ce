//! Sends log and audit records to the journal, or to stderr where there is none.

use std::path::Path;
use std::time::Duration;

use pvehatch_host::Host;

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Without a journal only the daemon logs: for a command, stderr belongs to the person who ran it.
pub fn start(root: &Path, is_daemon: bool) {
    crate::audit::keep_history(Host::open(root, 1, Duration::ZERO).history());
    let has_journal = root.join("run/systemd/journal/socket").exists();
    let journal = has_journal
        .then(tracing_journald::layer)
        .and_then(Result::ok)
        .map(|layer| {
            let priorities = PriorityMappings {
                info: Priority::Informational,
                ..PriorityMappings::new()
            };
            layer
                .with_field_prefix(None)
                .with_syslog_identifier("pvehatchd".to_owned())
                .with_priority_mappings(priorities)
        });
    let stderr = (journal.is_none() && is_daemon).then(|| {
        tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
    });
    // Libraries stay quiet, because their records can quote headers and URLs.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    tracing_subscriber::registry()
        .with(journal)
        .with(stderr)
        .with(own)
        .init();
}
