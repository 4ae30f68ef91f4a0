//! Keeps a producer's later batches from overtaking its first on a partition that has never had a record.
//!
//! A log takes any sequence number from a producer that it does not know. So if the first batch arrives just before a
//! new topic does and the second just after, the first is out of order for good. But a producer that outlives the
//! deletion of a topic also comes in mid-sequence, and librdkafka never recovers from being told so. What tells them
//! apart is that a client which has to try again begins with its earliest batch.

use rustc_hash::FxHashMap;

/// Further producers are let in at once.
const MAX_PRODUCERS: usize = 256;

/// By producer id and epoch: the lowest sequence number that was turned back.
#[derive(Default)]
pub(super) struct Overtaking(FxHashMap<(i64, i16), i32>);

impl Overtaking {
    /// Whether a batch in mid-sequence is to be turned back.
    pub fn suspects(&mut self, producer_id: i64, epoch: i16, sequence: i32) -> bool {
        match self.0.get(&(producer_id, epoch)) {
            Some(&lowest) if sequence >= lowest => sequence > lowest,
            None if self.0.len() >= MAX_PRODUCERS => false,
            _ => {
                self.0.insert((producer_id, epoch), sequence);
                true
            }
        }
    }
}
