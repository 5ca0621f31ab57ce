//! What a container's settings need from the node.

mod accounts;
mod root_disk;
mod source;
mod subids;
mod waiting;
