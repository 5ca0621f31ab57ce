//! Reads the ISO 9660 file system on a seed disk.
//!
//! The disk is opened read-only and never locked, so a running VM does not notice.

mod qcow2;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use isomage::TreeNode;
use nix::fcntl::OFlag;
use pvehatch_model::cloudinit::Summary;
use pvehatch_pve::cloudinit::{Format, MAX_SNIPPET_BYTES, Part, Seed, read_instance_id};
use qcow2::Qcow2;

const FIRST_DESCRIPTOR: u64 = 16 * 2048;
/// Proxmox's seed disks have 4 MiB, and some storages round that up.
const MAX_DISK_BYTES: u64 = 8 << 20;
/// A real seed needs about twenty. The limit ends a walk through folders that contain themselves.
const MAX_SEEKS: u32 = 100;

/// The seed in a raw or qcow2 image, in a file or on a block device. None if the image is blank.
pub fn read_seed(path: &Path) -> io::Result<Option<Summary>> {
    // Without O_NONBLOCK, a FIFO in the disk's place would stall the open.
    let file = File::options()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let kind = file.metadata()?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(io::Error::other("it is neither a file nor a block device"));
    }
    read_seed_in(file)
}

pub fn read_seed_in(file: File) -> io::Result<Option<Summary>> {
    let qcow2 = Qcow2::detect(&file)?;
    let mut image = Image {
        file,
        qcow2,
        position: FIRST_DESCRIPTOR,
        seeks: 0,
    };
    let mut descriptor = [0; 64];
    image.read_exact(&mut descriptor)?;
    if descriptor == [0; 64] {
        return Ok(None);
    }
    // The ISO reader indexes past the end of some malformed records.
    let tree = catch_unwind(AssertUnwindSafe(|| {
        isomage::iso9660::parse_iso9660(&mut image)
    }));
    let tree = (tree.ok().and_then(Result::ok))
        .ok_or_else(|| io::Error::other("it holds no sound ISO 9660 file system"))?;
    let has = |format: Format, part| {
        format
            .path(part)
            .is_some_and(|path| tree.find_node(path).is_some())
    };
    let format = Format::ALL
        .into_iter()
        .find(|format| has(*format, Part::User));
    let format = format.ok_or_else(|| io::Error::other("it holds no cloud-init data"))?;

    let mut content = |part| match format.path(part) {
        Some(path) => image.file_content(&tree, path),
        None => Ok(Vec::new()),
    };
    let meta_data = content(Part::Meta)?;
    Ok(Some(Summary::of(&Seed {
        format,
        user_data: content(Part::User)?.into(),
        network_data: content(Part::Network)?.into(),
        instance_id: read_instance_id(format, &meta_data),
        meta_data: meta_data.into(),
        vendor_data: Default::default(),
        randomness: None,
    })))
}

/// The disk as the guest sees it.
struct Image {
    file: File,
    qcow2: Option<Qcow2>,
    position: u64,
    seeks: u32,
}

impl Image {
    fn file_content(&mut self, tree: &TreeNode, path: &str) -> io::Result<Vec<u8>> {
        let extent = tree.find_node(path).and_then(|node| {
            let length = usize::try_from(node.file_length?).ok()?;
            Some((node.file_location?, length)).filter(|_| length <= MAX_SNIPPET_BYTES)
        });
        let (start, length) = extent
            .ok_or_else(|| io::Error::other(format!("its {path} is missing or too large")))?;
        let mut content = vec![0; length];
        self.position = start;
        self.read_exact(&mut content)?;
        Ok(content)
    }
}

impl Read for Image {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = MAX_DISK_BYTES.saturating_sub(self.position);
        let (at, run) = match &self.qcow2 {
            Some(qcow2) => qcow2.locate(&self.file, self.position)?,
            None => (Some(self.position), left),
        };
        let length =
            usize::try_from(run.min(left)).map_or(buffer.len(), |run| run.min(buffer.len()));
        let (buffer, _) = buffer.split_at_mut(length);
        let read = match at {
            Some(at) => self.file.read_at(buffer, at)?,
            None => {
                buffer.fill(0);
                length
            }
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Image {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.seeks += 1;
        match to {
            SeekFrom::Start(position) if self.seeks <= MAX_SEEKS => self.position = position,
            _ => return Err(io::Error::other("too many folders")),
        }
        Ok(self.position)
    }
}
