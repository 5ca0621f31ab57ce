//! Zip archives. Only the directory at the end says which files one has.

use std::cell::Cell;
use std::io::{BufRead, Read, Seek};

use flate2::bufread::DeflateDecoder;
use zip::ZipArchive;

use super::{Choice, Rank, Rationed};
use crate::{Error, Packing};

/// The directory is read into memory whole, so it must lie within this of the file's end.
const DIRECTORY: u64 = 1 << 20;

/// Calls `read` with the image.
pub(crate) fn with_image(
    file: impl Read + Seek,
    max_size: u64,
    read: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = &Cell::new(2 * DIRECTORY);
    let mut archive = ZipArchive::new(Rationed { file, allowance }).map_err(|_| {
        Error::Truncated(
            "the directory at the end of the zip is missing, unreadable or larger than 1 MiB"
                .into(),
        )
    })?;
    allowance.set(u64::MAX);
    let (mut choice, mut chosen) = (Choice::default(), 0);
    for (index, name) in archive.file_names_raw().enumerate() {
        if choice.offer(&String::from_utf8_lossy(name)) {
            chosen = index;
        }
    }
    choice.require_one(Packing::Zip)?;
    let image = archive.by_index(chosen);
    let mut image = image.map_err(|error| Error::Unpack(Packing::Zip, error.to_string()))?;
    if image.size() > max_size {
        return Err(Error::TooLarge(max_size));
    }
    read(&mut image)
}

/// The first file of a stream, if its name says that it is the disk.
///
/// The zip crate's stream reader would read on to the end of that file when dropped.
pub(crate) fn first_disk<'a>(mut zip: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    let mut header = [0; 30];
    zip.read_exact(&mut header).ok()?;
    let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let (is_encrypted, method, name_length) = (field(6) & 1 == 1, field(8), field(26));
    let mut name_and_extra = vec![0; name_length + field(28)];
    zip.read_exact(&mut name_and_extra).ok()?;
    let mut choice = Choice::default();
    choice.offer(&String::from_utf8_lossy(name_and_extra.get(..name_length)?));
    match method {
        _ if is_encrypted || choice.rank != Rank::Disk => None,
        0 => Some(Box::new(zip)),
        8 => Some(Box::new(DeflateDecoder::new(zip))),
        _ => None,
    }
}
