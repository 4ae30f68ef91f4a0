//! Turning a list of pending records into a batch.

use spool_records::{BatchBuilder, BatchProducer, Codec};

use crate::clock::Clock;
use crate::traffic::{KEY_BYTES, Payloads, Stamp};
use crate::workload::{Compression, Keys, Workload};

/// All that is kept of a record until it is sent. Its bytes are made only then, one batch at a time, so that they
/// stay in the processor's cache however many partitions have batches open.
#[derive(Clone, Copy)]
pub struct Pending {
    pub due: u64,
    pub key: u32,
}

#[inline]
pub fn key_bytes(key: u32) -> [u8; KEY_BYTES] {
    u64::from(key).to_be_bytes()
}

/// Shared by a thread's producers.
pub struct Encoder {
    builder: BatchBuilder,
    payloads: Payloads,
    clock: Clock,
    tag: u32,
    has_keys: bool,
}

impl Encoder {
    pub fn new(workload: &Workload, tag: u32, clock: Clock, thread: usize) -> Self {
        let builder = BatchBuilder::new(match workload.compression {
            Compression::None => Codec::None,
            Compression::Gzip => Codec::Gzip,
            Compression::Snappy => Codec::Snappy,
            Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        });
        let payloads = Payloads::new(workload, workload.seed.wrapping_add(thread as u64));
        Self { builder, payloads, clock, tag, has_keys: workload.keys != Keys::None }
    }

    /// Appends a batch to `out`.
    pub fn encode(
        &mut self,
        writer: u16,
        first_sequence: u64,
        records: &[Pending],
        producer: BatchProducer,
        out: &mut Vec<u8>,
    ) {
        for (sequence, &Pending { due, key }) in (first_sequence..).zip(records) {
            let (key, value) = (key_bytes(key), self.payloads.stamped(Stamp { tag: self.tag, due, writer, sequence }));
            self.builder.push(self.clock.unix_ms(due) as i64, self.has_keys.then_some(&key), Some(value));
        }
        self.builder.finish_into(out, producer);
    }
}
