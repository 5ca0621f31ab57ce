//! The decoders, each bounded in memory and each reading every stream of a multi-stream file.

use std::io::{self, BufRead, BufReader, Read, Seek};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;
use liblzma::stream::{Action, MtStreamBuilder, Status, Stream};

use crate::archive::{seven_zip, tar, zip};
use crate::format::HEAD;
use crate::{Error, Packing};

/// liblzma starts as many threads as fit in this. `xz -9` needs 65 MiB for one.
const XZ_MEMORY: u64 = 160 << 20;
const MOST_THREADS: usize = 8;
/// A window of 128 MiB, which is what `zstd --long` and `--ultra -22` use.
const ZSTD_WINDOW_LOG: u32 = 27;
/// For the headers and the padding of a tar archive, beyond its files.
const TAR_OVERHEAD: u64 = 32 << 20;

/// How much of an archive is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Up to its first disk.
    Start,
    /// All of it, which may have this many bytes.
    Whole(u64),
}

impl Extent {
    pub fn max_size(self) -> u64 {
        match self {
            Self::Start => u64::MAX,
            Self::Whole(max_size) => max_size,
        }
    }
}

/// Calls `read` with the image in what `packing` held: that itself, or a file of its tar archive.
/// If there are several calls, the last one counts.
pub(crate) fn open(
    content: &mut dyn Read,
    packing: Packing,
    extent: Extent,
    read: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let failed = |error| failure(packing, &error);
    let mut content: Box<dyn Read> = match packing.is_listed_at_its_end() {
        true => uncompressed(content).map_err(failed)?,
        false => Box::new(content),
    };
    let head = read_head(&mut content).map_err(failed)?;
    let mut content = head.as_slice().chain(content);
    if !tar::starts_an_archive(&head) {
        return read(&mut content);
    }
    let mut content = content.take(extent.max_size().saturating_add(TAR_OVERHEAD));
    // The OVF standard lets an OVA hold each disk gzipped.
    let opened = tar::with_image(&mut content, packing, extent, &mut |file| {
        read(&mut uncompressed(file).map_err(failed)?)
    });
    if opened.is_ok() && extent != Extent::Start {
        // A compression's own check comes at its end.
        io::copy(&mut content, &mut io::sink()).map_err(failed)?;
    }
    match content.limit() {
        0 => Err(Error::TooLarge(extent.max_size())),
        _ => opened,
    }
}

/// Calls `read` with the image in a zip or a 7z.
pub(crate) fn with_listed_image(
    file: impl Read + Seek,
    packing: Packing,
    max_size: u64,
    read: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    match packing {
        Packing::SevenZip => seven_zip::with_image(file, max_size, read),
        _ => zip::with_image(file, max_size, read),
    }
}

/// A file of an archive, without any compression of its own.
fn uncompressed<'a>(file: &'a mut dyn Read) -> io::Result<Box<dyn Read + 'a>> {
    let head = read_head(&mut *file)?;
    let packing = Packing::detect(&head);
    let whole = io::Cursor::new(head).chain(file);
    Ok(match packing {
        Some(packing) => Box::new(Decoder::new(packing, BufReader::new(whole))?),
        None => Box::new(whole),
    })
}

pub(crate) fn read_head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

pub(crate) fn failure(packing: Packing, error: &io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        return Error::Truncated(format!("its {packing} data ends early"));
    }
    // The zstd crate passes on only the library's words.
    let cause = error.to_string();
    let cause = match cause.as_str() {
        "memory limit reached" => "it needs more than 160 MiB of memory",
        "Frame requires too much memory for decoding" => {
            "its window needs more than 128 MiB of memory"
        }
        other => other,
    };
    Error::Unpack(packing, cause.to_owned())
}

pub(crate) enum Decoder<R: BufRead> {
    Xz {
        input: R,
        stream: Option<Stream>,
    },
    Gzip(Option<Box<GzDecoder<R>>>, Trailer),
    Zstd(zstd::Decoder<'static, R>),
    Bzip2(MultiBzDecoder<R>),
    /// An archive is passed on as it is.
    Plain(R),
}

pub(crate) struct Trailer(bool);

impl<R: BufRead> Decoder<R> {
    pub fn new(packing: Packing, input: R) -> io::Result<Self> {
        Ok(match packing {
            Packing::Zip | Packing::SevenZip | Packing::Tar => Self::Plain(input),
            Packing::Xz => Self::Xz {
                input,
                stream: None,
            },
            Packing::Gzip => Self::Gzip(Some(Box::new(GzDecoder::new(input))), Trailer(false)),
            Packing::Bzip2 => Self::Bzip2(MultiBzDecoder::new(input)),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
        })
    }

    pub fn stopped_at_a_trailer(&self) -> bool {
        matches!(self, Self::Gzip(_, Trailer(true)))
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            _ if buffer.is_empty() => Ok(0),
            Self::Xz { input, stream } => read_xz(input, stream, buffer),
            Self::Gzip(member, trailer) => read_gzip(member, trailer, buffer),
            Self::Zstd(decoder) => decoder.read(buffer),
            Self::Bzip2(decoder) => decoder.read(buffer),
            Self::Plain(input) => input.read(buffer),
        }
    }
}

/// The crate's own readers are either threaded or multi-stream, but not both.
fn read_xz(
    input: &mut impl BufRead,
    current: &mut Option<Stream>,
    buffer: &mut [u8],
) -> io::Result<usize> {
    loop {
        let stream = match current {
            Some(stream) => stream,
            None if skip_padding(input)?.is_none() => return Ok(0),
            None => current.insert(xz_stream()?),
        };
        let bytes = input.fill_buf()?;
        let action = match bytes {
            [] => Action::Finish,
            _ => Action::Run,
        };
        let (read_before, written_before) = (stream.total_in(), stream.total_out());
        let status = stream.process(bytes, buffer, action)?;
        input.consume((stream.total_in() - read_before) as usize);
        let written = (stream.total_out() - written_before) as usize;
        match status {
            Status::StreamEnd => *current = None,
            // This is how liblzma says that two calls in a row made no progress.
            Status::MemNeeded => return Err(io::ErrorKind::UnexpectedEof.into()),
            Status::Ok | Status::GetCheck => {}
        }
        if written > 0 {
            return Ok(written);
        }
    }
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS))
}

fn xz_stream() -> io::Result<Stream> {
    Ok(MtStreamBuilder::new()
        .threads(threads() as u32)
        .memlimit_threading(XZ_MEMORY)
        .memlimit_stop(XZ_MEMORY)
        .decoder()?)
}

fn read_gzip<R: BufRead>(
    member: &mut Option<Box<GzDecoder<R>>>,
    trailer: &mut Trailer,
    buffer: &mut [u8],
) -> io::Result<usize> {
    while let Some(mut decoder) = member.take() {
        let read = decoder.read(buffer)?;
        if read > 0 {
            *member = Some(decoder);
            return Ok(read);
        }
        let mut input = decoder.into_inner();
        match skip_padding(&mut input)? {
            Some(0x1f) => *member = Some(Box::new(GzDecoder::new(input))),
            next => *trailer = Trailer(next.is_some()),
        }
    }
    Ok(0)
}

/// Skips zeros, and returns the next byte without consuming it.
fn skip_padding(input: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(bytes.first().copied()),
            zeros => input.consume(zeros),
        }
    }
}
