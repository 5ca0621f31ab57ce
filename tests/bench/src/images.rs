//! Getting a disk image onto a node, with pvehatch and over real OpenSSH on loopback.
//!
//! The image has 2 GiB. Half of it is the programs and libraries of this machine's `/usr`, and half
//! is free space, in alternating extents of 1 to 8 MiB. One part of 256 MiB is packed with
//! `xz -6 -T2` and repeated, which no decoder can exploit, and saves minutes of packing.
//!
//! Each time is the median of three rounds, with the source in the page cache. pvehatch's includes
//! hashing, vetting and an `fsync`, none of which scp does. The memory figures are the peak resident
//! size of a fresh agent and its workers, as it takes the xz image and then the raw one.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pvehatch_sandbox::Sandbox;

use crate::Options;
use crate::figure::{Figure, Target, Value};
use crate::measure::{medians, peak_memory_during, time};
use crate::sshd::{HOST, Sshd};

const MIB: usize = 1 << 20;
const PARTS: usize = 8;
const MOST_MEMORY: Value = Value::Bytes(256 << 20);

pub fn run(options: &Options) -> Result<Vec<Figure>> {
    let sandbox = Sandbox::start(1)?;
    let sshd = Sshd::start(&sandbox)?;
    let part = Part::new(sandbox.folder(), options.pick(256, 4) * MIB)?;
    let size = options.pick("2 GiB", "32 MiB");
    let (raw, xz) = part.repeated(PARTS)?;
    let unpacked = sandbox.folder().join("unpacked.img");

    let copy = sandbox.folder().join("copy.img");
    let scp = |cipher: &[&str], file: &Path| {
        let target = format!("{HOST}:{}", copy.display());
        let taken = time(sshd.scp().args(cipher).arg(file).arg(target))?;
        fs::remove_file(&copy)?;
        anyhow::Ok(taken)
    };
    let xz_then_scp = || {
        fs::hard_link(&xz, unpacked.with_added_extension("xz"))?;
        let unpacking = time(
            Command::new("xz")
                .arg("-df")
                .arg(unpacked.with_added_extension("xz")),
        )?;
        let taken = unpacking + scp(&[], &unpacked)?;
        fs::remove_file(&unpacked)?;
        anyhow::Ok(taken)
    };
    let [put_xz, ssh_xz, put_raw, ssh_raw] = medians(options.pick(3, 1), || {
        Ok([
            put(&sandbox, &xz)?,
            xz_then_scp()?,
            put(&sandbox, &raw)?,
            scp(&["-c", "aes128-gcm@openssh.com"], &raw)?,
        ])
    })?;

    Ok(vec![
        Figure::new(format!("`image put` of {size}, xz"), put_xz)
            .beside("`xz -d`, then scp", ssh_xz)
            .target(Target::TimesAsFast(3.5)),
        Figure::new(format!("`image put` of {size}, raw"), put_raw)
            .beside("scp with aes128-gcm", ssh_raw)
            .target(Target::TimesAsFast(1.5)),
        Figure::new(
            format!("Peak memory of the agent and its workers, images of {size}"),
            peak_memory(&part, PARTS)?,
        )
        .target(Target::Under(MOST_MEMORY)),
        Figure::new(
            "Peak memory of the agent and its workers, images ten times as large",
            peak_memory(&part, 10 * PARTS)?,
        )
        .target(Target::Under(MOST_MEMORY)),
    ])
}

/// Stores an image, and removes it so that the next round sends it again.
fn put(sandbox: &Sandbox, file: &Path) -> Result<Duration> {
    let flags = ["--storage", "local", "--name", "bench"];
    let taken = time(
        sandbox
            .command("pvehatch")
            .args(["image", "put"])
            .arg(file)
            .args(flags),
    )?;
    time(
        sandbox
            .command("pvehatch")
            .args(["image", "remove", "local:import/bench.raw"]),
    )?;
    Ok(taken)
}

fn peak_memory(part: &Part, count: usize) -> Result<Value> {
    let sandbox = Sandbox::start(1)?;
    let (raw, xz) = part.repeated(count)?;
    let pid = sandbox.agent().pid().context("the agent has ended")?;
    let both = || {
        put(&sandbox, &xz)
            .and_then(|_| put(&sandbox, &raw))
            .map(drop)
    };
    peak_memory_during(pid, both).map(Value::Bytes)
}

/// A stretch of a disk, plain and packed.
struct Part {
    folder: PathBuf,
    plain: Vec<u8>,
    packed: Vec<u8>,
}

impl Part {
    fn new(folder: &Path, size: usize) -> Result<Self> {
        let mut files = Vec::new();
        for source in ["/usr/bin", "/usr/lib"] {
            collect(Path::new(source), size / 2, &mut files);
        }
        ensure!(
            files.len() >= size / 2,
            "/usr has too few files to fill an image"
        );
        let (mut plain, mut files) = (Vec::with_capacity(size), &files[..size / 2]);
        for extent in [1, 5, 2, 8, 3].into_iter().cycle() {
            let (used, rest) = files.split_at(files.len().min(extent * MIB));
            if used.is_empty() {
                break;
            }
            // Free space first, so that no file's own header passes for the disk's.
            plain.resize(plain.len() + used.len(), 0);
            plain.extend(used);
            files = rest;
        }
        let path = folder.join("part");
        fs::write(&path, &plain)?;
        time(Command::new("xz").args(["-6", "-T2"]).arg(&path))?;
        Ok(Self {
            folder: folder.to_owned(),
            packed: fs::read(path.with_extension("xz"))?,
            plain,
        })
    }

    /// Writes a raw image with holes for its free space, and the same as xz.
    fn repeated(&self, count: usize) -> Result<(PathBuf, PathBuf)> {
        let paths = (
            self.folder.join("disk.img"),
            self.folder.join("disk.img.xz"),
        );
        let (raw, xz) = (File::create(&paths.0)?, File::create(&paths.1)?);
        let zeros = vec![0; MIB];
        for index in 0..count {
            xz.write_all_at(&self.packed, (index * self.packed.len()) as u64)?;
            let offsets = (index * self.plain.len()..).step_by(MIB);
            for (offset, block) in offsets.zip(self.plain.chunks(MIB)) {
                if block != zeros {
                    raw.write_all_at(block, offset as u64)?;
                }
            }
        }
        raw.set_len((count * self.plain.len()) as u64)?;
        // Otherwise the first round would pay for writing them.
        raw.sync_all()?;
        xz.sync_all()?;
        Ok(paths)
    }
}

/// Appends the files beneath `path`, in the order of their names, until there are `size` bytes.
fn collect(path: &Path, size: usize, bytes: &mut Vec<u8>) {
    let wanted = size.saturating_sub(bytes.len()) as u64;
    match fs::symlink_metadata(path) {
        Ok(entry) if wanted > 0 && entry.is_dir() => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
            paths.sort();
            paths.iter().for_each(|path| collect(path, size, bytes));
        }
        Ok(entry) if entry.is_file() => {
            // A file that cannot be read is left out.
            let _ = File::open(path).and_then(|file| file.take(wanted).read_to_end(bytes));
        }
        _ => {}
    }
}
