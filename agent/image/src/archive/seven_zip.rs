//! 7z archives. Like a zip, one lists its files at its end.

use std::io::{self, Read, Seek};

use sevenz_rust2::{Archive, BlockDecoder, Password};

use super::Choice;
use crate::{Error, Packing};

/// For the list of files, whose own dictionary has up to 1 MiB.
const LIST_KIB: usize = 1536;
/// Shared by the decoders that a block chains.
const DECODERS_KIB: usize = 160 << 10;

/// Calls `read` with the image.
pub(crate) fn with_image(
    mut file: impl Read + Seek,
    max_size: u64,
    read: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let password = Password::empty();
    file.rewind()?;
    let archive = Archive::read_with_memory_limit(&mut file, &password, LIST_KIB)
        .map_err(failure("its directory needs more than 1.5 MiB of memory"))?;
    let (mut choice, mut chosen) = (Choice::default(), 0);
    for (index, entry) in archive.files.iter().enumerate() {
        if entry.has_stream && choice.offer(&entry.name) {
            chosen = index;
        }
    }
    choice.require_one(Packing::SevenZip)?;
    let missing = || Error::NotAnImage("it is empty");
    let image = archive.files.get(chosen).ok_or_else(missing)?;
    let index = archive
        .stream_map
        .file_block_index
        .get(chosen)
        .copied()
        .flatten();
    let index = index.ok_or_else(missing)?;
    let block = archive.blocks.get(index).ok_or_else(missing)?;
    if block.get_unpack_size() > max_size {
        return Err(Error::TooLarge(max_size));
    }
    let is_large = |(_, coder): &(usize, &sevenz_rust2::Coder)| {
        use sevenz_rust2::EncoderMethod as Method;
        [Method::ID_LZMA, Method::ID_LZMA2].contains(&coder.encoder_method_id())
    };
    let memory = DECODERS_KIB / block.ordered_coder_iter().filter(is_large).count().max(1);
    let mut result = None;
    BlockDecoder::new_with_memory_limit(1, memory, index, &archive, &password, &mut file)
        .for_each_entries(&mut |entry, content| {
            if std::ptr::eq(entry, image) {
                result = Some(read(content));
            } else {
                // The files of a block are packed as one.
                io::copy(content, &mut io::sink())?;
            }
            Ok(result.is_none())
        })
        .map_err(failure("it needs more than 160 MiB of memory"))?;
    result.ok_or_else(missing)?
}

fn failure(over_limit: &str) -> impl Fn(sevenz_rust2::Error) -> Error {
    move |error| {
        let cause = match error {
            sevenz_rust2::Error::MaxMemLimited { .. } => over_limit.to_owned(),
            other => other.to_string(),
        };
        Error::Unpack(Packing::SevenZip, cause)
    }
}
