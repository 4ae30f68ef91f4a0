//! Reads by offset and by time, from memory where possible and from segments otherwise.

use bytes::{Bytes, BytesMut};

use super::Store;
use crate::disk::{Disk, align_down};
use crate::error::{IoContext, ReadError, StorageError};
use crate::ids::Offset;
use crate::log::{Log, Piece, ReadLimit, Records, SEGMENT_HEADER_BYTES};

/// Below this size one direct read is cheaper than a trip through the page cache.
const SHARE_BYTES: u64 = 32 << 10;
const SEARCH_STEP: ReadLimit = ReadLimit { max_bytes: 256 << 10, at_least_one: true };

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Copy,
    FileRange,
}

impl<D: Disk> Store<D> {
    /// Adds whole durable batches to `out`, from the first that ends after `offset`, and returns their size.
    /// Their checksums are left to the receiver. After an error `out` is unchanged.
    pub async fn read(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        out: &mut Records<D::Shared>,
    ) -> Result<usize, ReadError> {
        self.read_as(Delivery::FileRange, log, offset, limit, out).await
    }

    /// Like [`Self::read`], but into memory and with the checksums verified.
    pub async fn read_bytes(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Bytes, ReadError> {
        let mut out = Records::default();
        let mut bytes = BytesMut::with_capacity(self.read_as(Delivery::Copy, log, offset, limit, &mut out).await?);
        for piece in &out.pieces {
            let Piece::Memory(part) = piece else { unreachable!("a copying read yields no file ranges") };
            bytes.extend_from_slice(part);
        }
        for batch in spool_records::batches(&bytes) {
            batch.and_then(|batch| batch.check_crc()).map_err(|error| self.damaged_near(log, offset, error))?;
        }
        Ok(bytes.freeze())
    }

    fn damaged_near(&self, log: &Log, offset: Offset, reason: impl std::fmt::Display) -> StorageError {
        let state = &log.inner.borrow().state;
        let path = self.layout.segment(log.id, state.segments[state.segment_holding(offset)].name);
        StorageError::damaged(&path, SEGMENT_HEADER_BYTES, format!("at or after offset {offset}, {reason}"))
    }

    async fn read_as(
        &self,
        delivery: Delivery,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        out: &mut Records<D::Shared>,
    ) -> Result<usize, ReadError> {
        let generation = || log.inner.borrow().state.generation;
        loop {
            let before = generation();
            match self.try_read(delivery, log, offset, limit, out).await {
                // A truncation may have shortened the file under the read.
                Err(ReadError::Storage(_)) if generation() != before => {}
                outcome => return outcome,
            }
        }
    }

    async fn try_read(
        &self,
        delivery: Delivery,
        log: &Log,
        mut offset: Offset,
        limit: ReadLimit,
        out: &mut Records<D::Shared>,
    ) -> Result<usize, ReadError> {
        loop {
            if let Some(bytes) = log.read_cached(offset, limit, out)? {
                return Ok(bytes);
            }
            let (name, next, segment_len, generation) = {
                let state = &log.inner.borrow().state;
                let nth = state.segment_holding(offset);
                let segment = &state.segments[nth];
                let sealed_len = (nth + 1 < state.segments.len()).then_some(segment.len);
                (segment.name, state.segment_end(nth), sealed_len, state.generation)
            };
            if let Some((reader, len)) = self.reader(log, name).await? {
                let start = reader.seek(&self.disk, offset, len).await?;
                if start.at < len {
                    let end = reader.read_end(&self.disk, start, len, (limit.max_bytes as u64, limit.at_least_one));
                    let (from, to) = (SEGMENT_HEADER_BYTES + start.at, SEGMENT_HEADER_BYTES + end.await?);
                    // A block that will be written again must stay out of the page cache.
                    let stable = if segment_len == Some(len) { to } else { align_down(SEGMENT_HEADER_BYTES + len) };
                    let share = delivery == Delivery::FileRange && stable.min(to) >= from + SHARE_BYTES;
                    let copy_from = if share { stable.min(to) } else { from };
                    let copied = reader.file.read_exact(&self.disk, copy_from..to).await?;
                    if share {
                        self.disk.prefetch(&reader.shared, from..copy_from).await.context("read", &reader.file.path)?;
                        out.pieces.push(Piece::File(reader.shared.clone(), from..copy_from));
                    }
                    out.push_bytes(copied.into());
                    return Ok((to - from) as usize);
                }
            }
            // Compaction left nothing from `offset` on in this segment. If segments changed meanwhile, look again.
            let state = &log.inner.borrow().state;
            if state.generation == generation && state.segment(name).is_some() {
                offset = next;
            }
        }
    }

    /// The first durable record whose timestamp is at least `timestamp`. A batch may unpack to `max_batch_bytes`.
    pub async fn offset_for_time(
        &self,
        log: &Log,
        timestamp: i64,
        max_batch_bytes: usize,
    ) -> Result<Option<TimedOffset>, StorageError> {
        let mut offset = Offset(0);
        let mut scratch = Vec::new();
        loop {
            offset = self.skip_earlier(log, offset.max(log.bounds()?.start), timestamp).await?;
            let bytes = match self.read_bytes(log, offset, SEARCH_STEP).await {
                Ok(bytes) if !bytes.is_empty() => bytes,
                Err(ReadError::Storage(error)) => return Err(error),
                Err(ReadError::OutOfRange) if offset < log.bounds()?.start => continue,
                _ => return Ok(None),
            };
            for batch in spool_records::batches(&bytes).flatten() {
                if batch.header().max_timestamp() >= timestamp {
                    for record in batch.records(&mut scratch, max_batch_bytes) {
                        let record = record.map_err(|error| self.damaged_near(log, offset, error))?;
                        if record.timestamp >= timestamp && record.offset >= offset.0 {
                            return Ok(Some(TimedOffset {
                                offset: Offset(record.offset),
                                timestamp: record.timestamp,
                            }));
                        }
                    }
                }
                offset = Offset(batch.header().next_offset());
            }
        }
    }

    /// Moves `offset` past the segments and index entries that hold only earlier timestamps.
    async fn skip_earlier(&self, log: &Log, offset: Offset, timestamp: i64) -> Result<Offset, StorageError> {
        let name = {
            let inner = log.inner.borrow();
            let segments = &inner.state.segments[inner.state.segment_holding(offset)..];
            match segments.iter().find(|segment| segment.len > 0 && segment.max_timestamp >= timestamp) {
                Some(segment) if segment.start < inner.written => segment.name,
                Some(unwritten) => return Ok(offset.max(unwritten.name.base)),
                None => return Ok(inner.state.end),
            }
        };
        let reader = self.reader(log, name).await?;
        let entry = reader.map(|(reader, len)| reader.last_entry(len, |entry| entry.max_timestamp < timestamp));
        Ok(entry.map_or(offset, |entry| offset.max(entry.offset)))
    }

    /// The first record with the log's greatest timestamp.
    pub async fn latest_by_time(&self, log: &Log, max_batch_bytes: usize) -> Result<Option<TimedOffset>, StorageError> {
        let (end, timestamp) = {
            let state = &log.inner.borrow().state;
            (state.end, state.live_segments().iter().map(|segment| segment.max_timestamp).max().unwrap_or(-1))
        };
        self.durable(log, end).await?;
        self.offset_for_time(log, timestamp, max_batch_bytes).await
    }
}
