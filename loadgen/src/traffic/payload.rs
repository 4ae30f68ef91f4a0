//! Record values: a stamp that identifies the record, then filler.

use std::time::Duration;

use crate::workload::{Compression, Workload};

pub const STAMP_BYTES: usize = 16;
/// Well within what a stamp's time can hold.
pub const MAX_RUN_TIME: Duration = Duration::from_secs(7 * 24 * 3_600);

const DUE_BITS: u32 = 40;
const SEQUENCE_BITS: u32 = 48;

/// Small enough to stay in the processor's cache.
const PLAIN_POOL_BYTES: usize = 256 << 10;
/// Large enough that a codec seldom meets the same filler twice in a batch.
const COMPRESSED_POOL_BYTES: usize = 32 << 20;

/// The first bytes of every value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// 24 bits that tell these records from any others in the topic.
    pub tag: u32,
    /// The intended send time.
    pub due: u64,
    pub writer: u16,
    /// Counts from 0 for each writer and partition.
    pub sequence: u64,
}

impl Stamp {
    /// A tag that neither zeroes nor ASCII text can be taken for.
    pub fn random_tag() -> u32 {
        fastrand::u32(1 << 23..1 << 24)
    }

    #[inline]
    fn to_bytes(self) -> [u8; STAMP_BYTES] {
        let when = u64::from(self.tag) << DUE_BITS | self.due;
        let which = u64::from(self.writer) << SEQUENCE_BITS | self.sequence;
        (u128::from(when) << 64 | u128::from(which)).to_be_bytes()
    }

    #[inline]
    pub fn read(value: &[u8]) -> Option<Self> {
        let bits = u128::from_be_bytes(*value.first_chunk()?);
        let (when, which) = ((bits >> 64) as u64, bits as u64);
        Some(Self {
            tag: (when >> DUE_BITS) as u32,
            due: when & ((1 << DUE_BITS) - 1),
            writer: (which >> SEQUENCE_BITS) as u16,
            sequence: which & ((1 << SEQUENCE_BITS) - 1),
        })
    }
}

/// Values made ahead of time and used in turn.
pub struct Payloads {
    pool: Vec<u8>,
    size: usize,
    next: usize,
}

impl Payloads {
    pub fn new(workload: &Workload, seed: u64) -> Self {
        let size = workload.size as usize;
        let pool_bytes =
            if workload.compression == Compression::None { PLAIN_POOL_BYTES } else { COMPRESSED_POOL_BYTES };
        let mut pool = vec![0; pool_bytes.div_ceil(size) * size];
        let random_bytes = ((size - STAMP_BYTES) as f64 * workload.entropy).round() as usize;
        let mut rng = fastrand::Rng::with_seed(seed);
        for value in pool.chunks_exact_mut(size) {
            rng.fill(&mut value[STAMP_BYTES..][..random_bytes]);
        }
        Self { pool, size, next: 0 }
    }

    #[inline]
    pub fn stamped(&mut self, stamp: Stamp) -> &[u8] {
        if self.next == self.pool.len() {
            self.next = 0;
        }
        let value = &mut self.pool[self.next..][..self.size];
        self.next += self.size;
        value[..STAMP_BYTES].copy_from_slice(&stamp.to_bytes());
        value
    }
}

#[cfg(test)]
mod tests {
    use spool_records::{BatchBuilder, Codec};

    use super::*;
    use crate::workload::test_workload;

    const STAMP: Stamp = Stamp { tag: 0xfedcba, due: (1 << 40) - 2, writer: 9_999, sequence: (1 << 48) - 3 };

    #[test]
    fn a_stamp_survives_the_trip() {
        let mut payloads = Payloads::new(&test_workload("--size 16"), 1);
        assert_eq!(Stamp::read(payloads.stamped(STAMP)), Some(STAMP));
        assert_eq!(Stamp::read(b"too short"), None);
    }

    #[test]
    fn entropy_sets_how_well_a_batch_compresses() {
        for entropy in [0.0, 0.5, 1.0] {
            let workload = test_workload(&format!("--size 1000 --compression zstd --entropy {entropy}"));
            let mut payloads = Payloads::new(&workload, 1);
            let mut batch = BatchBuilder::new(Codec::Zstd);
            for _ in 0..500 {
                batch.push(0, None, Some(payloads.stamped(STAMP)));
            }
            let ratio = batch.finish().len() as f64 / 500_000.0;
            assert!((ratio - entropy).abs() < 0.05, "entropy {entropy} compressed to {ratio}");
        }
    }
}
