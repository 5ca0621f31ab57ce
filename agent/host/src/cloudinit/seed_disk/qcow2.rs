//! Reads the plain qcow2 files that Proxmox makes for seeds, without `qemu-img` and its locks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MAGIC: &[u8] = b"QFI\xfb";
const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1;
/// The one incompatible feature that leaves the data as it is: refcounts that are out of date.
const DIRTY: u64 = 1;
const EXTENDED_L2: u64 = 1 << 4;

pub(super) struct Qcow2 {
    cluster_bits: u32,
    /// 8, or 16 with a bitmap of 32 subclusters.
    entry_bytes: u64,
    l1_offset: u64,
    l1_entries: u64,
}

fn unsupported(what: &str) -> io::Error {
    io::Error::other(format!("it is a qcow2 image {what}"))
}

fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    let field = bytes.iter().skip(at).take(length);
    field.fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn entry(file: &File, at: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, at)?;
    Ok(u64::from_be_bytes(bytes))
}

impl Qcow2 {
    /// None if the file is no qcow2 image.
    pub fn detect(file: &File) -> io::Result<Option<Self>> {
        let mut header = [0; 80];
        let length = file.read_at(&mut header, 0)?;
        if length < header.len() || !header.starts_with(MAGIC) {
            return Ok(None);
        }
        let field = |at, length| number(&header, at, length);
        let features = if field(4, 4) >= 3 { field(72, 8) } else { 0 };
        if field(8, 8) != 0 {
            return Err(unsupported("with a backing file"));
        }
        if field(32, 4) != 0 || features & !(DIRTY | EXTENDED_L2) != 0 {
            return Err(unsupported(
                "with features that Proxmox does not use for seeds",
            ));
        }
        let cluster_bits = u32::try_from(field(20, 4))
            .ok()
            .filter(|bits| (9..=21).contains(bits));
        Ok(Some(Self {
            cluster_bits: cluster_bits.ok_or_else(|| unsupported("with a damaged header"))?,
            entry_bytes: if features & EXTENDED_L2 == 0 { 8 } else { 16 },
            l1_offset: field(40, 8) & OFFSET_MASK,
            l1_entries: field(36, 4),
        }))
    }

    /// Where the guest's byte at `position` lies in the file (None: it is zero), and how many
    /// bytes from there on lie alike.
    pub fn locate(&self, file: &File, position: u64) -> io::Result<(Option<u64>, u64)> {
        let cluster_bytes = 1_u64 << self.cluster_bits;
        let (cluster, within) = (position >> self.cluster_bits, position % cluster_bytes);
        let unit = if self.entry_bytes == 16 {
            cluster_bytes / 32
        } else {
            cluster_bytes
        };
        let run = unit - within % unit;
        let per_table = cluster_bytes / self.entry_bytes;
        if cluster / per_table >= self.l1_entries {
            return Ok((None, run));
        }
        let table = entry(file, self.l1_offset + cluster / per_table * 8)? & OFFSET_MASK;
        if table == 0 {
            return Ok((None, run));
        }
        let at = table + cluster % per_table * self.entry_bytes;
        let mapping = entry(file, at)?;
        if mapping & COMPRESSED != 0 {
            return Err(unsupported("with compressed data"));
        }
        let allocated = match self.entry_bytes {
            16 => entry(file, at + 8)? >> (within / unit) & 1 == 1,
            _ => mapping & READS_AS_ZERO == 0,
        };
        let start = mapping & OFFSET_MASK;
        Ok(((allocated && start != 0).then_some(start + within), run))
    }
}
