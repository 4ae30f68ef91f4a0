//! Decides which records and batches outlive a pass. It does no I/O.

use rustc_hash::FxHashSet;
use spool_records::{Batch, BatchError, Record};

use super::keys::KeyMap;
use super::plan::Plan;
use crate::ids::Offset;

/// Handling a record takes about as long as moving this many bytes.
const RECORD_WORK: usize = 64;

pub(super) struct Sieve {
    keys: KeyMap,
    start: Offset,
    /// `keys` knows every record below this that compaction had not seen. Later records are left as they are.
    pub mapped: Offset,
    /// The ends of the batches that stay even with no records.
    pub landmarks: FxHashSet<Offset>,
    /// The latest delete horizon of the tombstones that were kept.
    pub last_horizon_ms: Option<i64>,
    /// Grows with the time spent, counted in bytes.
    pub work: usize,
    delete_retention_ms: i64,
    max_batch_bytes: usize,
    scratch: Vec<u8>,
    verdicts: Vec<bool>,
}

impl Sieve {
    pub fn new(plan: &Plan, key_bytes: usize, max_batch_bytes: usize) -> Self {
        Self {
            keys: KeyMap::new(key_bytes),
            start: plan.start,
            mapped: plan.dirty,
            landmarks: FxHashSet::default(),
            last_horizon_ms: None,
            work: 0,
            delete_retention_ms: plan.policy.delete_retention_ms,
            max_batch_bytes,
            scratch: Vec::new(),
            verdicts: Vec::new(),
        }
    }

    /// Takes in the keys of the next dirty batch. Returns false if they did not all fit.
    pub fn learn(&mut self, batch: &Batch<'_>) -> Result<bool, BatchError> {
        self.work += spool_records::HEADER_BYTES;
        if !batch.header().is_control() {
            for record in batch.records(&mut self.scratch, self.max_batch_bytes) {
                let record = record?;
                self.work += work(&record);
                let offset = Offset(record.offset);
                if offset >= self.mapped && record.key.is_some_and(|key| !self.keys.insert(key, offset)) {
                    self.mapped = offset;
                    return Ok(false);
                }
            }
        }
        self.mapped = Offset(batch.header().next_offset());
        Ok(true)
    }

    /// Appends to `out` what is left of the batch: all of it, some records, a bare header or nothing.
    pub fn sift(&mut self, batch: &Batch<'_>, now_ms: i64, out: &mut Vec<u8>) -> Result<(), BatchError> {
        let header = batch.header();
        let end = Offset(header.next_offset());
        self.work += batch.bytes().len();
        if header.is_control() || Offset(header.base_offset()) >= self.mapped {
            out.extend_from_slice(batch.bytes());
            return Ok(());
        }
        let has_tombstone = self.judge(batch, header.delete_horizon().is_some_and(|horizon| horizon <= now_ms))?;
        // A tombstone's time starts once the values before it are gone, which takes the whole batch to be mapped.
        let horizon = (has_tombstone && end <= self.mapped)
            .then(|| header.delete_horizon().unwrap_or(now_ms.saturating_add(self.delete_retention_ms)));
        self.last_horizon_ms = self.last_horizon_ms.max(horizon);
        if !self.verdicts.contains(&true) && !self.landmarks.contains(&end) {
            return Ok(());
        }
        if self.verdicts.contains(&false) || (horizon.is_some() && header.delete_horizon().is_none()) {
            let mut verdicts = self.verdicts.iter();
            batch.retain(&mut self.scratch, self.max_batch_bytes, horizon, out, |_| verdicts.next() == Some(&true))?;
        } else {
            out.extend_from_slice(batch.bytes());
        }
        Ok(())
    }

    /// Notes in `verdicts` whether each record stays, and returns whether a tombstone does.
    fn judge(&mut self, batch: &Batch<'_>, tombstones_expired: bool) -> Result<bool, BatchError> {
        self.verdicts.clear();
        let mut has_tombstone = false;
        for record in batch.records(&mut self.scratch, self.max_batch_bytes) {
            let record = record?;
            self.work += work(&record);
            let (offset, tombstone) = (Offset(record.offset), record.value.is_none());
            // As in Kafka, a record with no key goes. It can only date from before the topic was compacted.
            let latest = offset >= self.start && record.key.is_some_and(|key| !self.keys.supersedes(key, offset));
            let stays = offset >= self.mapped || (latest && !(tombstone && tombstones_expired));
            has_tombstone |= stays && tombstone;
            self.verdicts.push(stays);
        }
        Ok(has_tombstone)
    }
}

fn work(record: &Record<'_>) -> usize {
    RECORD_WORK + record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len)
}
