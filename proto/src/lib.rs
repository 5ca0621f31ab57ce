//! The `pvehatch.v1` gRPC API, and the few conventions that both of its ends share.
//!
//! Every message implements `serde::Serialize`: keys are the field names, enums are their
//! [short names](ShortName), times are RFC 3339 and bytes are base64.

mod codec;
mod diagnosis;
mod error;
mod invite;
mod json;
mod refusal;
mod releases;
mod report;
pub mod text;
pub mod time;
mod warning;

pub use invite::InvalidInvite;
pub use refusal::{edit_command, quoted};
pub use releases::newer_fields;
pub use warning::WarningCode;

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant, clippy::doc_lazy_continuation)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/pvehatch.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/enums.rs"));
}

/// The API as an encoded `FileDescriptorSet`, with its comments.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/full.bin"));

/// Only `manifest.proto` and its imports, without comments: several times quicker to load.
pub const MANIFEST_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/manifest.bin"));

/// The port that an agent listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 8016;

/// The TLS name that every node's certificate is valid for, and no client's.
pub const NODE_TLS_NAME: &str = "node.pvehatch.internal";

/// The response header with which a node asks its caller to renew its certificate.
pub const RENEW_HEADER: &str = "pvehatch-renew";

/// The largest message that an agent accepts.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The largest message that a client should accept.
pub const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// An enum value's name in manifests and JSON: `OUTCOME_PENDING_RESTART` is `pending_restart`.
pub trait ShortName: Copy {
    fn short_name(self) -> &'static str;
}

impl v1::ImageContent {
    /// As in a volume id and in storage.cfg.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Unspecified | Self::Import => "import",
            Self::Iso => "iso",
            Self::Vztmpl => "vztmpl",
        }
    }

    /// The reverse of [`folder`](Self::folder).
    pub fn from_folder(folder: &str) -> Option<Self> {
        [Self::Import, Self::Iso, Self::Vztmpl]
            .into_iter()
            .find(|it| it.folder() == folder)
    }
}
