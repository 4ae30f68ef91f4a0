//! Reads by offset and by time, from memory where possible and from segments otherwise.

use bytes::{Bytes, BytesMut};

use super::Store;
use crate::disk::{Disk, align_down};
use crate::error::{IoContext, ReadError, StorageError};
use crate::ids::{Offset, SegmentName};
use crate::log::{Horizon, Log, LogInner, Piece, ReadLimit, Records, SEGMENT_HEADER_BYTES};

/// Below this size one direct read is cheaper than a trip through the page cache.
const SHARE_BYTES: u64 = 32 << 10;
const SEARCH_STEP: ReadLimit = ReadLimit { max_bytes: 256 << 10, at_least_one: true, horizon: Horizon::Committed };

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

/// Where a read from disk starts, and what bounds it.
struct Place {
    offset: Offset,
    name: SegmentName,
    /// The first offset after the segment.
    next: Offset,
    sealed_len: Option<u64>,
}

impl Place {
    fn of(inner: &LogInner, offset: Offset) -> Self {
        let (state, nth) = (&inner.state, inner.state.segment_holding(offset));
        let segment = &state.segments[nth];
        let sealed_len = (nth + 1 < state.segments.len()).then_some(segment.len);
        Self { offset, name: segment.name, next: state.segment_end(nth), sealed_len }
    }
}

struct Found<F> {
    /// A range of the file and a copy of what follows it, either of which may be empty.
    pieces: [Piece<F>; 2],
    end: Offset,
}

impl<D: Disk> Store<D> {
    /// Adds whole batches to `out`, from the first that ends after `offset`, and returns their size.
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
        let (mut at, mut check) = (offset, crate::plausible::rising_from(offset));
        for batch in spool_records::batches(&bytes) {
            at = batch.as_ref().map_or(at, |batch| at.max(Offset(batch.header().base_offset())));
            if let Err(error) = batch.and_then(&mut check) {
                let (name, error) = (Place::of(&log.inner.borrow(), at).name, self.damaged_near(log, at, error));
                log.note_damage(name, &error);
                return Err(error.into());
            }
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
        mut offset: Offset,
        limit: ReadLimit,
        out: &mut Records<D::Shared>,
    ) -> Result<usize, ReadError> {
        loop {
            if let Some(bytes) = log.read_cached(offset, limit, out)? {
                return Ok(bytes);
            }
            let (place, generation, lineage) = {
                let inner = log.inner.borrow();
                (Place::of(&inner, offset), inner.state.generation, inner.state.lineage())
            };
            let found = self.read_segment(delivery, log, &place, limit).await;
            let (is_stale, is_unchanged) = {
                let state = &log.inner.borrow().state;
                let is_gone = state.segment(place.name).is_none() || offset < state.start;
                (is_gone || state.lineage() != lineage, state.generation == generation)
            };
            match found {
                // What was read may no longer be part of the log, which then says nothing of its aborts either.
                _ if is_stale => {}
                Ok(Some(Found { pieces, end })) => {
                    out.end = end;
                    let (before, counters) = (out.pieces.len(), &mut *self.counters.borrow_mut());
                    out.pieces.extend(pieces.into_iter().filter(|piece| piece.bytes() > 0));
                    counters.cache_misses += 1;
                    if let Some(range @ Piece::File(..)) = out.pieces.get(before) {
                        counters.file_range_bytes += range.bytes() as u64;
                    }
                    return Ok(out.pieces[before..].iter().map(Piece::bytes).sum());
                }
                // Compaction left nothing from `offset` on in this segment.
                Ok(None) if is_unchanged => offset = place.next,
                Ok(None) => {}
                Err(error) => {
                    log.note_damage(place.name, &error);
                    return Err(error.into());
                }
            }
        }
    }

    /// Gives `None` if the segment has nothing from the place on.
    async fn read_segment(
        &self,
        delivery: Delivery,
        log: &Log,
        place: &Place,
        limit: ReadLimit,
    ) -> Result<Option<Found<D::Shared>>, StorageError> {
        let Some((reader, len)) = self.reader(log, place.name).await? else { return Ok(None) };
        // Only durable bytes lie within `len`, so most reads need not look for their horizon.
        let (durable, visible) = {
            let inner = log.inner.borrow();
            let next = if place.sealed_len.is_some() { place.next } else { inner.state.end };
            (next.min(inner.durable.offset), inner.visible(limit.horizon))
        };
        let start = reader.seek(&self.disk, place.offset, len).await?;
        if start.at >= len {
            return Ok(None);
        }
        let mut end = reader.read_end(&self.disk, start, len, (limit.max_bytes as u64, limit.at_least_one)).await?;
        if visible < durable && reader.last_entry(len, |entry| entry.offset <= visible).at < end {
            end = end.min(reader.seek(&self.disk, visible, len).await?.at).max(start.at);
        }
        let (from, to) = (SEGMENT_HEADER_BYTES + start.at, SEGMENT_HEADER_BYTES + end);
        // A block that will be written again must stay out of the page cache.
        let fixed = if place.sealed_len == Some(len) { to } else { align_down(SEGMENT_HEADER_BYTES + len).min(to) };
        let share = delivery == Delivery::FileRange && fixed >= from + SHARE_BYTES;
        let copy_from = if share { fixed } else { from };
        let copied = reader.file.read_exact(&self.disk, copy_from..to).await?;
        if share {
            self.disk.prefetch(&reader.shared, from..copy_from).await.context("read", &reader.file.path)?;
        }
        let pieces = [Piece::File(reader.shared.clone(), from..copy_from), Piece::Memory(copied.into())];
        Ok(Some(Found { pieces, end: reader.offset_from(end).unwrap_or(durable).min(visible) }))
    }

    /// The first committed record whose timestamp is at least `timestamp`. A batch may unpack to `max_batch_bytes`.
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
