//! Checks that an image is whole and refers to no other file, before any tool opens it.
//!
//! qemu-img runs as root and follows such references, so it cannot be asked.

mod qcow2;
mod raw;
#[cfg(test)]
mod tests;
mod vhd;
mod vmdk;

use std::io::{Read, Seek, SeekFrom};

use crate::format::{HEAD, ISO_HEAD, is_iso};
use crate::{Error, Format};

/// No table that QEMU would open is larger.
const MAX_TABLE: u64 = 32 << 20;

/// An image that is safe to hand to qemu-img as `format`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Vetted {
    pub format: Format,
    /// The size of the disk that a guest sees. A fixed VHD's footer is no part of it.
    pub virtual_size: u64,
    /// A raw disk whose partitions end after the file does: where they end.
    ///
    /// It may be truncated, but some vendors leave off the empty end on purpose.
    pub partitions_overrun_to: Option<u64>,
    /// It is a raw file with the file system of a CD or a DVD.
    pub is_iso: bool,
    /// It is a raw disk with a partition table. An ISO image that has one can boot as a disk too.
    pub has_partitions: bool,
}

/// Tells the format by content, and checks the headers and the tables of allocated blocks.
pub fn vet(mut file: impl Read + Seek) -> Result<Vetted, Error> {
    let length = file.seek(SeekFrom::End(0))?;
    let mut image = Image {
        file: &mut file,
        length,
        format: Format::Raw,
        tables_read: 0,
    };
    image.format = Format::detect(&image.read(0, length.min(HEAD), "start")?.0)?;
    let (mut partitions_end, mut has_iso_start) = (None, false);
    let virtual_size = match image.format {
        Format::Qcow2 => qcow2::vet(&mut image)?,
        Format::Vmdk => vmdk::vet(&mut image)?,
        Format::Vhd => vhd::vet_dynamic(&mut image)?,
        Format::Vhdx => vhd::vet_vhdx(&mut image)?,
        Format::Raw => {
            let size = vhd::size_without_footer(&mut image)?;
            partitions_end = raw::partitions_end(&mut image)?;
            has_iso_start = is_iso(&image.read(0, length.min(ISO_HEAD), "start")?.0);
            size
        }
    };
    if virtual_size == 0 {
        return Err(Error::NotAnImage("its disk has a size of zero"));
    }
    Ok(Vetted {
        format: image.format,
        virtual_size,
        partitions_overrun_to: partitions_end.filter(|end| *end > virtual_size),
        is_iso: has_iso_start,
        has_partitions: partitions_end.is_some(),
    })
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// A file whose every offset is checked against its length.
struct Image<'a> {
    file: &'a mut dyn Source,
    length: u64,
    format: Format,
    tables_read: u64,
}

impl Image<'_> {
    fn damaged(&self, cause: &'static str) -> Error {
        Error::Damaged(self.format, cause)
    }

    /// Checks that `what`, of `size` bytes at `offset`, lies within the file.
    fn holds(&self, offset: u64, size: u64, what: &str) -> Result<(), Error> {
        let (format, length) = (self.format, self.length);
        match offset.saturating_add(size) {
            end if end <= length => Ok(()),
            end => Err(Error::Truncated(format!(
                "its {format} {what} ends at byte {end}, but the file has only {length}"
            ))),
        }
    }

    fn read(&mut self, offset: u64, size: u64, what: &str) -> Result<Fields, Error> {
        if size > MAX_TABLE {
            return Err(self.damaged("one of its tables is larger than 32 MiB"));
        }
        self.holds(offset, size, what)?;
        let mut bytes = vec![0; size as usize];
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(&mut bytes)?;
        Ok(Fields(bytes))
    }

    /// Reads a second-level table. Naming one table many times must not buy unbounded work.
    fn read_table(&mut self, offset: u64, size: u64) -> Result<Fields, Error> {
        let table = self.read(offset, size, "block table")?;
        self.tables_read += size;
        if self.tables_read > self.length {
            return Err(self.damaged("its tables overlap"));
        }
        Ok(table)
    }
}

/// Bytes whose numbers read as zero beyond the end, so that no offset can cause a panic.
struct Fields(Vec<u8>);

impl Fields {
    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        let field = self.0.get(at..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    fn be32(&self, at: usize) -> u64 {
        u32::from_be_bytes(self.bytes(at)).into()
    }

    fn be64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.bytes(at))
    }

    fn le32(&self, at: usize) -> u64 {
        u32::from_le_bytes(self.bytes(at)).into()
    }

    fn le64(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.bytes(at))
    }

    /// The offset of each entry of `size` bytes.
    fn entries(&self, size: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.0.len()).step_by(size)
    }
}
