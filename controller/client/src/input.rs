//! Reads the files that users name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use pvehatch_proto::v1::ErrorReason;

use crate::{Error, Result};

/// Reads a file of at most `limit` bytes, or standard input if the path is `-`.
pub fn read_input(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let is_too_large = |file: std::fs::Metadata| file.is_file() && file.len() > limit as u64;
    if !is_stdin(path) && path.metadata().is_ok_and(is_too_large) {
        return Err(too_large(&input_name(path), limit));
    }
    let source: io::Result<Box<dyn Read>> = if is_stdin(path) {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let failed = |error| Error::io(format_args!("read {}", input_name(path)), &error);
    let (mut source, mut bytes) = (source.map_err(failed)?, Vec::new());
    loop {
        // By itself, a vector would double to twice the limit.
        let step = (bytes.len() / 2)
            .max(8 << 10)
            .min((limit - bytes.len()).saturating_add(1));
        bytes.reserve_exact(step + 1);
        let read = source.by_ref().take(step as u64).read_to_end(&mut bytes);
        if bytes.len() > limit {
            return Err(too_large(&input_name(path), limit));
        }
        if read.map_err(failed)? < step {
            break;
        }
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// A file that a manifest takes a value from, and that has a limit of its own.
#[derive(Debug, Clone, Copy)]
pub struct Content {
    name: &'static str,
    limit: usize,
    /// More for text, which shrinks as it is decoded. The node then judges what is left.
    most_read: usize,
}

impl Content {
    pub const SNIPPET: Self = Self::new("a snippet", 1 << 20, 1 << 20);
    pub const IGNITION: Self = Self::new("an Ignition config", 1 << 20, 4 << 20);
    pub(crate) const SSH_KEYS: Self = Self::new("a VM's SSH keys", 64 << 10, 4 << 20);

    const fn new(name: &'static str, limit: usize, most_read: usize) -> Self {
        Self {
            name,
            limit,
            most_read,
        }
    }

    /// As [`read_input`].
    pub fn read(self, path: &Path) -> Result<Vec<u8>> {
        read_input(path, self.most_read).map_err(|error| match error.reason() {
            ErrorReason::LimitExceeded => {
                let refusal = too_large(&input_name(path), self.limit);
                let message = format!("{} for {}", refusal.message(), self.name);
                Error::new(refusal.reason(), message)
            }
            _ => error,
        })
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn input_name(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

pub(crate) fn too_large(name: &str, limit: usize) -> Error {
    let limit = match limit {
        _ if limit.is_multiple_of(1 << 20) => format!("{} MiB", limit >> 20),
        _ if limit.is_multiple_of(1 << 10) => format!("{} KiB", limit >> 10),
        _ => format!("{limit} bytes"),
    };
    Error::new(
        ErrorReason::LimitExceeded,
        format!("{name} is larger than the limit of {limit}"),
    )
}
