//! Transactional batches, and the consumer that makes sense of them.

use std::collections::BTreeSet;

use spool_engine::{AbortedTransaction, Offset};
use spool_records::{Batch, BatchBuilder, BatchProducer, Codec};

/// A batch of one record in a transaction.
pub fn transactional(id: i64, epoch: i16, base_sequence: i32) -> Vec<u8> {
    let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
    builder.push(0, Some(b"key"), Some(b"value"));
    builder.finish_transactional_into(&mut batch, BatchProducer { id, epoch, base_sequence });
    batch
}

pub fn commit(id: i64, epoch: i16) -> Vec<u8> {
    spool_records::marker(id, epoch, 0, true, 0)
}

pub fn abort(id: i64, epoch: i16) -> Vec<u8> {
    spool_records::marker(id, epoch, 0, false, 0)
}

/// The batches that a `read_committed` consumer passes on. Like Kafka's, it knows only the markers and the list.
pub fn consumed<'a>(batches: impl IntoIterator<Item = &'a Vec<u8>>, aborted: &[AbortedTransaction]) -> Vec<Vec<u8>> {
    let (mut pending, mut aborting, mut kept) = (aborted.to_vec(), BTreeSet::new(), Vec::new());
    for bytes in batches {
        let batch = Batch::parse(bytes).unwrap();
        let (id, end) = (batch.header().producer_id(), Offset(batch.header().next_offset()));
        aborting.extend(pending.extract_if(.., |abort| abort.first_offset < end).map(|abort| abort.producer_id));
        match batch.marker() {
            Some(marker) if marker.commit => {}
            Some(_) => drop(aborting.remove(&id)),
            None if batch.header().is_transactional() && aborting.contains(&id) => {}
            None => kept.push(bytes.clone()),
        }
    }
    kept
}
