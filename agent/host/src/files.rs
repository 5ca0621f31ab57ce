//! Reading and replacing small files, on pmxcfs too.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use pvehatch_model::error::{Error, Result};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::Host;

/// Far above any config, list or snippet, so that a wrong path cannot fill the memory.
const MAX_READ_BYTES: u64 = 64 << 20;

/// The kernel splits a read of 128 KiB, or a little less, into several requests to pmxcfs.
const ONE_REQUEST_BYTES: usize = 120 << 10;

/// Stays the same only while a file's content, or a folder's names, do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SettledStamp {
    file: (u32, u32, u64),
    size: u64,
    changed: Duration,
}

impl Host {
    /// `None` unless it is a file or a folder that last changed well before `read`, the time at
    /// which the caller began to read it: two writes in one tick of the clock get the same time.
    pub fn settled_stamp(&self, path: &Path, read: SystemTime) -> Option<SettledStamp> {
        // NFS would answer from its cache.
        let (afresh, wanted) = (AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
        let status = statx(CWD, self.path(path), afresh, wanted).ok()?;
        let seconds = status.stx_ctime.tv_sec.try_into().ok()?;
        let changed = Duration::new(seconds, status.stx_ctime.tv_nsec);
        let tick = match changed.subsec_nanos() {
            0 => Duration::from_secs(2),
            _ => Duration::from_millis(50),
        };
        let is_settled = changed + tick < read.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        let kind = FileType::from_raw_mode(status.stx_mode.into());
        (is_settled && matches!(kind, FileType::RegularFile | FileType::Directory)).then_some(
            SettledStamp {
                file: (status.stx_dev_major, status.stx_dev_minor, status.stx_ino),
                size: status.stx_size,
                changed,
            },
        )
    }

    /// A file that pmxcfs makes up anew whenever anyone looks at it, such as `.vmlist`. Two reads
    /// can get parts of different versions.
    pub(crate) fn read_in_one_piece(&self, path: &str) -> io::Result<Vec<u8>> {
        let file = File::open(self.path(path))?;
        // It does so when asked for the file's attributes, which the kernel remembers for a second.
        let afresh = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        statx(&file, "", afresh, StatxFlags::SIZE)?;
        in_one_piece(|buffer| file.read_at(buffer, 0))
    }

    /// A whole file, or `None` if there is none.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        match read_capped(&self.path(path)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io(format_args!("read {}", path.display()), error)),
        }
    }

    /// [`read`](Self::read), with bytes that are not UTF-8 replaced.
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(self.read(path)?.map(text))
    }

    /// [`read`](Self::read) for a file on pmxcfs that is expected to exist. There, a file that
    /// anyone holds open vanishes for a moment when a new version is renamed over it.
    pub fn read_settled(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        for pause in [1, 2, 4, 8, 16, 32] {
            if let Some(bytes) = self.read(&path)? {
                return Ok(Some(bytes));
            }
            std::thread::sleep(Duration::from_millis(pause));
        }
        self.read(path)
    }
}

/// What is too long for one request counts once two reads agree.
fn in_one_piece(mut read: impl FnMut(&mut [u8]) -> io::Result<usize>) -> io::Result<Vec<u8>> {
    let (mut room, mut last) = (ONE_REQUEST_BYTES, Vec::new());
    for _ in 0..100 {
        let mut bytes = vec![0; room];
        let length = read(&mut bytes)?;
        bytes.truncate(length);
        if length as u64 > MAX_READ_BYTES {
            return Err(too_large());
        } else if length == room {
            room *= 4;
        } else if room == ONE_REQUEST_BYTES || bytes == last {
            return Ok(bytes);
        }
        last = bytes;
    }
    Err(ErrorKind::ResourceBusy.into())
}

fn too_large() -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, "it is larger than 64 MiB")
}

fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    File::open(path)?
        .take(MAX_READ_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_READ_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Creates or replaces a file in one step, so that no reader sees a part of it.
///
/// Uses nothing that pmxcfs lacks: no O_TMPFILE, no link and no chmod.
pub(super) fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let write = WRITES.fetch_add(1, Ordering::Relaxed);
    replace_through(
        &temporary_name(path).with_added_extension(write.to_string()),
        path,
        bytes,
        mode,
    )
}

/// Whether [`replace`] writes through such a file.
pub(super) fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let parts = Vec::from_iter(name.rsplitn(4, '.'));
    let is_number = |part: &str| part.parse::<u64>().is_ok();
    matches!(parts[..], [write, pid, "tmp", _] if is_number(write) && is_number(pid))
}

/// Does nothing if there is no such file.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Puts off the signals that end a command, until it is dropped on the same thread.
pub(super) struct HeldSignals(Option<SigSet>);

impl HeldSignals {
    pub fn hold() -> Self {
        let ending = [
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGQUIT,
            Signal::SIGTERM,
        ];
        Self(
            SigSet::from_iter(ending)
                .thread_swap_mask(SigmaskHow::SIG_BLOCK)
                .ok(),
        )
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(SigSet::thread_set_mask);
    }
}

/// Proxmox's own name for a file that is being written: `100.conf.tmp.PID`.
pub(super) fn temporary_name(path: &Path) -> PathBuf {
    path.with_added_extension(format!("tmp.{}", std::process::id()))
}

pub(super) fn replace_through(
    temporary: &Path,
    path: &Path,
    bytes: &[u8],
    mode: u32,
) -> io::Result<()> {
    // A killed process that had the same id may have left one.
    let _ = fs::remove_file(temporary);
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(temporary)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    drop(file);
    written
        .and_then(|()| fs::rename(temporary, path))
        .inspect_err(|_| {
            let _ = fs::remove_file(temporary);
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each read finds the next of `versions`, and then the last for good.
    fn read(versions: &[&[u8]]) -> Vec<u8> {
        let mut versions = versions
            .iter()
            .chain(std::iter::repeat(&versions[versions.len() - 1]));
        in_one_piece(|buffer| { *versions.next().unwrap() }.read(buffer)).unwrap()
    }

    #[test]
    fn a_file_has_a_stamp_only_once_another_write_would_change_it() {
        let (_root, host) = Host::scratch();
        let (before, file) = (SystemTime::now(), Path::new("/a"));
        host.put("/a", "one");
        assert!(host.settled_stamp(file, before).is_none());
        let later = SystemTime::now() + Duration::from_secs(3);
        assert!(host.settled_stamp(file, later).is_some());
    }

    #[test]
    fn a_list_that_changes_between_reads_is_of_one_version() {
        assert_eq!(read(&[&[1; 50_000], &[2; 50_001]]), [1; 50_000]);
        let (old, new) = (vec![1; 300_000], vec![2; 300_000]);
        let torn = [&old[..128 << 10], &new[128 << 10..]].concat();
        assert!(read(&[&old, &torn, &new]) == new);
    }
}
