//! Tar archives and OVA files, read as they stream in.

use std::cell::Cell;
use std::io::{self, Read};

use tar::{Archive, EntryType, Header};

use super::holes::PaxSparse;
use super::{Choice, MOST_FILES, Rank, Rationed};
use crate::unpack::{Extent, failure};
use crate::{Error, Packing};

/// One file's long name, extended header and map of holes, which the crate holds in memory.
const HEADERS: u64 = 2 << 20;

/// By the first header's checksum, since the oldest format has no magic number.
pub(crate) fn starts_an_archive(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else {
        return false;
    };
    let mut header = Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated.is_some() && stated == header.cksum().ok()
}

/// Calls `read` with each file that is the image for all that is known by then. The last call counts.
pub(crate) fn with_image(
    content: &mut dyn Read,
    packing: Packing,
    extent: Extent,
    read: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let (allowance, has_ended) = (&Cell::new(HEADERS), Cell::new(false));
    let file = content.chain(End(&has_ended));
    let failed = |error: io::Error| match has_ended.get() {
        true => Error::Truncated("its tar data ends early".into()),
        false => failure(packing, &error),
    };
    let mut archive = Archive::new(Rationed { file, allowance });
    let (mut choice, mut outcome, mut is_appliance) = (Choice::default(), Ok(()), false);
    let mut left = extent.max_size();
    for entry in archive.entries()?.take(MOST_FILES + 1).enumerate() {
        let mut entry = match entry {
            (MOST_FILES, _) => return Err(super::too_many_files()),
            (_, entry) => entry.map_err(failed)?,
        };
        let kind = entry.header().entry_type();
        let stored_size = match kind {
            // An extension may give another size, which the crate does not pass on.
            EntryType::GNUSparse if entry.pax_extensions().map_err(failed)?.is_some() => 0,
            EntryType::GNUSparse => entry.header().entry_size().map_err(failed)?,
            _ => entry.size(),
        };
        left = (left.checked_sub(stored_size)).ok_or(Error::TooLarge(extent.max_size()))?;
        allowance.set(stored_size.saturating_add(HEADERS));
        if !(kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse()) {
            continue;
        }
        let sparse = PaxSparse::of(&mut entry).map_err(failed)?;
        let name = sparse.as_ref().and_then(|it| it.name.clone());
        let name = name.unwrap_or_else(|| String::from_utf8_lossy(&entry.path_bytes()).into());
        is_appliance |= name.ends_with(".ovf");
        // What comes before an appliance's disk would mislead a preview that gets no further.
        if !choice.offer(&name) || (is_appliance && choice.rank != Rank::Disk) {
            continue;
        }
        outcome = match sparse {
            Some(sparse) => read(&mut sparse.fill(&mut entry).map_err(failed)?),
            None => read(&mut entry),
        };
        match &outcome {
            _ if choice.rank == Rank::Disk && extent == Extent::Start => return outcome,
            Ok(()) => {}
            Err(Error::NotAnImage(_) | Error::Unsupported { .. } | Error::Reference(_))
                if choice.rank != Rank::Disk => {}
            Err(_) => return outcome,
        }
    }
    if is_appliance && choice.rank != Rank::Disk {
        return Err(Error::NotAnImage(
            "it is an appliance with no disk in one file",
        ));
    }
    choice.require_one(Packing::Tar)?;
    outcome
}

/// Notes that the input has ended, which the crate reports like any damage.
struct End<'a>(&'a Cell<bool>);

impl Read for End<'_> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.set(true);
        Ok(0)
    }
}
