//! Keeps durable evidence of what was acknowledged, so that recovery can tell damage from a torn write.
//!
//! A journal commit is proved complete by the next one. A bypass, and the high watermark of a replicated log, are
//! recorded by a receipt in a later commit. Receipts share commits with records where they can, and no acknowledgement
//! waits for one.

use std::time::Duration;

use bytes::Bytes;

use super::Store;
use crate::disk::Disk;
use crate::ids::Offset;
use crate::journal::{Entry, RECEIPT_ENTRY_BYTES, Receipt};
use crate::log::LogInner;

/// A receipt becomes due at one tick, and gets a commit of its own at the next. So it is at most 100 ms behind.
const TICK: Duration = Duration::from_millis(40);

impl<D: Disk> Store<D> {
    pub(super) async fn run_receipts(&self) {
        let receipts = &self.receipts;
        loop {
            receipts.owed.until(|| receipts.is_owed()).await;
            self.disk.sleep(TICK).await;
            if receipts.is_due.replace(receipts.is_owed()) && receipts.is_owed() {
                receipts.is_overdue.set(true);
                self.commits.wake();
            }
        }
    }

    /// The receipts for a commit that is about to be made, and that has room for `max_bytes` of them.
    pub(super) fn take_receipts(&self, max_bytes: u64) -> Vec<Entry> {
        let receipts = &self.receipts;
        if !receipts.is_due.get() && !receipts.is_overdue.get() {
            return Vec::new();
        }
        let (mut requests, logs) = (receipts.requests.borrow_mut(), self.logs.borrow());
        let count = requests.len().min((max_bytes / RECEIPT_ENTRY_BYTES) as usize);
        let taken = requests.drain(..count).filter_map(|id| {
            let inner = &mut *logs.get(&id)?.inner.borrow_mut();
            inner.awaiting_receipt = false;
            (self.format.get() >= 2 && inner.fault.is_none()).then(|| receipt_for(inner))
        });
        let taken = taken.collect();
        receipts.is_due.set(!requests.is_empty());
        receipts.is_overdue.set(!requests.is_empty());
        taken
    }
}

fn receipt_for(inner: &LogInner) -> Entry {
    let (state, durable) = (&inner.state, inner.durable);
    // Segments of other generations are sealed, and a checkpoint vouches for them.
    let mut segment = state.active();
    for earlier in state.segments.iter().rev().take_while(|it| it.name.generation == state.lineage()) {
        segment = earlier;
        if segment.start < durable.position {
            break;
        }
    }
    let leader_epoch = state.epoch_at(Offset(durable.offset.0 - 1)).unwrap_or(i32::MAX);
    let receipt = Some(Receipt { end: durable.offset, leader_epoch, high_watermark: state.committed });
    let at = durable.position.max(segment.start) - segment.start;
    Entry { log: state.id, segment: segment.name, at, bytes: Bytes::new(), receipt }
}
