//! Writes another replica's batches over a damaged range, in place.
//!
//! The blocks at its two ends are written again with their intact bytes unchanged, so a crash can leave only the range
//! itself damaged, as it was.

use std::ops::Range;

use super::Store;
use super::guards::Opening;
use crate::check::{Check, Selection, Stretch};
use crate::disk::{Disk, Inspector, OpenFile, align_down, align_up};
use crate::error::{RepairError, StorageError};
use crate::ids::Offset;
use crate::log::{DamagedRange, Log, SEGMENT_HEADER_BYTES, segment_header};

impl<D: Disk> Store<D> {
    /// Durably repairs the range that [`Log::damaged_range`] gave. `batches` may go on after it.
    pub async fn repair(&self, log: &Log, offsets: Range<Offset>, batches: &[u8]) -> Result<(), RepairError> {
        // A failed repair leaves the log no worse, so the job itself always succeeds.
        self.locked(log, async { Ok(self.replace_range(log, offsets, batches).await) }).await?
    }

    async fn replace_range(&self, log: &Log, offsets: Range<Offset>, batches: &[u8]) -> Result<(), RepairError> {
        let (damaged, epochs) = {
            let inner = log.inner.borrow();
            let Some((_, damaged)) = inner.damaged_ranges().find(|(known, _)| *known == offsets) else { return Ok(()) };
            (damaged.clone(), inner.state.expected_epochs(damaged.start.offset..damaged.end.offset))
        };
        let DamagedRange { segment, start, end, .. } = damaged;
        let last = spool_records::batches(batches).flatten().last();
        if last.is_none_or(|last| last.header().next_offset() < offsets.end.0) {
            return Err(RepairError::Incomplete);
        }
        let stretch = Stretch { start, anchors: [end].into(), epochs, has_gaps: true };
        let all = Selection { offsets: (start.offset, Offset(i64::MAX)), max_bytes: u64::MAX, at_least_one: true };
        let mut check = Check::new(stretch, all, u64::MAX);
        check.inspect(batches);
        let (ours, later) = batches.split_at(batches.len().min((end.at - start.at) as usize));
        let next = spool_records::batches(later).flatten().next();
        if check.confirmed.at != end.at || next.is_some_and(|next| next.header().base_offset() < end.offset.0) {
            return Err(RepairError::Mismatch);
        }
        // The writer's copy of the last block may have been read with the damage in it.
        self.writes.close(log.id);
        match self.write_in_place(log, &damaged, ours).await {
            Err(error) if error.spoils_segment() => return Err(RepairError::Mismatch),
            written => written?,
        }
        self.counters.borrow_mut().repaired_ranges += 1;
        let inner = &mut *log.inner.borrow_mut();
        inner.note_intact(segment, start.at..end.at);
        inner.tell_watchers();
        Ok(())
    }

    async fn write_in_place(&self, log: &Log, damaged: &DamagedRange, batches: &[u8]) -> Result<(), StorageError> {
        let opening = Opening::begin(log, &self.released);
        let file = OpenFile::open_durable(&self.disk, self.layout.segment(log.id, damaged.segment)).await?;
        drop(opening);
        let (from, to) = (SEGMENT_HEADER_BYTES + damaged.start.at, SEGMENT_HEADER_BYTES + damaged.end.at);
        let before = match damaged.start.at {
            0 => segment_header(log.id, damaged.segment),
            _ => file.read_exact(&self.disk, align_down(from)..from).await?,
        };
        let after = file.read(&self.disk, to..align_up(to)).await?;
        let blocks = self.disk.padded(&[&before, batches, &after].concat());
        file.write_durably(&self.disk, blocks, align_down(from)).await
    }
}
