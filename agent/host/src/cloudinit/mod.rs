//! The node's side of cloud-init: seed disks, snippets, boot records and watches.

mod export;
mod hold;
mod probe;
mod reader;
mod record;
mod seed_disk;
mod tasks;
mod watch;

pub(crate) use export::ExportedSeeds;
pub use export::SeedEpoch;
pub use reader::{RESOLV_CONF, Reader, Stamp};
pub use watch::{RawEvent, Touch, Watcher};
