//! Unpacks and vets disk images as they stream in.
//!
//! Every byte is untrusted. Nothing here starts a process or opens a path, so an image's own
//! references to other files are only ever read as text. The crate is portable, because the
//! controller uses it too, to tell a local file's format before sending it.

mod archive;
mod checksum;
mod checksum_file;
mod error;
mod form;
mod format;
mod ova;
mod preview;
mod receive;
mod sparse;
mod spool;
#[cfg(test)]
mod tests;
mod unpack;
mod vet;

pub use checksum::{Algorithm, Checksum, ChecksumError, Digests, Hasher};
pub use error::Error;
pub use form::Form;
pub use format::{
    Format, Packing, base_name, is_named_like_a_disk, is_named_like_an_iso, stem, without_packing,
};
pub use ova::vet_ova;
pub use preview::{Preview, preview_file, preview_stream};
pub use receive::{Limits, Unpacked, require_tar, unpack};
pub use sparse::Piece;
pub use spool::Spool;
pub use vet::{Vetted, vet};
