//! Writing batches, sound and unsound.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use spool_protocol::text;
use spool_records::{BatchBuilder, Codec, set_base_offset, set_max_timestamp, set_producer};

use super::{Probe, TIMEOUT_MS};
use crate::differential::probe::Topic;

/// The time of every record whose time does not matter. Topics that hold it must keep their records for ever.
pub const TIME: i64 = 1_700_000_000_000;
pub const FOR_EVER: (&str, &str) = ("retention.ms", "-1");

// Positions in a batch.
const MAGIC: usize = 16;
const CRC: usize = 17;
const CHECKED: usize = 21;
const FLAGS: usize = 22;
const LAST_OFFSET_DELTA: usize = 26;
const RECORD_COUNT: usize = 60;
const RECORDS: usize = 61;

/// One record for each time.
pub fn batch(codec: Codec, times: &[i64]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    times.iter().for_each(|&time| builder.push(time, Some(b"key"), Some(b"value")));
    builder.finish()
}

fn pair() -> Vec<u8> {
    batch(Codec::None, &[TIME, TIME + 1])
}

fn keyless(value: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(TIME, None, Some(value));
    builder.finish()
}

/// The checksum is made to fit the change.
fn edited(mut batch: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    edit(&mut batch);
    let crc = crc32c::crc32c(&batch[CHECKED..]);
    batch[CRC..CHECKED].copy_from_slice(&crc.to_be_bytes());
    batch
}

pub fn request(version: i16, topic: &Topic, index: i32, batch: Vec<u8>) -> ProduceRequest {
    let partition_data = vec![make!(PartitionProduceData { index, records: Some(batch.into()) })];
    let data = match version {
        13.. => make!(TopicProduceData { topic_id: topic.id, partition_data }),
        _ => make!(TopicProduceData { name: topic.name.clone(), partition_data }),
    };
    make!(ProduceRequest { acks: -1, timeout_ms: TIMEOUT_MS, topic_data: vec![data] })
}

pub fn append(probe: &mut Probe, topic: &Topic, partition: i32, batch: Vec<u8>) {
    let response = probe.send(12, request(12, topic, partition, batch));
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
}

fn new_producer(probe: &mut Probe) -> i64 {
    let request = make!(InitProducerIdRequest { transactional_id: None });
    probe.wait_for("a producer id", |probe| Some(probe.send(0, request.clone()).producer_id.0).filter(|id| *id >= 0))
}

pub fn sequenced(id: i64, epoch: i16, sequence: i32) -> Vec<u8> {
    edited(pair(), |batch| set_producer(batch, id, epoch, sequence))
}

pub fn produce(probe: &mut Probe) {
    let version = probe.version;
    if version < 3 {
        // These are offered for old librdkafka's sake, and refused.
        return probe.ask_raw("message sets", version, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
    }
    let topic = probe.topic("a", 3, &[FOR_EVER, ("max.message.bytes", "1000")]);
    let to = |partition, batch| request(version, &topic, partition, batch);
    for codec in Codec::ALL {
        probe.ask(&codec.to_string(), to(0, batch(codec, &[TIME, TIME + 1])));
    }
    probe.ask("acks 1", to(0, pair()).with_acks(1));
    probe.ask("acks 2", to(0, pair()).with_acks(2));
    probe.connection.write_request(&to(0, pair()).with_acks(0), version).unwrap();
    probe.ask("after acks 0", to(0, pair()));
    probe.ask("missing topic", request(version, &probe.missing_topic(), 0, pair()));
    probe.ask("missing partition", to(7, pair()));
    probe.ask("negative partition", to(-1, pair()));
    probe.ask("nothing", to(0, pair()).with_topic_data(Vec::new()));
    probe.ask("no time", to(0, batch(Codec::None, &[-1])));
    probe.ask("wrong greatest time", to(0, edited(pair(), |batch| set_max_timestamp(batch, 5, false))));

    for (label, batch) in unsound_batches() {
        probe.ask(label, to(1, batch));
    }

    let id = new_producer(probe);
    for (label, epoch, sequence) in [
        ("first sequence", 1, 0),
        ("next sequence", 1, 2),
        ("repeated sequence", 1, 0),
        ("overlapping sequence", 1, 3),
        ("gap in sequence", 1, 9),
        ("negative sequence", 1, -1),
        ("old epoch", 0, 4),
        ("new epoch that does not restart", 2, 4),
        ("new epoch", 2, 0),
    ] {
        probe.ask(label, to(2, sequenced(id, epoch, sequence)));
    }
    let id = new_producer(probe);
    probe.ask("unknown producer in mid-sequence", to(2, sequenced(id, 0, 40)));
    let empty = probe.topic("empty", 1, &[FOR_EVER]);
    probe.ask("empty log in mid-sequence", request(version, &empty, 0, sequenced(id, 0, 40)));
    probe.ask("empty log and repeated sequence", request(version, &empty, 0, sequenced(id, 0, 40)));

    let strict = probe.topic("b", 1, &[("cleanup.policy", "compact"), ("message.timestamp.type", "LogAppendTime")]);
    probe.ask("log append time", request(version, &strict, 0, pair()));
    probe.ask("compacted without key", request(version, &strict, 0, keyless(b"value")));
}

fn unsound_batches() -> Vec<(&'static str, Vec<u8>)> {
    let changed = |position: usize, byte| edited(pair(), |batch| batch[position] = byte);
    let mut damaged = pair();
    damaged[CRC] ^= 1;
    vec![
        ("no bytes", Vec::new()),
        ("part of a header", pair()[..20].to_vec()),
        ("part of a batch", pair()[..RECORDS + 5].to_vec()),
        ("two batches", [pair(), pair()].concat()),
        ("bad checksum", damaged),
        ("too large", keyless(&[0; 1000])),
        ("magic 1", changed(MAGIC, 1)),
        ("magic 3", changed(MAGIC, 3)),
        ("unknown codec", changed(FLAGS, 5)),
        ("not gzip", changed(FLAGS, Codec::Gzip as u8)),
        ("marked as log append time", changed(FLAGS, 0x08)),
        ("control batch", changed(FLAGS, 0x20)),
        ("count too high", changed(RECORD_COUNT, 3)),
        ("count zero", changed(RECORD_COUNT, 0)),
        ("wrong last offset", changed(LAST_OFFSET_DELTA, 5)),
        ("record too long", changed(RECORDS, 100)),
        ("base offset", edited(pair(), |batch| set_base_offset(batch, 7))),
        ("far future", batch(Codec::None, &[TIME * 10])),
    ]
}

pub fn init_producer_id(probe: &mut Probe) {
    let plain = make!(InitProducerIdRequest { transactional_id: None });
    let id = new_producer(probe).into();
    probe.ask("idempotent", plain.clone());
    probe.ask("empty transactional id", plain.clone().with_transactional_id(Some(text(""))));
    if probe.version >= 3 {
        probe.ask("known id", plain.clone().with_producer_id(id).with_producer_epoch(0));
        probe.ask("id without epoch", plain.with_producer_id(id));
    }
}

pub fn describe_producers(probe: &mut Probe) {
    let (topic, id) = (probe.topic("a", 2, &[FOR_EVER]), new_producer(probe));
    append(probe, &topic, 0, sequenced(id, 0, 0));
    let names = [topic.name, probe.name("missing"), text("no spaces")];
    let topics = names.map(|name| make!(TopicRequest { name, partition_indexes: vec![0, 1, 7] })).into();
    probe.ask("known and missing", make!(DescribeProducersRequest { topics }));
}
