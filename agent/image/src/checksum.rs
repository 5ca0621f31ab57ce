//! SHA-256 and SHA-512 values: given directly, found in a checksum file, or computed.

use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256, SHA512};

use crate::base_name;
use crate::sparse::{Piece, ZEROS};

/// What a file must hash to, in lower-case hex.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Checksum {
    Sha256(String),
    Sha512(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChecksumError {
    #[error("a SHA-256 checksum has 64 hex digits, and a SHA-512 one 128")]
    Malformed,
    #[error("it holds no whole SHA-256 or SHA-512 checksum (MD5 and SHA-1 are not accepted)")]
    Empty,
    #[error("it has no line for {0:?}")]
    NotListed(String),
    #[error("it gives two different checksums for {0:?}")]
    Conflicting(String),
}

impl Checksum {
    /// Whether a file with these digests has it. `None` if its algorithm was never computed.
    pub fn is_among(&self, sha256: &str, sha512: Option<&str>) -> Option<bool> {
        match self {
            Self::Sha256(hex) => Some(sha256 == hex),
            Self::Sha512(hex) => Some(sha512? == hex),
        }
    }

    pub fn algorithm(&self) -> &'static str {
        match self {
            Self::Sha256(_) => "SHA-256",
            Self::Sha512(_) => "SHA-512",
        }
    }

    pub fn hex(&self) -> &str {
        match self {
            Self::Sha256(hex) | Self::Sha512(hex) => hex,
        }
    }

    /// Finds `file_name`'s checksum in GNU, BSD, OpenSSL or PowerShell output, signed or not.
    ///
    /// A file with a single checksum applies whatever name it gives, because downloads get renamed.
    pub fn find(text: &str, file_name: &str) -> Result<Self, ChecksumError> {
        let entries: Vec<(Self, &str)> = text.split(['\n', '\r']).filter_map(entry).collect();
        let mut listed = entries
            .iter()
            .filter(|(_, name)| base_name(name) == file_name)
            .map(|(checksum, _)| checksum)
            .peekable();
        if listed.peek().is_none() {
            return match entries.as_slice() {
                [] => Err(ChecksumError::Empty),
                [(only, _)] => Ok(only.clone()),
                _ => Err(ChecksumError::NotListed(file_name.into())),
            };
        }
        // SHA-256 is computed in any case, so preferring it saves a second hash.
        let mut listed: Vec<&Self> = listed.collect();
        listed.sort_by_key(|checksum| checksum.hex().len());
        listed.dedup();
        match listed.as_slice() {
            [only] | [only @ Self::Sha256(_), Self::Sha512(_)] => Ok((*only).clone()),
            _ => Err(ChecksumError::Conflicting(file_name.into())),
        }
    }
}

/// One line's checksum, and the name that stands before or after it.
fn entry(line: &str) -> Option<(Checksum, &str)> {
    let line = line.trim().trim_start_matches('\\');
    if line.starts_with('#') {
        return None;
    }
    let (word, checksum) = line
        .split(|c: char| c.is_whitespace() || c == '=')
        .find_map(|word| Some((word, word.parse::<Checksum>().ok()?)))?;
    let (before, after) = line.split_once(word)?;
    let name = match before.split_once('(') {
        Some((_, tagged)) => tagged.rsplit_once(')')?.0,
        None if after.is_empty() => before.trim().trim_end_matches(':'),
        None => after.trim_start().trim_start_matches('*'),
    };
    Some((checksum, name))
}

impl FromStr for Checksum {
    type Err = ChecksumError;

    /// Takes either case, stray spaces, and a `sha256:` or `sha512:` in front.
    fn from_str(text: &str) -> Result<Self, ChecksumError> {
        let text = text.trim().to_ascii_lowercase();
        let (tag, hex) = text.split_once(':').unwrap_or(("", &text));
        match (tag, hex.len(), hex.bytes().all(|b| b.is_ascii_hexdigit())) {
            ("" | "sha256", 64, true) => Ok(Self::Sha256(hex.into())),
            ("" | "sha512", 128, true) => Ok(Self::Sha512(hex.into())),
            _ => Err(ChecksumError::Malformed),
        }
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.algorithm(), self.hex())
    }
}

/// What a file did hash to, in lower-case hex.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digests {
    pub sha256: String,
    pub sha512: Option<String>,
}

impl Digests {
    /// The value to compare `wanted` with, if that algorithm was computed.
    pub fn counterpart(&self, wanted: &Checksum) -> Option<&str> {
        match wanted {
            Checksum::Sha256(_) => Some(&self.sha256),
            Checksum::Sha512(_) => self.sha512.as_deref(),
        }
    }
}

/// Computes SHA-256, which identifies a source, and SHA-512 only where that is to be checked.
pub struct Hasher {
    sha256: Context,
    sha512: Option<Context>,
}

impl Hasher {
    pub fn new(to_check: Option<&Checksum>) -> Self {
        let wants_sha512 = matches!(to_check, Some(Checksum::Sha512(_)));
        Self {
            sha256: Context::new(&SHA256),
            sha512: wants_sha512.then(|| Context::new(&SHA512)),
        }
    }

    /// Hashes all that `reader` gives.
    pub fn digest(mut self, mut reader: impl Read) -> io::Result<Digests> {
        let mut buffer = vec![0; 256 * 1024];
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(self.finish()),
                Ok(read) => self.update(&buffer[..read]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn add(&mut self, piece: &Piece) {
        match *piece {
            Piece::Data(ref data) => self.update(data),
            Piece::Zeros(count) => {
                for _ in 0..count / ZEROS.len() as u64 {
                    self.update(&ZEROS);
                }
                self.update(&ZEROS[..(count % ZEROS.len() as u64) as usize]);
            }
        }
    }

    fn update(&mut self, data: &[u8]) {
        self.sha256.update(data);
        if let Some(sha512) = &mut self.sha512 {
            sha512.update(data);
        }
    }

    pub(crate) fn finish(self) -> Digests {
        Digests {
            sha256: hex::encode(self.sha256.finish()),
            sha512: self.sha512.map(|context| hex::encode(context.finish())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(layout: &str) -> Result<String, ChecksumError> {
        let text = layout
            .replace("<ours>", &"a1".repeat(32))
            .replace("<OURS>", &"A1".repeat(32))
            .replace("<long>", &"c3".repeat(64))
            .replace("<other>", &"b2".repeat(32));
        Checksum::find(&text, "my disk.img").map(|checksum| checksum.hex()[..2].to_owned())
    }

    #[test]
    fn the_usual_layouts_give_the_checksum_of_the_named_file() {
        for layout in [
            "<other>  disk.img\n<ours>  my disk.img\n",
            "<other> *disk.img\r\n  <ours> *my disk.img \r\n",
            "<other>\tdisk.img\r<ours>\t./out/my disk.img",
            "# my disk.img: 1 bytes\nSHA256 (a) = <other>\nSHA256 (my disk.img) = <ours>\n",
            "SHA2-256(a)= <other>\nSHA2-256(my disk.img)= <ours>\n",
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n<other>  a\n<ours>  my disk.img\n",
            "Algorithm Hash Path\nSHA256 <other> C:\\a\nSHA256  <OURS>  C:\\vm\\my disk.img\n",
            "Algorithm : SHA256\nHash      : <OURS>\nPath      : C:\\my disk.img\n",
            "<long>  my disk.img\n<ours>  my disk.img\n<ours>  my disk.img\n",
            "a: <other>\nmy disk.img: <ours>\n",
            "<ours>  renamed.img\n",
            "sha256:<OURS>",
        ] {
            assert_eq!(find(layout), Ok("a1".into()), "{layout}");
        }
        assert_eq!(find("<other>  a\n<long>  my disk.img"), Ok("c3".into()));
    }

    #[test]
    fn a_missing_weak_or_ambiguous_checksum_is_an_error() {
        let name = || "my disk.img".to_owned();
        assert_eq!(
            find("d41d8cd98f00b204e9800998ecf8427e  my disk.img"),
            Err(ChecksumError::Empty)
        );
        assert_eq!(
            find("<ours>  my disk.img.xz\n<other>  disk.img"),
            Err(ChecksumError::NotListed(name()))
        );
        assert_eq!(
            find("<ours>  x86/my disk.img\n<other>  arm/my disk.img"),
            Err(ChecksumError::Conflicting(name()))
        );
    }
}
