//! What is known of one segment without opening it.

use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};
use spool_records::Header;

use crate::error::StorageError;
use crate::ids::{Offset, PartitionId, Position, SegmentName};
use crate::index::IndexEntry;
use crate::layout::Stamp;

const STAMP: Stamp = Stamp(b"SPOOLSEG");

/// Batches follow the file's header at once.
pub(crate) const SEGMENT_HEADER_BYTES: u64 = 64;

pub(crate) fn segment_header(log: PartitionId, name: SegmentName) -> Vec<u8> {
    let mut header = Vec::new();
    STAMP.encode(&mut header);
    log.encode(&mut header);
    name.encode(&mut header);
    header.resize(SEGMENT_HEADER_BYTES as usize, 0);
    header
}

pub(crate) fn check_segment_header(
    found: &[u8],
    log: PartitionId,
    name: SegmentName,
    path: &Path,
) -> Result<(), StorageError> {
    STAMP.strip(&mut &*found, path)?;
    if found.starts_with(&segment_header(log, name)) {
        Ok(())
    } else {
        Err(StorageError::damaged(path, 0, "its header does not match its name"))
    }
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub name: SegmentName,
    pub start: Position,
    /// Batch bytes appended. An empty segment has no file.
    pub len: u64,
    /// The first batch's greatest timestamp, from which the segment's age counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// The broker's clock at the last append, which stands in when records carry no timestamp.
    pub touched_ms: i64,
    /// Entries that are not yet in the index file.
    pub index: Vec<IndexEntry>,
    pub index_file_bytes: u64,
    indexed_at: u64,
}

impl Segment {
    pub fn new(name: SegmentName, start: Position) -> Self {
        Self {
            name,
            start,
            len: 0,
            first_timestamp: -1,
            max_timestamp: -1,
            touched_ms: 0,
            index: Vec::new(),
            index_file_bytes: 0,
            indexed_at: 0,
        }
    }

    pub fn end(&self) -> Position {
        self.start + self.len
    }

    /// The time from which retention counts.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.touched_ms }
    }

    /// Accounts for a batch. `boundary` is where the batch before it ended.
    pub fn push(&mut self, batch: &Header, boundary: Offset, now_ms: i64, index_interval_bytes: u64) {
        if self.len == 0 {
            self.first_timestamp = batch.max_timestamp();
        } else if self.len - self.indexed_at >= index_interval_bytes {
            self.index.push(IndexEntry { offset: boundary, at: self.len, max_timestamp: self.max_timestamp });
            self.indexed_at = self.len;
        }
        self.len += batch.total_bytes() as u64;
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
        self.touched_ms = now_ms;
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        self.name.encode(out);
        out.put_u64(self.len);
        out.put_i64(self.first_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.touched_ms);
    }

    pub fn decode(input: &mut impl Buf, start: Position) -> Result<Self, TryGetError> {
        let name = SegmentName::decode(input)?;
        Ok(Self {
            len: crate::plausible::take_size(input)?,
            first_timestamp: input.try_get_i64()?,
            max_timestamp: input.try_get_i64()?,
            touched_ms: input.try_get_i64()?,
            ..Self::new(name, start)
        })
    }
}
