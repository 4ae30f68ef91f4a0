//! Keeps a producer's later batch from overtaking its first, on a partition that does not know the producer yet.
//!
//! Such a partition accepts any sequence number (KIP-360). So if the first batch is rejected, because the topic is too
//! new or the transaction coordinator is unavailable, and the second is then accepted, the first is out of order for
//! good.

use rustc_hash::FxHashMap;

use super::guard::ProducerIdAndEpoch;

/// An entry lives only until its producer's first append, so a fuller map mostly holds producers that gave up.
const MAX_PRODUCERS: usize = 1024;

/// What one partition has seen of the producers that it does not know, in one leader epoch.
#[derive(Default)]
pub struct FirstBatches(FxHashMap<ProducerIdAndEpoch, Earliest>);

struct Earliest {
    sequence: i32,
    was_refused: bool,
}

impl FirstBatches {
    /// Notes a transactional batch, and tells whether it is the producer's earliest so far.
    pub fn is_first(&mut self, producer: ProducerIdAndEpoch, sequence: i32) -> bool {
        if self.is_full_for(producer) {
            self.0.clear();
        }
        self.note(producer, sequence).sequence == sequence
    }

    /// Whether to reject a batch with a nonzero sequence on a partition that has never had a record. A producer that
    /// outlives the deletion of a topic sends such a batch too, and librdkafka never recovers from being told that it
    /// is out of order. But a client retries from its earliest batch, so the earliest is accepted the second time.
    pub fn may_have_overtaken(&mut self, producer: ProducerIdAndEpoch, sequence: i32) -> bool {
        if self.is_full_for(producer) {
            return false;
        }
        let earliest = self.note(producer, sequence);
        sequence > earliest.sequence || !std::mem::replace(&mut earliest.was_refused, true)
    }

    pub fn forget(&mut self, producer: ProducerIdAndEpoch) {
        self.0.remove(&producer);
    }

    fn is_full_for(&self, producer: ProducerIdAndEpoch) -> bool {
        self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&producer)
    }

    fn note(&mut self, producer: ProducerIdAndEpoch, sequence: i32) -> &mut Earliest {
        let earliest = self.0.entry(producer).or_insert(Earliest { sequence, was_refused: false });
        if sequence < earliest.sequence {
            *earliest = Earliest { sequence, was_refused: false };
        }
        earliest
    }
}
