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

/// A producer that a partition does not know, under one of its leader epochs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Newcomer {
    pub partition: PartitionId,
    pub leader_epoch: i32,
    pub producer: Producer,
}

/// The lowest sequence number that each newcomer has sent.
#[derive(Default)]
pub struct FirstBatches(RefCell<FxHashMap<Newcomer, i32>>);

impl FirstBatches {
    /// Notes a batch, and tells whether it is the earliest so far.
    pub fn is_first(&self, newcomer: Newcomer, sequence: i32) -> bool {
        let mut all = self.0.borrow_mut();
        if all.len() >= MAX_ENTRIES {
            all.clear();
        }
        let first = all.entry(newcomer).or_insert(sequence);
        *first = sequence.min(*first);
        *first == sequence
    }

    pub fn forget(&self, newcomer: Newcomer) {
        self.0.borrow_mut().remove(&newcomer);
    }
}
