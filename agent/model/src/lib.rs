//! What the agent's layers hand each other: facts about the node, steps and errors, as plain data.

pub mod access;
pub mod client_user;
pub mod cloudinit;
pub mod container;
pub mod device;
pub mod error;
pub mod exec;
mod facts;
mod given;
mod guest;
pub mod image;
mod references;
pub mod snippet;
mod step;
pub mod toml_file;

pub use facts::{Approvals, Facts, Question, Unanswered};
pub use guest::{Guest, Placement, Task, Unfinished, require_quorum};
pub use references::References;
pub use step::{Changes, CloneOptions, PowerAction, Step};

/// The agent's optional settings, which errors about a limit point to.
pub const SETTINGS_PATH: &str = "/etc/pvehatch/agent.toml";
