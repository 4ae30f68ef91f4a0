//! Walks one segment with its journal entries laid over it, and finds the next intact batch after any damage.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use spool_records::{Batch, HEADER_BYTES, Header};

use super::{Cost, Damage, unless_missing};
use crate::error::{IoContext, StorageError};
use crate::ids::{Offset, PartitionId, SegmentName};
use crate::journal::Entry;
use crate::log::{SEGMENT_HEADER_BYTES, check_segment_header};
use crate::recovery::overlay;

const WINDOW_BYTES: u64 = 1 << 20;

/// A segment, and what is expected of it.
pub(super) struct Part {
    pub name: SegmentName,
    /// The batch bytes that a checkpoint vouches for.
    pub known_len: u64,
    /// The offset at which those end, in the checkpoint's last segment.
    pub known_end: Option<Offset>,
    /// Nothing after `known_len` counts.
    pub is_sealed: bool,
    /// The next segment's base.
    pub next: Option<Offset>,
    /// Compaction may have removed its last batches, and no checkpoint says whether it has.
    pub may_end_early: bool,
    pub entries: Vec<Entry>,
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
        let entries = Vec::new();
        Self { name, known_len: 0, known_end: None, is_sealed: false, next: None, may_end_early: false, entries }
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
        let (mut intact_until, mut has_junk) = (position, false);
        while position < stop && self.next.is_none_or(|next| end < next) {
            let limit = self.known_end.filter(|_| position < known).or(self.next);
            let Some(batch) = contents.batch_at(position, stop, end, limit)? else {
                has_junk |= contents.get(position, 1)? != [0];
                position = contents.next_stored(position);
                continue;
            };
            let header = batch.header();
            if position > intact_until {
                let reason = format!("{} bytes are not an intact batch", position - intact_until);
                report(intact_until, &reason, Cost::Offsets(end..Offset(header.base_offset())));
            }
            visit(position, &batch)?;
            position += header.total_bytes() as u64;
            (intact_until, has_junk, end) = (position, false, Offset(header.next_offset()));
        }

        let stops_early = !self.is_sealed && !self.may_end_early && self.next.is_some_and(|next| end < next);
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

    /// Past the file's end lie zeros.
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

    /// The checksum does not cover a batch's offsets, so they must lie between `first` and `limit`.
    fn batch_at(
        &mut self,
        position: u64,
        stop: u64,
        first: Offset,
        limit: Option<Offset>,
    ) -> Result<Option<Batch<'_>>, StorageError> {
        let Ok(header) = Header::parse(self.get(position, HEADER_BYTES as u64)?) else { return Ok(None) };
        let (base, bytes) = (header.base_offset(), header.total_bytes() as u64);
        let last = base.saturating_add(header.last_offset_delta().into());
        if base < first.0 || last < base || last >= limit.map_or(i64::MAX, |limit| limit.0) || position + bytes > stop {
            return Ok(None);
        }
        Ok(Batch::parse(self.get(position, bytes)?).ok().filter(|batch| batch.check_crc().is_ok()))
    }
}
