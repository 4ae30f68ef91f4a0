//! A log in memory that keeps apart what is appended, durable and committed.

use fastrand::Rng;
use spool_engine::{Bounds, Offset};

use crate::replica::replication::Cut;

/// What a producer writes. Its two numbers tell it from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub producer: usize,
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub leader_epoch: i32,
    pub record: Record,
}

#[derive(Debug, Default)]
pub struct Log {
    start: Offset,
    entries: Vec<Entry>,
    durable: Offset,
    watermark: Offset,
    /// As of the last checkpoint.
    saved_watermark: Offset,
    limit: Option<Offset>,
    /// Offline until it is reset.
    pub failed: bool,
}

impl Log {
    pub fn bounds(&self) -> Bounds {
        let appended = Offset(self.start.0 + self.entries.len() as i64);
        Bounds { start: self.start, stable: self.watermark, end: self.watermark, durable: self.durable, appended }
    }

    /// Empty if the log does not have the offset.
    pub fn from(&self, offset: Offset) -> &[Entry] {
        usize::try_from(offset.0 - self.start.0).ok().and_then(|skipped| self.entries.get(skipped..)).unwrap_or(&[])
    }

    pub fn last_epoch(&self) -> i32 {
        self.entries.last().map_or(-1, |entry| entry.leader_epoch)
    }

    pub fn end_of_epoch(&self, epoch: i32) -> Option<(i32, Offset)> {
        let count = self.entries.partition_point(|entry| entry.leader_epoch <= epoch);
        Some((self.entries[..count].last()?.leader_epoch, Offset(self.start.0 + count as i64)))
    }

    /// Appends a producer's next record, or finds one that it sends again. `None` means that it is out of order.
    pub fn append_once(&mut self, entry: Entry) -> Option<Offset> {
        let Record { producer, sequence } = entry.record;
        let latest = self.entries.iter().rfind(|known| known.record.producer == producer);
        if sequence == latest.map_or(0, |latest| latest.record.sequence + 1) {
            self.append_copies(&[entry]);
        }
        self.entries.iter().rposition(|known| known.record == entry.record).map(|nth| Offset(self.start.0 + nth as i64))
    }

    pub fn append_copies(&mut self, entries: &[Entry]) {
        for &entry in entries {
            assert!(entry.leader_epoch >= self.last_epoch(), "{entry:?} follows epoch {}", self.last_epoch());
            self.entries.push(entry);
        }
    }

    pub fn sync(&mut self) {
        self.durable = self.bounds().appended;
        self.limit_commits(self.limit);
    }

    pub fn checkpoint(&mut self) {
        self.saved_watermark = self.watermark;
    }

    pub fn limit_commits(&mut self, limit: Option<Offset>) {
        self.limit = limit;
        self.watermark = self.watermark.max(limit.map_or(self.durable, |limit| limit.min(self.durable)));
    }

    /// Drops committed records, as retention does.
    pub fn advance_start(&mut self, start: Offset) {
        let start = start.clamp(self.start, self.watermark);
        self.entries.drain(..(start.0 - self.start.0) as usize);
        (self.start, self.saved_watermark) = (start, self.saved_watermark.max(start));
    }

    pub fn cut(&mut self, cut: Cut) {
        match cut {
            Cut::Truncate(end) => {
                self.entries.truncate((end.0 - self.start.0) as usize);
                (self.durable, self.watermark) = (self.bounds().appended, self.watermark.min(end));
            }
            Cut::Reset(start) => {
                *self = Self { start, durable: start, watermark: start, limit: self.limit, ..Self::default() }
            }
        }
        self.checkpoint();
    }

    /// A loss of power. With `luck`, some of what was not synced is found all the same.
    pub fn crash(&mut self, luck: Option<&mut Rng>) {
        let found = luck.map_or(self.durable.0, |rng| rng.i64(self.durable.0..=self.bounds().appended.0));
        self.entries.truncate((found - self.start.0) as usize);
        (self.durable, self.watermark, self.limit) = (Offset(found), self.saved_watermark, Some(Offset(0)));
    }
}
