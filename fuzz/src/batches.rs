//! Record batches, back to back, as a producer or a leader sends them.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use spool_records::{Batch, BatchBuilder, BatchProducer, Codec, Record, RecordHeader, Summary, batches, marker};

use crate::allocation::{MIB, within};

const MAX_DECOMPRESSED_BYTES: usize = 64 << 10;
/// An LZ4 frame may ask for blocks of 4 MiB, and its decoder keeps a packed one and an decompressed one.
const MAX_BYTES: usize = 9 * MIB;
const CRC_AT: usize = 17;

pub fn seeds() -> Vec<Vec<u8>> {
    let build = |codec| {
        let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
        let headers = [RecordHeader { key: b"a", value: None }, RecordHeader { key: b"b", value: Some(b"c") }];
        builder.push(1_700_000_000_000, Some(b"key"), Some(&[b'x'; 150]));
        builder.push_with_headers(1_600_000_000_000, None, Some(b""), &headers);
        builder.push(-1, Some(b"gone"), None);
        builder.finish_transactional_into(&mut batch, BatchProducer { id: 3, epoch: 1, base_sequence: 9 });
        batch
    };
    Codec::ALL.map(build).into_iter().chain([marker(3, 1, 0, true, 5)]).collect()
}

/// Gives each batch the checksum that it should have, so that a mutation gets past it.
pub fn seal(mut bytes: &mut [u8]) {
    while let Ok(length) = Batch::parse(bytes).map(|batch| batch.bytes().len()) {
        let (batch, rest) = bytes.split_at_mut(length);
        let crc = crc32c::crc32c(&batch[CRC_AT + 4..]);
        batch[CRC_AT..CRC_AT + 4].copy_from_slice(&crc.to_be_bytes());
        bytes = rest;
    }
}

pub fn run(input: &[u8]) -> bool {
    let mut bytes = input.to_vec();
    seal(&mut bytes);
    batches(&bytes).flatten().filter(check).count() > 0
}

fn check(batch: &Batch) -> bool {
    let summary = within(MAX_BYTES, || batch.validate(&mut Vec::new(), MAX_DECOMPRESSED_BYTES));
    assert!(batch.marker().is_none() || batch.header().is_control());
    let mut scratch = Vec::new();
    let Ok(records) = read(batch, &mut scratch) else {
        assert!(summary.is_err(), "a valid batch cannot be read");
        return false;
    };
    assert_eq!(records.len(), batch.header().record_count() as usize);
    check_compaction(batch, &records);
    let Ok(summary) = summary else { return false };
    let base = batch.header().base_offset();
    assert!(records.iter().zip(0..).all(|(record, nth)| record.offset == base.wrapping_add(nth)));
    if !batch.header().is_log_append_time() {
        check_rebuilding(&records, summary);
        compare_with_oracle(batch, &records);
    }
    true
}

fn read<'a>(batch: &Batch<'a>, scratch: &'a mut Vec<u8>) -> Result<Vec<Record<'a>>, spool_records::BatchError> {
    batch.records(scratch, MAX_DECOMPRESSED_BYTES).collect()
}

fn check_compaction(batch: &Batch, records: &[Record]) {
    let (mut thinned, mut scratch, has_key) = (Vec::new(), Vec::new(), |record: &Record| record.key.is_some());
    batch.retain(&mut scratch, MAX_DECOMPRESSED_BYTES, Some(7), &mut thinned, has_key).unwrap();
    let thinned = Batch::parse(&thinned).unwrap();
    thinned.check_crc().unwrap();
    assert_eq!(thinned.header().next_offset(), batch.header().next_offset());
    // Timestamps count from the delete horizon now, and so may take more room.
    let kept: Vec<_> = thinned.records(&mut scratch, MIB).map(Result::unwrap).collect();
    assert!(kept.into_iter().eq(records.iter().copied().filter(has_key)));
}

fn check_rebuilding(records: &[Record], summary: Summary) {
    let mut builder = BatchBuilder::new(Codec::None);
    for record in records {
        builder.push_with_headers(record.timestamp, record.key, record.value, &Vec::from_iter(record.headers.iter()));
    }
    let rebuilt = builder.finish();
    let rebuilt = Batch::parse(&rebuilt).unwrap();
    assert_eq!(rebuilt.validate(&mut Vec::new(), 0), Ok(summary));
    assert_eq!(rebuilt.header().max_timestamp(), summary.max_timestamp);
}

/// `kafka-protocol` is built without codecs, takes only UTF-8 for a header's key, and overflows where Java wraps.
fn compare_with_oracle(batch: &Batch, ours: &[Record]) {
    let (header, is_small) = (batch.header(), |number: i64| number.unsigned_abs() < 1 << 61);
    let suits = |record: &Record| {
        is_small(record.timestamp) && record.headers.iter().all(|header| str::from_utf8(header.key).is_ok())
    };
    let is_plain = header.codec() == Codec::None && is_small(header.base_offset()) && is_small(header.base_timestamp());
    if !is_plain || !ours.iter().all(suits) {
        return;
    }
    let theirs = RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(batch.bytes())).unwrap().records;
    let theirs = theirs.iter().map(|it| (it.offset, it.timestamp, it.key.as_deref(), it.value.as_deref()));
    assert!(theirs.eq(ours.iter().map(|it| (it.offset, it.timestamp, it.key, it.value))));
}
