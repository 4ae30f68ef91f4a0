//! What one log must hold, kept as a plain list of batches.

use std::ops::RangeInclusive;

use spool_engine::{Bounds, Offset, ReadLimit, TimedOffset};
use spool_records::{Batch, Header};

pub const IDEMPOTENT: i64 = 7;

pub struct Stored {
    pub bytes: Vec<u8>,
    pub header: Header,
}

impl Stored {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { header: Header::parse(&bytes).unwrap(), bytes }
    }

    pub fn base(&self) -> Offset {
        Offset(self.header.base_offset())
    }

    pub fn end(&self) -> Offset {
        Offset(self.header.next_offset())
    }
}

#[derive(Default)]
pub struct Model {
    /// Those below the start stay in the list.
    pub batches: Vec<Stored>,
    pub end: Offset,
    /// The highest end that the log has called durable.
    pub acknowledged: Offset,
    /// After a crash, the start lies between these two.
    pub durable_start: Offset,
    pub start: Offset,
    /// The target of a truncation that has not succeeded yet.
    pub truncating: Option<Offset>,
    /// Whether that is a reset.
    pub resetting: bool,
    pub truncations: u32,
    /// Whether a truncation came after the start had moved, so that a producer's earlier batches may be unknown.
    pub forgetful: bool,
    /// The highest watermark since the last truncation or start.
    watermark: Offset,
    /// How many batches the last truncation left. The log may have forgotten their sequence numbers.
    pub forgettable: usize,
}

impl Model {
    pub fn push(&mut self, bytes: Vec<u8>) {
        let stored = Stored::new(bytes);
        self.end = stored.end();
        self.batches.push(stored);
    }

    pub fn observe(&mut self, bounds: Bounds) {
        let Bounds { start, stable, high_watermark: end, durable, log_end_offset: appended } = bounds;
        assert!([start, stable, end, durable, appended].is_sorted(), "{bounds:?}");
        if self.was_reset(bounds) {
            return;
        }
        assert!(appended <= self.end, "{bounds:?} passes the last append, at {}", self.end);
        assert!(end >= self.watermark || self.truncating.is_some(), "{bounds:?} fell from {}", self.watermark);
        self.watermark = end;
        self.acknowledged = self.acknowledged.max(durable);
        self.start = self.start.max(bounds.start);
    }

    /// The batches that end after `offset`.
    pub fn after(&self, offset: Offset) -> &[Stored] {
        &self.batches[self.batches.partition_point(|batch| batch.end() <= offset)..]
    }

    /// The idempotent producer's batches since the `nth` batch, newest first.
    pub fn sequenced(&self, nth: usize) -> impl Iterator<Item = &Stored> {
        self.batches[nth..].iter().rev().filter(|batch| batch.header.producer_id() == IDEMPOTENT)
    }

    /// Where a truncation to `target` may leave the end: in a gap or below the start, any offset will do.
    fn ends_after_cut(&self, target: Offset) -> RangeInclusive<Offset> {
        self.batches.iter().map(Stored::end).rfind(|&end| end <= target).unwrap_or_default()..=target
    }

    fn was_reset(&self, bounds: Bounds) -> bool {
        self.resetting && self.truncating == Some(bounds.log_end_offset)
    }

    pub fn finish_truncation(&mut self, bounds: Bounds) {
        let (target, end) = (self.truncating.take().unwrap(), bounds.log_end_offset);
        if self.resetting {
            assert_eq!((bounds.start, end), (target, target));
            *self = Self { start: end, durable_start: end, truncations: self.truncations, ..Self::default() };
        } else {
            assert!(self.ends_after_cut(target).contains(&end), "{bounds:?} after truncating to {target}");
            self.forgetful |= self.start.max(bounds.start) > Offset(0);
        }
        self.durable_start = self.durable_start.min(end);
        self.start = self.start.min(end);
        self.end_at(end);
        self.forgettable = if self.forgetful { self.batches.len() } else { 0 };
    }

    fn end_at(&mut self, end: Offset) {
        self.batches.retain(|batch| batch.end() <= end);
        (self.end, self.acknowledged, self.watermark) = (end, end, Offset(0));
    }

    /// Checks what recovery found, all of which is acknowledged from now on.
    pub fn recover(&mut self, bounds: Bounds, found: &[Vec<u8>]) {
        let end = bounds.log_end_offset;
        let was_cut = !self.resetting && self.truncating.is_some_and(|target| end <= target) && end < self.acknowledged;
        if was_cut || self.was_reset(bounds) {
            self.finish_truncation(bounds);
        } else if self.truncating.take().is_some() && !std::mem::take(&mut self.resetting) {
            self.forgettable = self.batches.partition_point(|batch| batch.end() <= end);
            self.forgetful |= self.start > Offset(0);
        }
        assert!(end >= self.acknowledged, "lost records: {bounds:?}, acknowledged to {}", self.acknowledged);
        let boundary = end == self.acknowledged || self.batches.iter().any(|batch| batch.end() == end);
        assert!(boundary, "invented records: no append ended where {bounds:?} does");
        let starts = self.durable_start..=self.start;
        assert!(starts.contains(&bounds.start), "{bounds:?} does not start within {starts:?}");
        self.end_at(end);
        (self.durable_start, self.start) = (bounds.start, bounds.start);
        let same = self.after(bounds.start).iter().map(|batch| &batch.bytes).eq(found);
        assert!(same, "the records within {bounds:?} are not those that were appended");
    }

    /// `before` is the log as the read found it, and `after` as it left it.
    pub fn check_read(&self, [before, after]: [Bounds; 2], offset: Offset, limit: ReadLimit, bytes: &[u8]) {
        let (expected, mut rest, mut count) = (self.after(offset), bytes, 0);
        while !rest.is_empty() {
            let batch = expected.get(count).filter(|batch| batch.end() <= after.visible(limit.horizon));
            rest = batch.and_then(|batch| rest.strip_prefix(&batch.bytes[..])).expect("a read returned wrong bytes");
            count += 1;
        }
        assert!(bytes.len() <= limit.max_bytes || (limit.at_least_one && count == 1), "a read overran {limit:?}");
        let fits = |batch: &Stored| limit.at_least_one || batch.bytes.len() <= limit.max_bytes;
        let due = expected.first().is_some_and(|first| first.end() <= before.visible(limit.horizon) && fits(first));
        assert!(count > 0 || !due, "nothing was read at {offset} of {before:?}");
    }

    pub fn first_at_time(&self, timestamp: i64) -> Option<TimedOffset> {
        self.after(self.start).iter().filter(|batch| batch.header.max_timestamp() >= timestamp).find_map(|stored| {
            let mut scratch = Vec::new();
            let records = Batch::parse(&stored.bytes).unwrap().records(&mut scratch, usize::MAX).map(Result::unwrap);
            records
                .map(|record| TimedOffset { offset: Offset(record.offset), timestamp: record.timestamp })
                .find(|found| found.timestamp >= timestamp && found.offset >= self.start)
        })
    }
}
