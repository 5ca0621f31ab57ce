//! Who is who: the cluster's CA, its clients with their identities, and this node's TLS identity.
//!
//! A certificate says only who is calling. What the caller may do is its grant, which `policy` reads.

mod authority;
mod certificate;
mod clients;
pub mod copies;
mod enrolment;
mod identities;
mod issue;
pub mod nodes;
pub mod oidc;
mod renewal;
mod tls;

pub use self::authority::{Authority, Generation};
pub use self::certificate::{Presented, Validity};
pub use self::clients::{ClientName, Clients, Standing, check_name};
pub use self::enrolment::{Issued, enrol, invite};
pub use self::identities::{ClientRecord, DEFAULT_IDENTITY, Enrolment, Identity, Terms};
pub use self::issue::issue_identity;
pub use self::renewal::{NOTING_TIME, note_presented, renew};
pub use self::tls::Tls;
