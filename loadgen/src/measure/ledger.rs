//! One reader's account of the records it got: which are missing, came twice, or came late.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use serde::{Deserialize, Serialize};
use spool_records::{Batch, BatchError, Record};

use super::acceptances::Acceptances;
use crate::traffic::Stamp;

/// The most that one batch may hold once decompressed.
const MAX_BATCH_BYTES: usize = 256 << 20;

/// Why a reader reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It follows the producers, and its latencies are measured.
    Tail,
    /// It reads a fixed range, starting with the measured window.
    CatchUp,
}

/// What one producer sent to one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub partition: u32,
    pub writer: u16,
    pub count: u64,
    /// The sequence numbers that were never acknowledged.
    pub unacked: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub unread: u64,
}

impl Faults {
    pub fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            lost: with(self.lost, other.lost),
            duplicated: with(self.duplicated, other.duplicated),
            reordered: with(self.reordered, other.reordered),
            unread: with(self.unread, other.unread),
        }
    }
}

/// Shared by the reader's consumers. Outside a queue, a partition has one consumer at a time.
pub struct Ledger {
    pub role: Role,
    /// Records then come in any order, and again until they are accepted.
    pub is_queue: bool,
    redelivered: AtomicU64,
    tag: u32,
    partitions: Vec<Mutex<PartitionLedger>>,
    /// Distinct records read.
    seen: AtomicU64,
    /// Records read or passed over.
    passed: AtomicU64,
    unfinished_partitions: AtomicUsize,
    finished_at: OnceLock<u64>,
}

impl Ledger {
    /// Follows records with this `tag` from the given offsets on.
    pub fn tail(tag: u32, writers: usize, from: &[i64]) -> Self {
        Self::new(Role::Tail, tag, writers, from.iter().map(|&from| from..i64::MAX))
    }

    pub fn catch_up(tag: u32, writers: usize, from: &[i64], to: &[i64]) -> Self {
        Self::new(Role::CatchUp, tag, writers, from.iter().zip(to).map(|(&from, &to)| from..to))
    }

    fn new(role: Role, tag: u32, writers: usize, offsets: impl Iterator<Item = Range<i64>>) -> Self {
        let partitions: Vec<_> = offsets.map(|offsets| PartitionLedger::new(offsets, writers)).collect();
        Self {
            role,
            is_queue: false,
            redelivered: 0.into(),
            tag,
            unfinished_partitions: partitions.iter().filter(|partition| !partition.is_finished()).count().into(),
            partitions: partitions.into_iter().map(Mutex::new).collect(),
            seen: 0.into(),
            passed: 0.into(),
            finished_at: OnceLock::new(),
        }
    }

    pub fn for_queue(self) -> Self {
        Self { is_queue: true, ..self }
    }

    /// Leaves the other partitions to other agents.
    pub fn only(mut self, is_mine: impl Fn(u32) -> bool) -> Self {
        for (_, ledger) in (0..).zip(&mut self.partitions).filter(|(partition, _)| !is_mine(*partition)) {
            let ledger = ledger.get_mut().expect("no thread has read yet");
            *self.unfinished_partitions.get_mut() -= usize::from(!ledger.is_finished());
            (ledger.end, ledger.is_mine) = (ledger.position, false);
        }
        self
    }

    pub fn own_partitions(&self) -> Vec<u32> {
        (0..self.partitions.len() as u32).filter(|&partition| self.partition(partition).is_mine).collect()
    }

    fn partition(&self, partition: u32) -> MutexGuard<'_, PartitionLedger> {
        self.partitions[partition as usize].lock().expect("no thread panics while it reads")
    }

    /// The offset to fetch next, unless the partition is finished.
    pub fn wanted(&self, partition: u32) -> Option<i64> {
        let ledger = self.partition(partition);
        (!ledger.is_finished()).then_some(ledger.position)
    }

    pub fn position(&self, partition: u32) -> i64 {
        self.partition(partition).position
    }

    pub fn has_reached(&self, offsets: &[i64]) -> bool {
        self.own_partitions().into_iter().all(|partition| self.position(partition) >= offsets[partition as usize])
    }

    pub fn seen(&self) -> u64 {
        self.seen.load(Relaxed)
    }

    pub fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    /// Whether a catch-up reader has read its whole range.
    pub fn is_finished(&self) -> bool {
        self.unfinished_partitions.load(Relaxed) == 0
    }

    pub fn finished_at(&self) -> Option<u64> {
        self.finished_at.get().copied()
    }

    /// Checks a fetched batch, and tells `on_records` how many new records it has for each intended send time,
    /// and whether those are untimed.
    #[inline]
    pub fn read(
        &self,
        partition: u32,
        batch: &Batch,
        now: u64,
        scratch: &mut Vec<u8>,
        mut on_records: impl FnMut((u64, bool), u64),
    ) -> Result<(), BatchError> {
        batch.check_crc()?;
        let mut ledger = self.partition(partition);
        let (position, passed_before) = (ledger.position, ledger.passed);
        let (mut seen, mut run_due, mut run_length) = (0, (0, false), 0);
        for record in batch.records(scratch, MAX_BATCH_BYTES) {
            let record = record?;
            if let Some(stamp) = record.value.and_then(Stamp::read)
                && stamp.tag == self.tag
                && record.offset >= position
                && ledger.observe(stamp.writer, stamp.sequence)
            {
                seen += 1;
                if (stamp.due, stamp.untimed) != run_due && run_length > 0 {
                    on_records(run_due, std::mem::take(&mut run_length));
                }
                (run_due, run_length) = ((stamp.due, stamp.untimed), run_length + 1);
            }
        }
        if run_length > 0 {
            on_records(run_due, run_length);
        }
        self.seen.fetch_add(seen, Relaxed);
        self.passed.fetch_add(ledger.passed - passed_before, Relaxed);
        self.move_to(&mut ledger, position.max(batch.header().next_offset()), now);
        Ok(())
    }

    /// Enters a record that a queue has delivered, and returns its stamp if it is new.
    ///
    /// A response may be stuck in the network while another worker gets and accepts its records. So only what was
    /// confirmed before `asked_at` is the broker's fault.
    pub fn take_job(&self, partition: u32, record: &Record, asked_at: u64) -> Option<Stamp> {
        let stamp = record.value.and_then(Stamp::read).filter(|stamp| stamp.tag == self.tag)?;
        let mut ledger = self.partition(partition);
        let counts = (ledger.duplicated, ledger.reordered);
        let is_new = ledger.observe(stamp.writer, stamp.sequence);
        (ledger.duplicated, ledger.reordered) = counts;
        if is_new {
            self.seen.fetch_add(1, Relaxed);
            self.passed.fetch_add(1, Relaxed);
        } else if ledger.accepted.was_confirmed_before(record.offset, asked_at) {
            ledger.duplicated += 1;
        } else {
            self.redelivered.fetch_add(1, Relaxed);
        }
        is_new.then_some(stamp)
    }

    /// The broker has confirmed the acceptance of these, so it must never deliver them again.
    pub fn confirm_jobs(&self, partition: u32, offsets: Range<i64>, now: u64) {
        self.partition(partition).accepted.confirm(offsets, now);
    }

    /// Deliveries of records whose earlier delivery had not been accepted.
    pub fn redelivered(&self) -> u64 {
        self.redelivered.load(Relaxed)
    }

    /// A queue's position is its group's start offset.
    pub fn note_start_offset(&self, partition: u32, offset: i64) {
        self.partition(partition).position = offset;
    }

    /// A queue passes over what retention has deleted without a word, so only this shows that it was overtaken.
    pub fn note_log_starts(&self, log_starts: &[i64]) {
        for (partition, &log_start) in (0..).zip(log_starts) {
            let mut ledger = self.partition(partition);
            ledger.is_queue_overtaken |= ledger.position < log_start;
        }
    }

    fn move_to(&self, ledger: &mut PartitionLedger, position: i64, now: u64) {
        if !ledger.is_finished() {
            ledger.position = position;
            if ledger.is_finished() && self.unfinished_partitions.fetch_sub(1, Relaxed) == 1 {
                self.finished_at.get_or_init(|| now);
            }
        }
    }

    /// Notes that the broker does not have the offset to fetch next.
    pub fn mark_out_of_range(&self, partition: u32) {
        self.partition(partition).out_of_range = true;
    }

    /// The partitions that were marked, with their positions. The marks are cleared.
    pub fn take_out_of_range(&self) -> Vec<(u32, i64)> {
        let marked = (0..self.partitions.len() as u32).filter_map(|partition| {
            let mut ledger = self.partition(partition);
            std::mem::take(&mut ledger.out_of_range).then_some((partition, ledger.position))
        });
        marked.collect()
    }

    /// Moves a reader that is still stuck at `position` back into the `log`.
    pub fn reset(&self, partition: u32, position: i64, log: Range<i64>, now: u64) {
        let mut ledger = self.partition(partition);
        if ledger.position != position {
            return;
        }
        if position < log.start {
            ledger.writers.iter_mut().for_each(|writer| writer.overtaken = true);
        }
        self.move_to(&mut ledger, position.min(log.end).max(log.start), now);
    }

    /// Compares what was read with what was written. If the reader did not reach the end of the log, the records
    /// beyond its position are unread, not lost.
    pub fn faults(&self, written: &[Written], reached_end: bool) -> Faults {
        let mut faults = Faults::default();
        for partition in 0..self.partitions.len() as u32 {
            let ledger = self.partition(partition);
            faults.duplicated += ledger.duplicated;
            faults.reordered += ledger.reordered;
        }
        for stream in written.iter().filter(|stream| self.partition(stream.partition).is_mine) {
            let ledger = self.partition(stream.partition);
            let writer = ledger.writers[usize::from(stream.writer)];
            let tail = (writer.next, Gap { end: stream.count, deleted: writer.overtaken || !reached_end });
            let gaps = ledger.gaps.range((stream.writer, 0)..=(stream.writer, u64::MAX));
            for (start, gap) in gaps.map(|(&(_, start), &gap)| (start, gap)).chain([tail]) {
                let overlap = |range: &Range<u64>| range.end.min(gap.end).saturating_sub(range.start.max(start));
                let is_unread = gap.deleted || ledger.is_queue_overtaken || (self.is_queue && !reached_end);
                let acked = overlap(&(0..stream.count)) - stream.unacked.iter().map(overlap).sum::<u64>();
                *(if is_unread { &mut faults.unread } else { &mut faults.lost }) += acked;
            }
        }
        faults
    }
}

#[derive(Clone, Copy, Default)]
struct Writer {
    /// One past the highest sequence number seen.
    next: u64,
    /// Whether retention has deleted records since this writer's last one was read.
    overtaken: bool,
}

#[derive(Clone, Copy)]
struct Gap {
    end: u64,
    /// Retention explains the gap, so it is no loss.
    deleted: bool,
}

struct PartitionLedger {
    position: i64,
    end: i64,
    is_mine: bool,
    out_of_range: bool,
    is_queue_overtaken: bool,
    writers: Vec<Writer>,
    /// By writer and first missing sequence number.
    gaps: BTreeMap<(u16, u64), Gap>,
    accepted: Acceptances,
    passed: u64,
    duplicated: u64,
    reordered: u64,
}

impl PartitionLedger {
    fn new(offsets: Range<i64>, writers: usize) -> Self {
        Self {
            position: offsets.start,
            end: offsets.end,
            is_mine: true,
            out_of_range: false,
            is_queue_overtaken: false,
            writers: vec![Writer::default(); writers],
            gaps: BTreeMap::new(),
            accepted: Acceptances::default(),
            passed: 0,
            duplicated: 0,
            reordered: 0,
        }
    }

    fn is_finished(&self) -> bool {
        self.position >= self.end
    }

    /// Returns whether the record is new.
    #[inline]
    fn observe(&mut self, writer: u16, sequence: u64) -> bool {
        let Some(state) = self.writers.get_mut(usize::from(writer)) else { return false };
        if sequence < state.next {
            return self.observe_late(writer, sequence);
        }
        if sequence > state.next {
            self.gaps.insert((writer, state.next), Gap { end: sequence, deleted: state.overtaken });
        }
        self.passed += sequence + 1 - state.next;
        *state = Writer { next: sequence + 1, overtaken: false };
        true
    }

    #[cold]
    fn observe_late(&mut self, writer: u16, sequence: u64) -> bool {
        let before = self.gaps.range((writer, 0)..=(writer, sequence)).next_back();
        let Some((&(_, start), &gap)) = before.filter(|(_, gap)| sequence < gap.end) else {
            self.duplicated += 1;
            return false;
        };
        self.gaps.remove(&(writer, start));
        for rest in [start..sequence, sequence + 1..gap.end] {
            if !rest.is_empty() {
                self.gaps.insert((writer, rest.start), Gap { end: rest.end, ..gap });
            }
        }
        self.reordered += 1;
        true
    }
}

#[cfg(test)]
mod tests;
