//! An OVA file that is stored whole.

use std::io::{Read, Seek, SeekFrom};

use tar::{Archive, EntryType};

use crate::archive::MOST_FILES;
use crate::{Error, Format, vet};

/// Vets each disk that Proxmox could extract.
///
/// Only plain files are taken, as the OVF standard has it. An extended header could give tar
/// another name or size for a file than was vetted here.
pub fn vet_ova(mut file: impl Read + Seek) -> Result<(), Error> {
    let damaged = || Error::NotAnArchive("an OVA is a tar archive that is not packed");
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let (mut disks, mut is_described) = (Vec::new(), false);
    for (count, entry) in Archive::new(&mut file)
        .entries_with_seek()?
        .raw(true)
        .enumerate()
    {
        let entry = entry.map_err(|_| damaged())?;
        let header = entry.header();
        // GNU tar reads any other size in another notation than the crate does.
        let is_plain_size = match header.as_old().size {
            [0x80, 0, 0, 0, ..] => true,
            digits => digits.iter().all(|it| b"01234567 \0".contains(it)),
        };
        if count >= MOST_FILES {
            return Err(crate::archive::too_many_files());
        }
        if !is_plain_size {
            return Err(damaged());
        }
        let name = String::from_utf8_lossy(&header.path_bytes()).into_owned();
        if header.entry_type() != EntryType::Regular || name.ends_with('/') {
            return Err(Error::unsupported(
                "an OVA with links, folders or extended headers",
                "pack its files with tar --format=ustar",
            ));
        }
        let (start, size) = (entry.raw_file_position(), entry.size());
        if size > length.saturating_sub(start) {
            return Err(Error::Truncated("it ends within one of its files".into()));
        }
        is_described |= name.ends_with(".ovf");
        disks.extend(Format::of_stored_name(&name).map(|named| (start, size, named)));
    }
    for (start, size, named) in disks {
        file.seek(SeekFrom::Start(start))?;
        if vet(file.by_ref().take(size))?.format != named {
            return Err(Error::NotAnArchive(
                "one of its disks has another format than its name says",
            ));
        }
    }
    match is_described {
        true => Ok(()),
        false => Err(Error::NotAnArchive("it holds no .ovf file")),
    }
}
