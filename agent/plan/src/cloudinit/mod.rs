//! Cloud-init: what the next start does to a VM's instance id, why, and how to keep the id.

mod assess;
mod baseline;
mod causes;
mod diff;
mod facts;
mod findings;
mod foresee;
mod holds;
mod mask;
mod pin;
#[cfg(test)]
mod tests;

pub use assess::{Assessment, assess};
pub use causes::Cause;
pub use facts::{CloudInitVm, Snippets, StartingNode};
pub use findings::{shared_id, uncopied_hold, unshared_snippet};
pub use foresee::foresee;
pub use holds::{HoldState, LocalCopy, upkeep};
pub use pin::{Pin, WantedDns, pin, release, terraform_dns};
