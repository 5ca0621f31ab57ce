//! Finds the one image among an archive's files.

mod holes;
pub(crate) mod seven_zip;
pub(crate) mod tar;
pub(crate) mod zip;

use std::cell::Cell;
use std::io::{self, Read, Seek};

use crate::format::{is_named_like_a_disk, is_named_like_an_iso};
use crate::{Error, Packing, base_name};

/// An archive of more holds a file system's tree, and not its image.
pub(crate) const MOST_FILES: usize = 10_000;
const MOST_NAMES_SHOWN: usize = 5;
const AS_TEMPLATE: &str =
    "a container's template is stored with --content vztmpl (`content: vztmpl`)";

pub(crate) fn too_many_files() -> Error {
    Error::unsupported("an archive of more than 10,000 files", AS_TEMPLATE)
}

/// How likely a file is the image, by its name. An appliance may have an ISO beside its disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    #[default]
    Other,
    Iso,
    Disk,
}

/// The files of the highest rank so far. The image is the only one of them.
#[derive(Default)]
struct Choice {
    rank: Rank,
    count: usize,
    names: Vec<String>,
}

impl Choice {
    /// Whether this file is the image, unless a later one takes its place.
    fn offer(&mut self, path: &str) -> bool {
        let name = base_name(path);
        let rank = match name {
            // macOS adds a `._NAME` for every file.
            _ if name.is_empty() || name.starts_with("._") => return false,
            _ if is_named_like_a_disk(name) => Rank::Disk,
            _ if is_named_like_an_iso(name) => Rank::Iso,
            _ => Rank::Other,
        };
        if rank < self.rank {
            return false;
        }
        if rank > self.rank {
            *self = Self {
                rank,
                ..Self::default()
            };
        }
        self.count += 1;
        if self.count <= MOST_NAMES_SHOWN {
            self.names.push(format!(
                "\"{}\"",
                String::from_iter(name.escape_debug().take(100))
            ));
        }
        self.count == 1
    }

    fn require_one(&self, packing: Packing) -> Result<(), Error> {
        let (count, names) = (self.count, self.names.join(", "));
        let kind = match self.rank {
            _ if count == 1 => return Ok(()),
            Rank::Other => {
                return Err(Error::unsupported(
                    format!("a {packing} archive in which no file is named like a disk image"),
                    AS_TEMPLATE,
                ));
            }
            Rank::Iso => "ISO",
            Rank::Disk => "disk",
        };
        let what = format!("a {packing} archive of {count} {kind} images ({names})");
        Err(Error::unsupported(what, "extract the one that you want"))
    }
}

/// Fails once it has given `allowance` bytes, which bounds what a crate can hold of them.
struct Rationed<'a, R> {
    file: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        let too_much = || io::Error::other("the headers of one of its files take more than 2 MiB");
        self.allowance.set(left.ok_or_else(too_much)?);
        Ok(read)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
