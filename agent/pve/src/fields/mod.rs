//! A manifest's plain fields, for both kinds of guest, in normal form.

mod groups;
mod setting;
pub(crate) mod values;

pub use groups::Group;
pub use setting::{Setting, decode_ssh_keys};
