//! The control batch that ends a transaction.

use crate::{Batch, BatchBuilder, BatchProducer, Codec};

/// Both the key and the value of a control record start with a version. Later ones only add fields.
const VERSION: [u8; 2] = [0; 2];
const ABORT: i16 = 0;
const COMMIT: i16 = 1;
const MAX_DECOMPRESSED_BYTES: usize = 1024;

/// How a transaction ended. The batch's header says whose it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub commit: bool,
    pub coordinator_epoch: i32,
}

/// Makes the batch that commits or aborts a producer's transaction in one partition.
pub fn marker(producer_id: i64, producer_epoch: i16, coordinator_epoch: i32, commit: bool, timestamp: i64) -> Vec<u8> {
    let key = [VERSION, if commit { COMMIT } else { ABORT }.to_be_bytes()].concat();
    let value = [&VERSION[..], &coordinator_epoch.to_be_bytes()].concat();
    let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
    builder.push(timestamp, Some(&key), Some(&value));
    builder
        .finish_control_into(&mut batch, BatchProducer { id: producer_id, epoch: producer_epoch, base_sequence: -1 });
    batch
}

impl Batch<'_> {
    /// `None` unless this is a control batch whose first record ends a transaction.
    pub fn marker(&self) -> Option<Marker> {
        if !self.header().is_control() {
            return None;
        }
        let mut scratch = Vec::new();
        let record = self.records(&mut scratch, MAX_DECOMPRESSED_BYTES).next()?.ok()?;
        let kind = i16::from_be_bytes(*record.key?.get(VERSION.len()..)?.first_chunk()?);
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(VERSION.len()..)?.first_chunk()?);
        matches!(kind, ABORT | COMMIT).then_some(Marker { commit: kind == COMMIT, coordinator_epoch })
    }
}
