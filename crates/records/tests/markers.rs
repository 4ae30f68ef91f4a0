//! Transactional batches and the markers that end them.

use spool_records::{Batch, BatchBuilder, BatchProducer, Codec, Marker, marker};

#[test]
fn a_marker_is_kafkas_control_record() {
    for commit in [false, true] {
        let (bytes, mut scratch) = (marker(7, 3, 0x0102, commit, 1000), Vec::new());
        let batch = Batch::parse(&bytes).unwrap();
        batch.validate(&mut scratch, 100).unwrap();
        let header = batch.header();
        assert!(header.is_control() && header.is_transactional());
        assert_eq!((header.producer_id(), header.producer_epoch(), header.base_sequence()), (7, 3, -1));
        let record = batch.records(&mut scratch, 100).next().unwrap().unwrap();
        assert_eq!(
            (record.key.unwrap(), record.value.unwrap()),
            (&[0, 0, 0, commit.into()][..], &[0, 0, 0, 0, 1, 2][..])
        );
        assert_eq!(batch.marker(), Some(Marker { commit, coordinator_epoch: 0x0102 }));
    }
}

#[test]
fn a_producers_record_is_no_marker_however_it_looks() {
    let (mut builder, mut bytes) = (BatchBuilder::new(Codec::None), Vec::new());
    builder.push(0, Some(&[0, 0, 0, 1]), Some(&[0; 6]));
    builder.finish_transactional_into(&mut bytes, BatchProducer { id: 7, epoch: 0, base_sequence: 0 });
    let batch = Batch::parse(&bytes).unwrap();
    assert!(batch.header().is_transactional() && batch.marker().is_none());
}
