//! Seeds, boot records and holds.

mod hold;
mod record;
mod summary;

pub use hold::{Hold, HoldRecord, HoldUpkeep};
pub use record::{Basis, BootRecord, Inputs, Machine};
pub use summary::{SeedDisk, Summary, Unrenderable};
