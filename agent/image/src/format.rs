//! Telling formats apart by content. File names lie: Ubuntu's `.img` is qcow2.

use std::fmt;

use crate::Error;
use crate::archive::tar;

/// How many bytes from the start settle a file's format.
pub(crate) const HEAD: u64 = 1024;
/// How many show that it is an ISO image.
pub(crate) const ISO_HEAD: u64 = 32 * 1024 + 6;

const DISK_EXTENSIONS: [&str; 7] = ["img", "qcow", "qcow2", "raw", "vhd", "vhdx", "vmdk"];
const PACKING_EXTENSIONS: [&str; 9] = [
    "7z", "bz2", "bzip2", "gz", "gzip", "xz", "zip", "zst", "zstd",
];
const TAR_EXTENSIONS: [&str; 7] = ["ova", "tar", "tbz", "tbz2", "tgz", "txz", "tzst"];

/// A disk image's format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Raw,
    Qcow2,
    Vmdk,
    /// A dynamic VHD. A fixed one is a raw disk with a footer, and counts as raw.
    Vhd,
    Vhdx,
}

impl Format {
    /// The formats that Proxmox accepts in `import` storage.
    pub const STORABLE: [Self; 3] = [Self::Qcow2, Self::Raw, Self::Vmdk];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "vmdk",
            Self::Vhd => "vhd",
            Self::Vhdx => "vhdx",
        }
    }

    /// The name that qemu-img's `-f` takes.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Vhd => "vpc",
            other => other.extension(),
        }
    }

    /// The format that Proxmox reads a file of this name as.
    pub fn of_stored_name(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        let named = |format: &Self| format.extension() == extension;
        Self::STORABLE.into_iter().find(named)
    }

    /// The format in which such an image is stored, unless another is asked for.
    pub fn stored_as(self) -> Self {
        match self {
            Self::Vhd | Self::Vhdx => Self::Qcow2,
            accepted => accepted,
        }
    }

    /// Whatever is not recognised is raw, so known mistakes are refused here by name.
    pub(crate) fn detect(head: &[u8]) -> Result<Self, Error> {
        const CONVERT: &str = "convert it first: qemu-img convert -O qcow2 SOURCE DISK.qcow2";
        const EXTRACT: &str = "extract the disk image from it first";
        let at = |offset: usize, magic: &[u8]| {
            head.get(offset..).is_some_and(|at| at.starts_with(magic))
        };
        for (magic, format) in [
            (&b"QFI\xfb"[..], Self::Qcow2),
            (b"KDMV", Self::Vmdk),
            (b"conectix", Self::Vhd),
            (b"vhdxfile", Self::Vhdx),
        ] {
            if at(0, magic) {
                return Ok(format);
            }
        }
        if let Some(packing) = Packing::detect(head) {
            let what = format!("packed twice, with {packing} inside");
            return Err(Error::unsupported(what, "unpack the outer layer first"));
        }
        for (offset, magic, what, remedy) in [
            (0, &b"QED\0"[..], "a QED image", CONVERT),
            (0, b"COWD", "a VMDK 3 image", CONVERT),
            (0, b"WithoutFreeSpace", "a Parallels image", CONVERT),
            (0, b"WithouFreSpacExt", "a Parallels image", CONVERT),
            (64, b"\x7f\x10\xda\xbe", "a VirtualBox VDI image", CONVERT),
            (
                257,
                b"ustar",
                "a damaged tar archive",
                "fetch or copy it again",
            ),
            (0, b"PK\x07\x08", "a part of a split zip archive", EXTRACT),
            (0, b"MSCF\0", "a CAB archive", EXTRACT),
            (0, b"MSWIM\0", "a WIM archive", EXTRACT),
            (0, b"xar!\0", "a XAR archive", EXTRACT),
            (
                0,
                b"!<arch>\n",
                "an ar archive or a Debian package",
                EXTRACT,
            ),
            (0, b"\xed\xab\xee\xdb", "an RPM package", EXTRACT),
            (0, b"07070", "a cpio archive", EXTRACT),
            (
                0,
                b"\x3a\xff\x26\xed",
                "an Android sparse image",
                "unpack it with simg2img",
            ),
            (0, b"\x5d\0\0", "packed with LZMA", EXTRACT),
            (0, b"LZIP", "packed with lzip", EXTRACT),
            (0, b"LRZI", "packed with lrzip", EXTRACT),
            (0, b"BZ3v1", "packed with bzip3", EXTRACT),
            (0, b"\x1f\x9d\x90", "packed with compress", EXTRACT),
            (0, b"\xff\x06\0\0sNaPpY", "packed with Snappy", EXTRACT),
            (0, b"\x02\x21\x4c\x18", "packed with LZ4", EXTRACT),
            (0, b"Rar!\x1a\x07", "a RAR archive", EXTRACT),
            (0, b"\x04\x22\x4d\x18", "packed with LZ4", EXTRACT),
            (0, b"\x89LZO\0", "packed with lzop", EXTRACT),
            (0, b"VMA\0", "a Proxmox backup", "restore it with qmrestore"),
        ] {
            if at(offset, magic) {
                return Err(Error::unsupported(what, remedy));
            }
        }
        refuse_text(head)?;
        Ok(Self::Raw)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.extension())
    }
}

fn refuse_text(head: &[u8]) -> Result<(), Error> {
    let text = String::from_utf8_lossy(head).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let is_text = is_text(head);
    // QEMU takes a file for a VMDK descriptor by its first line that is no comment, whatever follows.
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    if text.starts_with("# disk descriptorfile")
        || is_text && text.contains("createtype")
        || first.is_some_and(|line| line.starts_with("version="))
    {
        return Err(Error::Reference("extents in other files"));
    }
    let cause = if head.is_empty() {
        "it is empty"
    } else if !is_text {
        return Ok(());
    } else if text.starts_with('<') {
        "it is an HTML or XML page, such as a server's error or login page"
    } else if text.starts_with("version https://git-lfs") {
        "it is a Git LFS pointer"
    } else if text.starts_with('{') || (head.len() as u64) < HEAD {
        "it is text, such as a server's error message"
    } else {
        return Ok(());
    };
    Err(Error::NotAnImage(cause))
}

fn is_text(bytes: &[u8]) -> bool {
    let printable = |byte: &u8| byte.is_ascii_whitespace() || (0x20..0xf8).contains(byte);
    bytes.iter().all(printable)
}

/// The compression or archive around an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Packing {
    Xz,
    Zstd,
    Gzip,
    Bzip2,
    Zip,
    SevenZip,
    /// One that is not packed. A packed one counts as its compression.
    Tar,
}

impl Packing {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
            Self::Bzip2 => "bzip2",
            Self::Zip => "zip",
            Self::SevenZip => "7z",
            Self::Tar => "tar",
        }
    }

    /// Such an archive cannot be read as a stream.
    pub(crate) fn is_listed_at_its_end(self) -> bool {
        matches!(self, Self::Zip | Self::SevenZip)
    }

    pub(crate) fn detect(head: &[u8]) -> Option<Self> {
        match head {
            _ if tar::starts_an_archive(head) => Some(Self::Tar),
            [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => Some(Self::SevenZip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => Some(Self::Bzip2),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ => None,
        }
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A file name without its packing and disk extensions: `haos-16.0.qcow2.xz` gives `haos-16.0`.
pub fn stem(name: &str) -> &str {
    without(unpacked_name(name), &DISK_EXTENSIONS)
}

/// The last part of a path from any system.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Whether it ends like a disk image, packed or not.
pub fn is_named_like_a_disk(name: &str) -> bool {
    stem(name) != unpacked_name(name)
}

/// Whether it ends like an ISO image, packed or not.
pub fn is_named_like_an_iso(name: &str) -> bool {
    without(unpacked_name(name), &["iso"]) != unpacked_name(name)
}

/// By the first volume descriptor, of ISO 9660 or of UDF.
pub(crate) fn is_iso(head: &[u8]) -> bool {
    matches!(
        head.get(32 * 1024 + 1..ISO_HEAD as usize),
        Some(b"CD001" | b"BEA01")
    )
}

/// The name without its last ending, if that is a compressor's or a zip's.
pub fn without_packing(name: &str) -> Option<&str> {
    Some(without(name, &PACKING_EXTENSIONS)).filter(|it| *it != name)
}

fn unpacked_name(name: &str) -> &str {
    without(without(name, &PACKING_EXTENSIONS), &TAR_EXTENSIONS)
}

fn without<'a>(name: &'a str, extensions: &[&str]) -> &'a str {
    match name.rsplit_once('.') {
        Some((stem, last)) if extensions.iter().any(|e| e.eq_ignore_ascii_case(last)) => stem,
        _ => name,
    }
}
