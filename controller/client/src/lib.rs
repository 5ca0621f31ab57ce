//! The client of the pvehatch agent: enrolment, manifests, and calls routed through a cluster.
//!
//! ```no_run
//! use pvehatch_client::manifest::Document;
//! use pvehatch_client::{Client, IdentitySource, Options, render};
//!
//! # async fn example() -> pvehatch_client::Result<()> {
//! let client = Client::new(IdentitySource::from_env()?)?;
//! let document = Document::read("site.yaml".as_ref())?;
//! let options = Options { base_dir: document.base_dir.clone(), ..Options::default() };
//! for report in client.plan(&document.manifest, &options).await? {
//!     println!("{}", render::report(&report));
//! }
//! # Ok(())
//! # }
//! ```

mod client;
mod cluster;
mod enrolment;
mod error;
mod exec;
mod identity;
pub mod image;
mod input;
mod job;
pub mod manifest;
mod options;
pub mod render;
mod transport;

pub use client::Client;
pub use cluster::{Answers, Merged, Nodes, WatchUpdate};
pub use enrolment::{IssueOptions, Issued, JoinOptions, join};
pub use error::{Error, Location, Result, root_cause};
pub use identity::{Contexts, Identity, IdentitySource, KnownNode, PemFiles};
pub use input::{Content, read_input};
pub use options::{Observer, Options};
pub use pvehatch_proto as proto;
pub use transport::tls::pinned_tls;
pub use transport::{Channel, Connection};

/// A generated gRPC client on a [`Connection`], set to accept the largest responses.
///
/// `stub!(NodeServiceClient, node).get_status(request)`
#[macro_export]
macro_rules! stub {
    ($($service:ident)::+, $connection:expr) => {
        $($service)::+::new($connection.channel())
            .max_decoding_message_size($crate::proto::MAX_RESPONSE_BYTES)
    };
}
