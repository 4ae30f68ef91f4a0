//! Keeps a producer's second batch from overtaking its first on a partition that does not know it yet.
//!
//! Such a partition takes any sequence number (KIP-360). So if the first batch is turned back because the coordinator
//! is away, and the second then passes, the first is out of order for good.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use spool_engine::PartitionId;

use super::guard::Producer;

/// An entry lives only until its producer is let in, so more than this are mostly of producers that gave up.
const MAX_ENTRIES: usize = 10_000;

/// By partition and producer id: the newest epoch, and the lowest sequence number seen in it.
#[derive(Default)]
pub(super) struct FirstBatches(RefCell<FxHashMap<(PartitionId, i64), (i16, i32)>>);

impl FirstBatches {
    /// Notes a batch, and tells whether it is the earliest so far.
    pub fn is_first(&self, id: PartitionId, producer: Producer, sequence: i32) -> bool {
        let mut all = self.0.borrow_mut();
        if all.len() >= MAX_ENTRIES {
            all.clear();
        }
        let first = all.entry((id, producer.id)).or_insert((producer.epoch, sequence));
        if producer.epoch > first.0 || (producer.epoch == first.0 && sequence < first.1) {
            *first = (producer.epoch, sequence);
        }
        *first == (producer.epoch, sequence)
    }

    pub fn forget(&self, id: PartitionId, producer_id: i64) {
        self.0.borrow_mut().remove(&(id, producer_id));
    }
}
