//! The one way in which a running store reads a segment: from a known boundary on, checking every batch.

use std::ops::Range;

use bytes::Bytes;

use super::Store;
use super::readers::SegmentReader;
use crate::check::{Check, Selection, Stretch};
use crate::disk::{Disk, Inspector, align_down};
use crate::error::{IoContext, StorageError};
use crate::ids::{Offset, SegmentName};
use crate::index::{GapChecksum, IndexEntry};
use crate::log::{DamagedRange, Log, LogInner, Piece, SEGMENT_HEADER_BYTES};

/// Below this size one direct read is cheaper than a trip through the page cache.
const SHARE_BYTES: u64 = 32 << 10;
const READ_STEP_BYTES: u64 = 2 << 20;
/// How far past damage an intact batch is looked for, where the index has a hole.
const RESUME_SEARCH_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    Copy,
    FileRange,
}

/// Batches that have passed their checks.
pub(super) struct Found<F> {
    /// The boundaries before the first batch and after the last.
    pub span: Range<IndexEntry>,
    /// The batches are in this range of the file, followed by `copied`. Either may be empty.
    pub shared: Piece<F>,
    pub copied: Bytes,
}

/// The bytes of a stretch that were read by direct I/O, less those that cannot be selected.
#[derive(Default)]
struct Copied {
    at: u64,
    bytes: Vec<u8>,
}

impl Copied {
    fn add(&mut self, at: u64, window: Vec<u8>, needed: Range<u64>) {
        if at >= needed.end {
            return;
        }
        if self.bytes.is_empty() || at <= needed.start {
            *self = Self { at, bytes: window };
        } else {
            self.bytes.extend(window);
        }
    }
}

impl<D: Disk> Store<D> {
    /// Gives `None` if the segment has left the log, or has no durable batch that ends after the selection's start.
    /// Damage is noted with the log, and is an error only if the first selected batch lies in it.
    pub(super) async fn scan(
        &self,
        log: &Log,
        name: SegmentName,
        selection: Selection,
        delivery: Delivery,
    ) -> Result<Option<Found<D::Shared>>, StorageError> {
        let opened = self.reader(log, name).await.inspect_err(|error| self.note_unreadable(log, name, error))?;
        let Some((reader, len)) = opened else { return Ok(None) };
        let offset = selection.offsets.0;
        let mut start = reader.last_entry(len, |entry| entry.offset <= offset);
        let mut is_past_damage = false;
        loop {
            let (stretch, fixed) = {
                let inner = log.inner.borrow();
                let Some(end) = readable_end(&inner, name, len) else { return Ok(None) };
                let passed = inner.damage.iter().filter(|it| it.segment == name && it.end.offset <= offset);
                let resumption = passed.map(|it| it.end).filter(|it| it.at <= end.at).max_by_key(|it| it.at);
                if let Some(resumption) = resumption.filter(|it| it.at > start.at) {
                    (start, is_past_damage) = (resumption, true);
                }
                let anchors = reader.anchors(start, end, selection.max_bytes);
                let epochs = inner.state.expected_epochs(start.offset..anchors.back().unwrap_or(&end).offset);
                let segment = inner.state.segment(name).expect("it has an end");
                // A block that will be written again must stay out of the page cache.
                let is_final = end.at == segment.len && name != inner.state.active().name;
                let fixed = SEGMENT_HEADER_BYTES + end.at;
                let fixed = if is_final { fixed } else { align_down(fixed) }.saturating_sub(SEGMENT_HEADER_BYTES);
                (Stretch { start, anchors, epochs, has_gaps: segment.gaps.shows_gaps() }, fixed)
            };
            let Some(last_anchor) = stretch.anchors.back().map(|anchor| anchor.at) else { return Ok(None) };
            let shares = delivery == Delivery::FileRange && fixed.min(last_anchor) >= start.at + SHARE_BYTES;
            let copy_from = if shares { fixed } else { start.at };
            let check = Check::new(stretch, selection, self.config.index_interval_bytes);
            let mut copied = Copied::default();
            let (check, outcome) = self.feed(&reader, check, copy_from, &mut copied).await;
            if !is_past_damage {
                reader.learn(check.unindexed());
            }
            log.inner.borrow_mut().note_intact(name, start.at..check.confirmed.at);
            if let Some(span) = check.selected() {
                let is_past_end = span.start.at == last_anchor;
                return Ok((!is_past_end).then(|| found(&reader, span, copy_from, copied)));
            }
            let error = outcome.err().unwrap_or_else(|| {
                let (position, reason) = (SEGMENT_HEADER_BYTES + check.confirmed.at, check.failure);
                StorageError::damaged(&reader.file.path, position, reason.expect("a check ends with a result"))
            });
            if !error.spoils_segment() {
                return Err(error);
            }
            let damaged = self.delimit(log, &reader, name, check.into_rest(), error).await;
            self.note_damage(log, damaged.clone());
            if damaged.end.offset > offset {
                return Err(damaged.error);
            }
            (start, is_past_damage) = (damaged.end, true);
        }
    }

    /// Feeds the check the bytes that it needs: through the page cache before `copy_from`, and by direct reads after.
    async fn feed(
        &self,
        reader: &SegmentReader<D>,
        mut check: Check,
        copy_from: u64,
        copied: &mut Copied,
    ) -> (Check, Result<(), StorageError>) {
        if check.position() < copy_from && check.wanted_bytes() > 0 {
            let range = SEGMENT_HEADER_BYTES + check.position()..SEGMENT_HEADER_BYTES + copy_from;
            let outcome;
            (check, outcome) = self.disk.prefetch(&reader.shared, range, check).await;
            if outcome.is_err() {
                return (check, outcome.context("read", &reader.file.path));
            }
        }
        while let wanted @ 1.. = check.wanted_bytes() {
            let position = SEGMENT_HEADER_BYTES + check.position();
            match reader.file.read(&self.disk, position..position + wanted.min(READ_STEP_BYTES)).await {
                Ok(window) if window.is_empty() => {
                    return (check, Err(StorageError::damaged(&reader.file.path, position, "the file ends too soon")));
                }
                Ok(window) => {
                    let needed_before = check.may_select().end;
                    check.inspect(&window);
                    copied.add(position - SEGMENT_HEADER_BYTES, window, check.may_select().start..needed_before);
                }
                Err(error) => return (check, Err(error)),
            }
        }
        (check, Ok(()))
    }

    /// Finds where the damage at the start of `rest` ends.
    async fn delimit(
        &self,
        log: &Log,
        reader: &SegmentReader<D>,
        segment: SegmentName,
        rest: Stretch,
        error: StorageError,
    ) -> DamagedRange {
        let start = rest.start;
        let is_same = |known: &&DamagedRange| known.segment == segment && known.start.at == start.at;
        if let Some(known) = log.inner.borrow().damage.iter().find(is_same) {
            return known.clone();
        }
        let (position, bytes) = (SEGMENT_HEADER_BYTES + start.at, rest.anchors[0].at - start.at);
        let window = reader.file.read_exact(&self.disk, position..position + bytes.min(RESUME_SEARCH_BYTES)).await;
        DamagedRange { segment, start, end: rest.end_of_damage(&window.unwrap_or_default()), error }
    }

    /// A segment that cannot be opened, or is not the one that its name says, is damaged as a whole.
    fn note_unreadable(&self, log: &Log, segment: SegmentName, error: &StorageError) {
        let end = {
            let inner = log.inner.borrow();
            let durable = inner.written.min(inner.durable.position);
            let len = inner.state.segment(segment).map(|it| durable.clamp(it.start, it.end()) - it.start);
            len.and_then(|len| readable_end(&inner, segment, len)).filter(|_| inner.fault.is_none())
        };
        if let Some(end) = end.filter(|_| error.spoils_segment()) {
            let start = IndexEntry::first(segment.base);
            self.note_damage(log, DamagedRange { segment, start, end, error: error.clone() });
        }
    }

    fn note_damage(&self, log: &Log, damaged: DamagedRange) {
        let (first, last, error) = (damaged.start.offset, damaged.end.offset.0 - 1, damaged.error.clone());
        if log.inner.borrow_mut().note_damage(damaged) {
            tracing::error!("offsets {first} to {last} of partition {} cannot be read: {error}", log.id);
            self.counters.borrow_mut().damaged_ranges += 1;
        }
    }

    /// The boundary before the first batch of the segment that ends after `offset`, or its end if there is none.
    pub(super) async fn seek(&self, log: &Log, name: SegmentName, offset: Offset) -> Result<IndexEntry, StorageError> {
        let nothing = Selection { offsets: (offset, offset), max_bytes: 0, at_least_one: false };
        Ok(match self.scan(log, name, nothing, Delivery::Copy).await? {
            Some(found) => found.span.start,
            None => match log.inner.borrow().state.segment(name) {
                Some(segment) => segment.end_boundary(offset),
                None => IndexEntry::first(offset),
            },
        })
    }
}

/// The boundary after the first `len` bytes of a segment, which are written and durable.
fn readable_end(inner: &LogInner, name: SegmentName, len: u64) -> Option<IndexEntry> {
    let segment = inner.state.segment(name)?;
    let end = segment.end_boundary(inner.state.segment_end(inner.state.segment_holding(name.base)));
    if len >= segment.len {
        return Some(end);
    }
    // The tail holds all that is not both written and durable, but may have evicted more since `len` was taken.
    let position = (segment.start + len).max(inner.tail.start.position).min(segment.end());
    let offset = inner.tail.offset_before(position).min(end.offset);
    Some(IndexEntry { offset, at: position - segment.start, gaps: GapChecksum::UNKNOWN, ..end })
}

fn found<D: Disk>(
    reader: &SegmentReader<D>,
    span: Range<IndexEntry>,
    copy_from: u64,
    copied: Copied,
) -> Found<D::Shared> {
    let middle = copy_from.clamp(span.start.at, span.end.at);
    let in_file = SEGMENT_HEADER_BYTES + span.start.at..SEGMENT_HEADER_BYTES + middle;
    let copied = match span.end.at - middle {
        0 => Bytes::new(),
        bytes => Bytes::from(copied.bytes).slice((middle - copied.at) as usize..).slice(..bytes as usize),
    };
    Found { span, shared: Piece::File(reader.shared.clone(), in_file), copied }
}
