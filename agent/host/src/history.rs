//! The node's copy of its audit log, which clients can read: files of lines that only grow.
//!
//! Each stream has a limit of its own, so that whoever floods one pushes nothing out of another.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use pvehatch_model::error::{Error, Result};

use crate::{Host, Scope};

/// A stream keeps the file that is being written, and the one before.
const MOST_BYTES: u64 = 8 << 20;

/// The format is in the folder's name.
const FOLDER: &str = "audit/v1";

pub struct History(PathBuf);

impl Host {
    pub fn history(&self) -> History {
        History(self.path(self.own_folder(Scope::Node).path(FOLDER)))
    }
}

impl History {
    /// The daemon and the owner's commands may do so at once. `stream` is never a client's text.
    pub fn append(&self, stream: &str, line: &str) -> io::Result<()> {
        let path = self.0.join(format!("{stream}.jsonl"));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        loop {
            let mut file = File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(&path)?;
            file.lock()?;
            let opened = file.metadata()?;
            if !path.metadata().is_ok_and(|it| it.ino() == opened.ino()) {
                continue;
            }
            if opened.len() < MOST_BYTES {
                // The break comes first, so that a line which a full disk has cut spoils no other.
                return file.write_all(format!("\n{line}").as_bytes());
            }
            fs::rename(&path, path.with_extension("old"))?;
        }
    }

    /// Gives each line of each file that has been written since then.
    pub fn read(&self, since: SystemTime, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut read = || -> io::Result<()> {
            let entries = match fs::read_dir(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                entries => entries?,
            };
            for entry in entries {
                let file = match File::open(entry?.path()) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    file => file?,
                };
                if file.metadata()?.modified()? >= since {
                    for line in BufReader::new(file).split(b'\n') {
                        each(&line?);
                    }
                }
            }
            Ok(())
        };
        read().map_err(|error| Error::io("read the audit log", error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_only_the_oldest_of_its_own_stream() {
        let (_root, host) = Host::scratch();
        let (history, filler) = (host.history(), "x".repeat(MOST_BYTES as usize));
        history.append("quiet", "kept").unwrap();
        for line in ["lost", &filler, "older", &filler, "newer"] {
            history.append("loud", line).unwrap();
        }
        let mut short = Vec::new();
        let keep = |line: &[u8]| short.extend((1..9).contains(&line.len()).then(|| line.to_vec()));
        history.read(SystemTime::UNIX_EPOCH, keep).unwrap();
        short.sort();
        assert_eq!(short, [&b"kept"[..], b"newer", b"older"]);
    }
}
