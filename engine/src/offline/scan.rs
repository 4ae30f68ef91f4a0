//! Walks one segment with its journal entries laid over it, and finds the next intact batch after any damage.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use spool_records::{Batch, HEADER_BYTES, Header};

use super::{Cost, Damage, unless_missing};
use crate::check::LeaderEpochs;
use crate::error::{IoContext, StorageError};
use crate::ids::{Offset, PartitionId, SegmentName};
use crate::index::GapChecksum;
use crate::journal::{Entry, Receipt};
use crate::log::{SEGMENT_HEADER_BYTES, check_segment_header};
use crate::recovery::overlay;

const WINDOW_BYTES: u64 = 1 << 20;

/// A segment, and what is expected of it.
pub(super) struct Part {
    pub name: SegmentName,
    /// The batch bytes that a checkpoint vouches for.
    pub known_len: u64,
    /// The offset at which `known_len` ends. Set only for the checkpoint's last segment.
    pub known_end: Option<Offset>,
    /// Nothing after `known_len` counts.
    pub is_sealed: bool,
    /// The next segment's base.
    pub next: Option<Offset>,
    /// Compaction may have removed its last batches, and no checkpoint says whether it has.
    pub may_end_early: bool,
    pub entries: Vec<Entry>,
    /// The leader epochs of the bytes that the checkpoint vouches for.
    pub epochs: LeaderEpochs,
    pub gaps: GapChecksum,
    /// The log's receipt, with how many batch bytes of this segment it vouches for. `None` there means all of them.
    pub receipt: Option<(Option<u64>, Receipt)>,
}

struct Contents<'a> {
    path: &'a Path,
    file: Option<File>,
    file_bytes: u64,
    entries: Vec<&'a Entry>,
    window: Vec<u8>,
    window_at: u64,
}

impl Part {
    pub fn new(name: SegmentName) -> Self {
        Self {
            name,
            known_len: 0,
            known_end: None,
            is_sealed: false,
            next: None,
            may_end_early: false,
            entries: Vec::new(),
            epochs: LeaderEpochs::default(),
            gaps: GapChecksum::UNKNOWN,
            receipt: None,
        }
    }

    /// The batch at `position`, if it is intact and can follow one that ends at `end`. Its checksum covers neither its
    /// offset nor its leader epoch.
    fn batch_at(
        &self,
        contents: &mut Contents,
        position: u64,
        stop: u64,
        end: Offset,
    ) -> Result<Option<Header>, StorageError> {
        let Some(batch) = contents.intact_at(position, stop)? else { return Ok(None) };
        let at = position - SEGMENT_HEADER_BYTES;
        let limit = self.known_end.filter(|_| at < self.known_len).or(self.next);
        let fits = batch.base_offset() >= end.0
            && limit.is_none_or(|limit| batch.next_offset() <= limit.0)
            && (at >= self.known_len || self.epochs.allow(&batch))
            && self.receipt.is_none_or(|(len, receipt)| len.is_some_and(|len| at >= len) || receipt.allows(&batch));
        // Reject a batch whose offset was damaged upwards, or the intact batches after it would be rejected instead.
        let mut overlaps_next = false;
        if fits && batch.base_offset() > end.0 {
            let next = contents.intact_at(position + batch.total_bytes() as u64, stop)?;
            overlaps_next = next.is_some_and(|next| (end.0 + 1..batch.next_offset()).contains(&next.base_offset()));
        }
        Ok((fits && !overlaps_next).then_some(batch))
    }

    /// Passes on each intact batch with its position in the file.
    pub fn scan<E: From<StorageError>>(
        &self,
        id: PartitionId,
        path: &Path,
        mut visit: impl FnMut(u64, &Batch<'_>) -> Result<(), E>,
    ) -> Result<Vec<Damage>, E> {
        let (mut contents, mut found) = (Contents::open(path, &self.entries)?, Vec::new());
        let mut report = |position, reason: &str, cost| {
            found.push(Damage { partition: Some(id), ..Damage::new(path, position, reason, cost) });
        };
        let journalled = self.entries.last().map_or(0, |last| SEGMENT_HEADER_BYTES + last.end());
        let (known, present) = (SEGMENT_HEADER_BYTES + self.known_len, contents.file_bytes.max(journalled));
        let stop = if self.is_sealed { present.min(known) } else { present };
        let is_header_due = self.known_len > 0 || self.entries.first().is_none_or(|first| first.at > 0);
        if is_header_due && contents.file_bytes >= SEGMENT_HEADER_BYTES {
            match check_segment_header(contents.get(0, SEGMENT_HEADER_BYTES)?, id, self.name, path) {
                Err(StorageError::Damaged { reason, .. }) => report(0, &reason, Cost::Nothing),
                other => other?,
            }
        }

        let (mut position, mut end) = (SEGMENT_HEADER_BYTES, self.name.base);
        let (mut intact_until, mut has_junk, mut gaps) = (position, false, GapChecksum::NO_GAPS);
        while position < stop && self.next.is_none_or(|next| end < next) {
            let Some(header) = self.batch_at(&mut contents, position, stop, end)? else {
                has_junk |= contents.get(position, 1)? != [0];
                position = contents.next_stored(position);
                continue;
            };
            if position > intact_until {
                let reason = format!("{} bytes are not an intact batch", position - intact_until);
                report(intact_until, &reason, Cost::Offsets(end..Offset(header.base_offset())));
                gaps = GapChecksum::UNKNOWN;
            }
            visit(position, &contents.batch(position, &header)?)?;
            position += header.total_bytes() as u64;
            gaps = gaps.after(end, Offset(header.base_offset()));
            if position == known && gaps.contradicts(self.gaps) {
                report(
                    SEGMENT_HEADER_BYTES,
                    "a batch's offset has moved within a gap that compaction left",
                    Cost::Nothing,
                );
            }
            (intact_until, has_junk, end) = (position, false, Offset(header.next_offset()));
        }

        let stops_early = !self.is_sealed && !self.may_end_early && self.next.is_some_and(|next| end < next);
        let known = known.max(SEGMENT_HEADER_BYTES + self.receipt.and_then(|(len, _)| len).unwrap_or(0));
        if has_junk || stops_early || intact_until < known {
            let reason = match contents.file {
                None => "it is missing",
                Some(_) if present < known || !has_junk => "its records stop too soon",
                Some(_) => "no intact batch follows",
            };
            let cost = self.next.map_or(Cost::OffsetsFrom(end), |next| Cost::Offsets(end..next));
            report(intact_until, reason, cost);
        }
        Ok(found)
    }
}

impl<'a> Contents<'a> {
    fn open(path: &'a Path, entries: &'a [Entry]) -> Result<Self, StorageError> {
        let file = unless_missing(File::open(path), path)?;
        let file_bytes =
            file.as_ref().map_or(Ok(0), |file| file.metadata().map(|it| it.len())).context("read", path)?;
        Ok(Self { path, file, file_bytes, entries: entries.iter().collect(), window: Vec::new(), window_at: 0 })
    }

    /// Reads a range with the journal's entries applied. Bytes past the end of the file read as zeros.
    fn get(&mut self, position: u64, bytes: u64) -> Result<&[u8], StorageError> {
        if position < self.window_at || position + bytes > self.window_at + self.window.len() as u64 {
            (self.window, self.window_at) = (vec![0; bytes.max(WINDOW_BYTES) as usize], position);
            let stored = self.file_bytes.saturating_sub(position).min(self.window.len() as u64) as usize;
            if let Some(file) = &self.file {
                let read = file.read_exact_at(&mut self.window[..stored], position);
                read.context(format_args!("read at byte {position} of"), self.path)?;
            }
            overlay(&mut self.window, position, &self.entries);
        }
        Ok(&self.window[(position - self.window_at) as usize..][..bytes as usize])
    }

    /// The first position after `position` that the file or a journal entry holds.
    fn next_stored(&self, position: u64) -> u64 {
        let next = position + 1;
        if next < self.file_bytes {
            return next;
        }
        let entry = self.entries.iter().find(|entry| SEGMENT_HEADER_BYTES + entry.end() > next);
        entry.map_or(next, |entry| next.max(SEGMENT_HEADER_BYTES + entry.at))
    }

    /// The header of the batch at `position`, if that ends by `stop` and its checksum is right.
    fn intact_at(&mut self, position: u64, stop: u64) -> Result<Option<Header>, StorageError> {
        let Ok(header) = Header::parse(self.get(position, HEADER_BYTES as u64)?) else { return Ok(None) };
        let bytes = header.total_bytes() as u64;
        let is_intact = position + bytes <= stop && self.batch(position, &header)?.check_crc().is_ok();
        Ok(is_intact.then_some(header))
    }

    fn batch(&mut self, position: u64, header: &Header) -> Result<Batch<'_>, StorageError> {
        Ok(Batch::parse(self.get(position, header.total_bytes() as u64)?).expect("its header has been parsed"))
    }
}
