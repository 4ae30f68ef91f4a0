//! Batches as they are built, read, checked and thinned out. The oracle is `kafka-protocol`'s own implementation.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records::{self as oracle, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spool_records::*;

const LIMIT: usize = 1 << 20;

/// A timestamp, key, value and headers.
type Owned = (i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

fn some_records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = |max| proptest::option::of(vec(any::<u8>(), 0..max));
    let headers = btree_map(vec(b'a'..=b'z', 0..5), bytes(5), 0..3).prop_map(|map| map.into_iter().collect());
    vec((prop_oneof![0..100_i64, 0..1_i64 << 30], bytes(10), bytes(200), headers), 1..12)
}

fn any_codec() -> impl Strategy<Value = Codec> {
    proptest::sample::select(&Codec::ALL[..])
}

fn build(codec: Codec, records: &[Owned]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    for (timestamp, key, value, headers) in records {
        let headers: Vec<_> =
            headers.iter().map(|(key, value)| RecordHeader { key, value: value.as_deref() }).collect();
        builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), &headers);
    }
    builder.finish()
}

/// Keyed records with the timestamps 100, 101, ...
fn numbered(codec: Codec, count: i64) -> Vec<u8> {
    let records: Vec<_> = (0..count).map(|n| (100 + n, Some(vec![b'k']), Some(vec![b'v'; 20]), Vec::new())).collect();
    build(codec, &records)
}

fn read(batch: &[u8]) -> Result<Vec<(i64, Owned)>, BatchError> {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let owned = |record: Record| {
        let headers = record.headers.iter().map(|header| (header.key.to_vec(), own(header.value))).collect();
        (record.offset, (record.timestamp, own(record.key), own(record.value), headers))
    };
    Batch::parse(batch)?.records(&mut Vec::new(), LIMIT).map(|record| record.map(owned)).collect()
}

fn validate(batch: &[u8]) -> Result<Summary, BatchError> {
    Batch::parse(batch)?.validate(&mut Vec::new(), LIMIT)
}

fn retain(batch: &[u8], delete_horizon: Option<i64>, keep: impl FnMut(&Record) -> bool) -> Vec<u8> {
    let mut out = Vec::new();
    Batch::parse(batch).unwrap().retain(&mut Vec::new(), LIMIT, delete_horizon, &mut out, keep).unwrap();
    out
}

/// The batch with its length and checksum made to fit whatever was done to it.
fn resealed(mut batch: Vec<u8>) -> Vec<u8> {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// The records of `numbered(codec, 3)`, compressed by `compress` instead.
fn recompressed(codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let records = compress(&numbered(Codec::None, 3)[HEADER_BYTES..]);
    resealed([&numbered(codec, 3)[..HEADER_BYTES], &records].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_oracle_reads_what_we_build_and_we_read_what_it_builds(records in some_records()) {
        let mut ours = build(Codec::None, &records);
        set_base_offset(&mut ours, 500);
        set_leader_epoch(&mut ours, 4);
        set_producer(&mut ours, 7, 8, 9);
        let decoded = RecordBatchDecoder::decode(&mut Bytes::from(ours)).unwrap().records;
        let first = &decoded[0];
        prop_assert_eq!((first.partition_leader_epoch, first.producer_id, first.producer_epoch, first.sequence), (4, 7, 8, 9));

        let mut theirs = Vec::new();
        let options = RecordEncodeOptions { version: 2, compression: oracle::Compression::None };
        RecordBatchEncoder::encode(&mut theirs, &decoded, &options).unwrap();
        let header = Header::parse(&theirs).unwrap();
        prop_assert_eq!((header.leader_epoch(), header.producer_id(), header.producer_epoch(), header.base_sequence()), (4, 7, 8, 9));
        prop_assert_eq!((header.total_bytes(), header.next_offset()), (theirs.len(), 500 + records.len() as i64));
        prop_assert!(validate(&theirs).is_ok());
        prop_assert_eq!(read(&theirs), Ok((500..).zip(records).collect()));
    }

    #[test]
    fn every_codec_gives_back_the_records_and_their_summary(codec in any_codec(), records in some_records()) {
        let batch = build(codec, &records);
        let timestamps = records.iter().map(|record| record.0);
        let summary = Summary {
            min_timestamp: timestamps.clone().min().unwrap(),
            max_timestamp: timestamps.max().unwrap(),
            has_null_key: records.iter().any(|record| record.1.is_none()),
        };
        let header = Header::parse(&batch).unwrap();
        prop_assert_eq!((header.codec(), header.max_timestamp()), (codec, summary.max_timestamp));
        prop_assert_eq!(validate(&batch), Ok(summary));
        prop_assert_eq!(read(&batch), Ok((0..).zip(records).collect()));
    }

    #[test]
    fn a_damaged_batch_that_validates_can_be_read(
        codec in any_codec(),
        records in some_records(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut batch = build(codec, &records);
        for (at, byte) in damage {
            *at.get_mut(&mut batch) = byte;
        }
        let batch = resealed(batch);
        let readable = read(&batch).is_ok();
        prop_assert!(validate(&batch).is_err() || readable);
    }

    #[test]
    fn garbage_behind_a_sound_header_is_refused(codec in any_codec(), garbage in vec(any::<u8>(), 0..100)) {
        prop_assert!(validate(&recompressed(codec, |_| garbage)).is_err());
    }

    #[test]
    fn retaining_keeps_the_chosen_records_as_they_were(
        codec in any_codec(),
        records in some_records(),
        chosen: u16,
        horizon: Option<i64>,
    ) {
        let is_chosen = |offset: i64| chosen >> offset & 1 == 1;
        let batch = build(codec, &records);
        let kept = retain(&batch, horizon, |record| is_chosen(record.offset));
        let header = Header::parse(&kept).unwrap();
        prop_assert_eq!((header.next_offset(), header.delete_horizon()), (records.len() as i64, horizon));
        prop_assert_eq!(Batch::parse(&kept).unwrap().check_crc(), Ok(()));
        prop_assert_eq!(read(&kept), Ok((0..).zip(records).filter(|(offset, _)| is_chosen(*offset)).collect()));
    }
}

#[test]
fn each_fault_in_a_header_has_its_own_error() {
    let with = |at: usize, byte: u8| {
        let mut batch = numbered(Codec::None, 3);
        batch[at] = byte;
        validate(&batch).unwrap_err()
    };
    assert_eq!(with(8, 0x80), BatchError::Truncated);
    assert_eq!(with(9, 1), BatchError::Truncated);
    assert_eq!(with(11, 48), BatchError::Truncated);
    assert_eq!(with(16, 1), BatchError::UnsupportedMagic(1));
    assert_eq!(with(22, 5), BatchError::UnknownCodec(5));
    assert_eq!(with(70, 0), BatchError::CrcMismatch);
}

#[test]
fn a_header_whose_offsets_run_backwards_or_could_overflow_is_refused() {
    let (mut backwards, mut highest) = (numbered(Codec::None, 3), numbered(Codec::None, 3));
    backwards[23] = 0x80;
    set_base_offset(&mut highest, MAX_OFFSET);
    assert_eq!(Header::parse(&highest).unwrap().next_offset(), MAX_OFFSET + 3);
    set_base_offset(&mut highest, MAX_OFFSET + 1);
    for batch in [backwards, highest, BatchBuilder::new(Codec::None).finish()] {
        assert!(matches!(Header::parse(&batch), Err(BatchError::InvalidRecords(_))));
    }
}

#[test]
fn records_must_be_exactly_what_the_header_announces() {
    let reason = |edit: fn(&mut Vec<u8>)| {
        let mut batch = numbered(Codec::None, 3);
        edit(&mut batch);
        match validate(&resealed(batch)) {
            Err(BatchError::InvalidRecords(reason)) => reason,
            other => panic!("{other:?}"),
        }
    };
    assert!(reason(|batch| batch[60] = 0).contains("no records"));
    assert!(reason(|batch| batch[26] = 9).contains("disagree"));
    assert!(reason(|batch| (batch[26], batch[60]) = (3, 4)).contains("ends before"));
    assert!(reason(|batch| batch.push(0)).contains("bytes follow"));
    assert!(reason(|batch| batch[HEADER_BYTES + 3] = 2).contains("not consecutive"));
    assert!(reason(|batch| batch[HEADER_BYTES] += 2).contains("do not add up"));
    assert!(reason(|batch| *batch.last_mut().unwrap() = 2).contains("do not add up"));
}

#[test]
fn the_limit_on_decompressed_size_is_exact() {
    let records_bytes = numbered(Codec::None, 20_000).len() - HEADER_BYTES;
    for &codec in &Codec::ALL[1..] {
        let bytes = numbered(codec, 20_000);
        let batch = Batch::parse(&bytes).unwrap();
        assert!(batch.validate(&mut Vec::new(), records_bytes).is_ok(), "{codec}");
        assert_eq!(batch.validate(&mut Vec::new(), records_bytes - 1), Err(BatchError::TooLarge), "{codec}");

        let mut scratch = Vec::new();
        assert_eq!(batch.validate(&mut scratch, 1000), Err(BatchError::TooLarge), "{codec}");
        assert!(scratch.capacity() < 10_000, "{codec} took {} bytes", scratch.capacity());
    }
}

#[test]
fn compressed_data_cut_short_or_followed_by_more_is_refused() {
    for &codec in &Codec::ALL[1..] {
        let batch = numbered(codec, 3);
        for damaged in [batch[..batch.len() - 4].to_vec(), [&batch[..], b"more"].concat()] {
            assert_eq!(validate(&resealed(damaged)), Err(BatchError::BadCompression), "{codec}");
        }
    }
}

#[test]
fn other_clients_framings_are_read() {
    let raw_snappy = recompressed(Codec::Snappy, |records| snap::raw::Encoder::new().compress_vec(records).unwrap());
    let streamed_zstd = recompressed(Codec::Zstd, |records| zstd::encode_all(records, 1).unwrap());
    let checksummed_lz4 = recompressed(Codec::Lz4, |records| {
        let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true).block_checksums(true);
        let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(records).unwrap();
        encoder.finish().unwrap()
    });
    for batch in [raw_snappy, streamed_zstd, checksummed_lz4] {
        assert_eq!(read(&batch), read(&numbered(Codec::None, 3)));
    }
}

#[test]
fn log_append_time_stands_for_every_record() {
    let mut batch = numbered(Codec::Gzip, 2);
    set_max_timestamp(&mut batch, 9000, true);
    assert_eq!(Batch::parse(&batch).unwrap().check_crc(), Ok(()));
    assert!(read(&batch).unwrap().iter().all(|(_, record)| record.0 == 9000));
}

#[test]
fn an_emptied_batch_keeps_its_offsets_producer_and_first_horizon() {
    let mut batch = numbered(Codec::Zstd, 3);
    set_producer(&mut batch, 1, 2, 3);
    let emptied = retain(&retain(&batch, Some(5000), |_| true), Some(6000), |_| false);
    let header = Header::parse(&emptied).unwrap();
    assert_eq!((emptied.len(), header.codec(), header.record_count()), (HEADER_BYTES, Codec::None, 0));
    assert_eq!((header.next_offset(), header.max_timestamp(), header.delete_horizon()), (3, 102, Some(5000)));
    assert_eq!((header.producer_id(), header.producer_epoch(), header.base_sequence()), (1, 2, 3));
}

#[test]
fn a_reused_builder_appends_batches_that_iterate_until_one_is_cut() {
    let mut builder = BatchBuilder::new(Codec::None);
    let mut log = Vec::new();
    for base_sequence in 0..3 {
        builder.push(1, None, Some(b"value"));
        let end = log.len() + builder.len_bytes();
        builder.finish_into(&mut log, BatchProducer { id: 1, epoch: 0, base_sequence });
        assert_eq!(log.len(), end);
    }
    log.pop();
    let sequences = batches(&log).map(|batch| validate(batch?.bytes()).and(batch).map(|b| b.header().base_sequence()));
    assert_eq!(sequences.collect::<Vec<_>>(), [Ok(0), Ok(1), Err(BatchError::Truncated)]);
}

#[test]
fn codecs_parse_from_their_names() {
    for codec in Codec::ALL {
        assert_eq!(codec.to_string().parse(), Ok(codec));
    }
    assert!("brotli".parse::<Codec>().unwrap_err().contains("zstd"));
}
