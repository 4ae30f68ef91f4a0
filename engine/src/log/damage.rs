//! The ranges of a log that reads have found damaged. The log stays online, since its other records may have no other
//! copy.

use std::ops::Range;

use super::{Log, LogInner};
use crate::error::StorageError;
use crate::ids::{Offset, SegmentName};
use crate::index::IndexEntry;

/// The most ranges remembered for each log. Further damage is found again once these are repaired.
const MAX_RANGES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct DamagedRange {
    pub segment: SegmentName,
    /// The boundary where the intact batches before the damage end.
    pub start: IndexEntry,
    /// The boundary where intact batches resume.
    pub end: IndexEntry,
    pub error: StorageError,
}

impl LogInner {
    /// The damaged ranges that are still part of the log after retention, compaction and truncation, with their
    /// offsets.
    pub fn damaged_ranges(&self) -> impl Iterator<Item = (Range<Offset>, &DamagedRange)> {
        let state = &self.state;
        let is_held = |range: &&DamagedRange| state.segment(range.segment).is_some_and(|it| range.end.at <= it.len);
        let held = self.damage.iter().filter(is_held);
        let with_offsets = held.map(|range| (range.start.offset.max(state.start)..range.end.offset, range));
        with_offsets.filter(|(offsets, _)| !offsets.is_empty())
    }

    /// Returns whether the range was newly recorded.
    pub fn note_damage(&mut self, found: DamagedRange) -> bool {
        self.damage = self.damaged_ranges().map(|(_, range)| range.clone()).collect();
        let is_known = |known: &DamagedRange| known.segment == found.segment && known.end.at == found.end.at;
        let is_new =
            self.damage.len() < MAX_RANGES && found.end.offset > self.state.start && !self.damage.iter().any(is_known);
        if is_new {
            self.damage.push(found);
            self.tell_watchers();
        }
        is_new
    }

    /// Forgets the damage within bytes of a segment that have been found or made intact.
    pub fn note_intact(&mut self, segment: SegmentName, bytes: Range<u64>) {
        self.damage.retain(|it| it.segment != segment || it.start.at < bytes.start || it.end.at > bytes.end);
    }
}

impl Log {
    /// The offsets of a range that [`crate::Store::repair`] should replace.
    pub fn damaged_range(&self) -> Option<Range<Offset>> {
        self.inner.borrow().damaged_ranges().next().map(|(offsets, _)| offsets)
    }

    /// The error that was found in [`Self::damaged_range`].
    pub fn damage(&self) -> Option<StorageError> {
        self.inner.borrow().damaged_ranges().next().map(|(_, range)| range.error.clone())
    }
}
