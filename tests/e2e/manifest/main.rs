//! End-to-end tests of the controller on one node: joining, the identity, manifests and output.

mod contexts;
mod growth;
mod identity;
mod join;
mod limits;
mod manifests;
mod output;
mod refusals;
