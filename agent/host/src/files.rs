//! Reading and replacing small files, on pmxcfs too.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pvehatch_model::error::{Error, Result};

use super::Host;

/// Far above any config, list or snippet, so that a wrong path cannot fill the memory.
const MAX_READ_BYTES: u64 = 64 << 20;

impl Host {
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

fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    File::open(path)?
        .take(MAX_READ_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_READ_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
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
