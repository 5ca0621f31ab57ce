//! The manual's links lead somewhere, and its first pages work as they are printed.

mod ci;
mod links;
mod pages;
mod reader;

use std::path::{Path, PathBuf};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
