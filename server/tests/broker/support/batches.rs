//! Record batches to send.

use std::time::SystemTime;

use bytes::Bytes;
use spool_records::{BatchBuilder, Codec};

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// An uncompressed batch without keys, stamped with the present time.
pub fn batch_of(values: &[impl AsRef<[u8]>]) -> Bytes {
    let (mut builder, now_ms) = (BatchBuilder::new(Codec::None), now_ms());
    values.iter().for_each(|value| builder.push(now_ms, None, Some(value.as_ref())));
    builder.finish().into()
}

pub fn idempotent_batch(producer_id: i64, epoch: i16, sequence: i32, values: &[impl AsRef<[u8]>]) -> Bytes {
    let mut batch = batch_of(values).to_vec();
    spool_records::set_producer(&mut batch, producer_id, epoch, sequence);
    batch.into()
}
