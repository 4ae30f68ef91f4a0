//! Segments, retention, deleted records, compaction and the limits on what a topic takes in.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{DeleteRecordsRequest, FetchRequest, ProduceRequest};
use spool_records::{BatchBuilder, Codec, Header};
use spool_wire::{ClientOptions, Cluster, Position, text};

use crate::support::{Broker, Requests};

const BUSY_UPKEEP: [&str; 2] = ["log.retention.check.interval.ms=20", "log.cleaner.backoff.ms=20"];
const WITH_NAMES: i16 = 12;
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
/// Two such records fit the smallest segment, and three do not.
const LARGE_BYTES: usize = 400_000;

fn start(settings: &[&str]) -> Broker {
    Broker::start_with(&[&BUSY_UPKEEP, settings].concat())
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A batch of records that are each written `key=value`. A key alone is a tombstone.
fn aged(age_ms: i64, records: &str) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value)));
        builder.push(now_ms() - age_ms, Some(key.as_bytes()), value.map(str::as_bytes));
    }
    builder.finish().into()
}

fn large() -> String {
    format!("key={}", "x".repeat(LARGE_BYTES))
}

#[track_caller]
fn eventually<T: PartialEq + std::fmt::Debug>(expected: T, mut observe: impl FnMut() -> T) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while observe() != expected && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(25));
    }
    assert_eq!(observe(), expected);
}

/// A topic of one partition. It outlives restarts of its broker.
struct Topic {
    name: &'static str,
    folder: PathBuf,
}

impl Topic {
    fn create(broker: &Broker, name: &'static str, configs: &[(&str, &str)]) -> Self {
        let id = broker.connect().create_topic_with(name, 1, configs);
        Self { name, folder: broker.data_dir().join(format!("topics/{id}/0")) }
    }

    /// Produces each batch with timestamps as old as it says.
    fn write(&self, broker: &Broker, batches: &[(i64, &str)]) {
        let mut client = broker.connect();
        batches.iter().for_each(|&(age_ms, records)| _ = client.produce_batch(self.name, 0, aged(age_ms, records)));
    }

    fn offer(&self, broker: &Broker, batch: Bytes) -> PartitionProduceResponse {
        let data = vec![PartitionProduceData::default().with_records(Some(batch))];
        let topic = TopicProduceData::default().with_name(text(self.name)).with_partition_data(data);
        let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
        broker.connect().send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partition_responses.remove(0)
    }

    fn fetch_at(&self, broker: &Broker, offset: i64) -> PartitionData {
        let wanted = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(self.name)).with_partitions(vec![wanted]);
        let request = FetchRequest::default().with_topics(vec![topic]);
        broker.connect().send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partitions.remove(0)
    }

    fn offset(&self, broker: &Broker, position: Position) -> i64 {
        let mut cluster = Cluster::connect(broker.address(), &ClientOptions::default()).unwrap();
        cluster.list_offsets(self.name, [0], position).unwrap()[&0]
    }

    fn start(&self, broker: &Broker) -> i64 {
        self.offset(broker, Position::Earliest)
    }

    /// The offsets of the records from `offset` on.
    fn offsets(&self, broker: &Broker, offset: i64) -> Vec<i64> {
        broker.connect().fetch(self.name, 0, offset).into_iter().map(|(offset, _)| offset).collect()
    }

    fn delete_before(&self, broker: &Broker, offset: i64) -> Result<i64, ResponseError> {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topic = DeleteRecordsTopic::default().with_name(text(self.name)).with_partitions(partitions);
        let response = broker.connect().send(&DeleteRecordsRequest::default().with_topics(vec![topic])).unwrap();
        let result = &response.topics[0].partitions[0];
        ResponseError::try_from_code(result.error_code).map_or(Ok(result.low_watermark), Err)
    }

    fn files(&self) -> Vec<PathBuf> {
        std::fs::read_dir(&self.folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// The first offset of each segment file.
    fn segments(&self) -> Vec<i64> {
        let logs = self.files().into_iter().filter(|path| path.extension().unwrap() == "log");
        let base = |path: PathBuf| path.file_name()?.to_str()?.split('.').next()?.parse().ok();
        let mut bases: Vec<_> = logs.map(|path| base(path).unwrap()).collect();
        bases.sort_unstable();
        bases
    }

    /// Whether any of its files contains `text`.
    fn stores(&self, text: &str) -> bool {
        let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        self.files().into_iter().any(|path| std::fs::read(path).is_ok_and(holds))
    }
}

fn crash(broker: &mut Broker) {
    broker.kill();
    broker.restart();
}

#[test]
fn segments_roll_by_size_and_by_age_and_topics_override_the_broker() {
    let mut broker = start(&["log.segment.bytes=1048576", "log.roll.hours=1"]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("segment.bytes", "9000000"), ("segment.ms", "600000")]);
    let large = large();
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(3 * HOUR_MS, &large[..]); 3]);
        topic.write(&broker, &[(150 * MINUTE_MS, "a=1")]);
    }
    // A segment's age still counts from its first record.
    crash(&mut broker);
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(145 * MINUTE_MS, "a=2"), (110 * MINUTE_MS, "a=3")]);
    }
    broker.stop();
    assert_eq!(by_default.segments(), [0, 2, 5]);
    assert_eq!(own.segments(), [0, 3, 5]);
}

#[test]
fn records_expire_after_seven_days_unless_the_topic_or_the_broker_says_otherwise() {
    let mut broker = start(&["log.roll.ms=1000"]);
    let for_ever = Topic::create(&broker, "for-ever", &[("retention.ms", "-1")]);
    let compacted = Topic::create(&broker, "compacted", &[("cleanup.policy", "compact")]);
    let by_default = Topic::create(&broker, "default", &[]);
    let brief = Topic::create(&broker, "brief", &[("retention.ms", "3600000")]);
    for topic in [&for_ever, &compacted, &by_default, &brief] {
        topic.write(&broker, &[(8 * DAY_MS, "a=1"), (6 * DAY_MS, "b=1"), (0, "c=1")]);
    }
    eventually((1, 2), || (by_default.start(&broker), brief.start(&broker)));
    eventually((vec![1, 2], vec![2]), || (by_default.segments(), brief.segments()));
    assert_eq!(brief.fetch_at(&broker, 1).error_code, OffsetOutOfRange.code());

    broker.kill();
    broker.restart_with(&["log.retention.hours=24"]);
    assert_eq!(brief.start(&broker), 2);
    eventually(vec![2], || by_default.segments());
    assert_eq!(by_default.offsets(&broker, 2), [2]);
    assert_eq!(for_ever.offsets(&broker, 0), [0, 1, 2]);
    assert_eq!(compacted.offsets(&broker, 0), [0, 1, 2]);
}

#[test]
fn a_partition_whose_records_all_expired_keeps_its_end_and_no_files() {
    let mut broker = start(&[]);
    let topic = Topic::create(&broker, "topic", &[("retention.ms", "1500")]);
    topic.write(&broker, &[(0, &large()), (0, "a=1 b=1")]);
    eventually((3, vec![]), || (topic.start(&broker), topic.files()));
    crash(&mut broker);
    assert_eq!(topic.offer(&broker, aged(0, "c=1")).base_offset, 3);
}

#[test]
fn retention_by_size_deletes_whole_segments_and_keeps_at_least_the_limit() {
    let mut broker = start(&["log.segment.bytes=1048576", "log.retention.bytes=1000000"]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("retention.bytes", "1900000")]);
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(0, &large()[..]); 7]);
    }
    eventually((vec![4, 6], vec![2, 4, 6]), || (by_default.segments(), own.segments()));
    crash(&mut broker);
    assert_eq!((by_default.start(&broker), own.start(&broker)), (4, 2));
    assert_eq!(by_default.offsets(&broker, 4), [4, 5, 6]);
}

#[test]
fn deleted_records_stay_deleted_and_their_segments_leave_the_disk() {
    let mut broker = start(&["log.segment.bytes=1048576"]);
    let topic = Topic::create(&broker, "topic", &[]);
    topic.write(&broker, &[(0, &large()[..]); 5]);
    assert_eq!(topic.delete_before(&broker, 6), Err(OffsetOutOfRange));
    assert_eq!(topic.delete_before(&broker, 3), Ok(3));
    crash(&mut broker);
    assert_eq!((topic.start(&broker), topic.segments()), (3, vec![2, 4]));
    assert_eq!(topic.fetch_at(&broker, 2).error_code, OffsetOutOfRange.code());
    assert_eq!(topic.offset(&broker, Position::Time(0)), 3);
    assert_eq!(topic.delete_before(&broker, 1), Ok(3));

    assert_eq!(topic.delete_before(&broker, -1), Ok(5));
    eventually(vec![], || topic.files());
    let compacted = Topic::create(&broker, "compacted", &[("cleanup.policy", "compact")]);
    assert_eq!(compacted.delete_before(&broker, 0), Err(PolicyViolation));
}

#[test]
fn compaction_keeps_each_keys_latest_value_on_every_shard_and_across_restarts() {
    let mut broker = start(&["log.cleanup.policy=compact", "log.roll.ms=1000", "log.cleaner.min.cleanable.ratio=0"]);
    let plain = Topic::create(&broker, "plain", &[("cleanup.policy", "delete")]);
    let topics = ["one", "two"].map(|name| Topic::create(&broker, name, &[]));
    for topic in topics.iter().chain([&plain]) {
        topic.write(&broker, &[(5 * HOUR_MS, "a=superseded b=kept"), (4 * HOUR_MS, "a=2 c=1"), (3 * HOUR_MS, "d=1")]);
    }
    for topic in &topics {
        eventually(vec![1, 2, 3, 4], || topic.offsets(&broker, 0));
        eventually((true, false), || (topic.stores("kept"), topic.stores("superseded")));
    }
    crash(&mut broker);
    for topic in &topics {
        assert_eq!(topic.offsets(&broker, 0), [1, 2, 3, 4]);
        topic.write(&broker, &[(2 * HOUR_MS, "c=2"), (HOUR_MS, "e=1")]);
        eventually(vec![1, 2, 4, 5, 6], || topic.offsets(&broker, 0));
        eventually(vec![0, 6], || topic.segments());
        assert_eq!((topic.start(&broker), topic.offsets(&broker, 3)), (0, vec![4, 5, 6]));
    }
    assert_eq!(plain.offsets(&broker, 0), [0, 1, 2, 3, 4]);
}

#[test]
fn a_tombstone_deletes_its_key_and_goes_after_its_own_retention() {
    let mut broker = start(&["log.cleanup.policy=compact", "log.cleaner.max.compaction.lag.ms=50"]);
    let patient = Topic::create(&broker, "patient", &[]);
    let hasty = Topic::create(&broker, "hasty", &[("delete.retention.ms", "100")]);
    for topic in [&patient, &hasty] {
        topic.write(&broker, &[(0, "secret=1 b=1"), (0, "secret")]);
    }
    eventually((vec![1, 2], vec![1]), || (patient.offsets(&broker, 0), hasty.offsets(&broker, 0)));
    eventually(false, || hasty.stores("secret"));
    broker.restart();
    assert_eq!((patient.offsets(&broker, 0), hasty.offsets(&broker, 0)), (vec![1, 2], vec![1]));
    let tombstone = Header::parse(&patient.fetch_at(&broker, 2).records.unwrap()).unwrap();
    assert!((tombstone.delete_horizon().unwrap() - now_ms() - DAY_MS).abs() < HOUR_MS);
}

#[test]
fn compact_and_delete_apply_together_and_spare_records_within_the_minimum_lag() {
    let broker = start(&["log.roll.ms=1000", "log.cleaner.min.cleanable.ratio=0"]);
    let configs = [("cleanup.policy", "compact,delete"), ("min.compaction.lag.ms", "3600000")];
    let topic = Topic::create(&broker, "topic", &configs);
    topic.write(&broker, &[(8 * DAY_MS, "old=1")]);
    eventually(1, || topic.start(&broker));
    topic.write(&broker, &[(DAY_MS, "a=1 a=2"), (MINUTE_MS, "a=3 a=4"), (0, "b=1")]);
    eventually(vec![2, 3, 4, 5], || topic.offsets(&broker, 1));
}

#[test]
fn compaction_finishes_with_far_more_keys_than_its_memory_holds() {
    let broker = start(&["log.cleaner.dedupe.buffer.size=4096", "log.cleaner.max.compaction.lag.ms=50"]);
    let topic = Topic::create(&broker, "topic", &[("cleanup.policy", "compact")]);
    let records = (0..300).map(|key| format!("{key}=1")).collect::<Vec<_>>().join(" ");
    topic.write(&broker, &[(0, &records[..]); 3]);
    eventually((600..900).collect(), || topic.offsets(&broker, 0));
}

#[test]
fn a_compacted_topic_refuses_a_record_with_no_key() {
    let broker = start(&[]);
    let topic = Topic::create(&broker, "topic", &[("cleanup.policy", "compact")]);
    assert_eq!(topic.offer(&broker, crate::support::batch_of(&["value"])).error_code, InvalidRecord.code());
    assert_eq!(topic.offset(&broker, Position::Latest), 0);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let mut broker = start(&["log.message.timestamp.type=LogAppendTime"]);
    let stamped = Topic::create(&broker, "stamped", &[]);
    let own = Topic::create(&broker, "own", &[("message.timestamp.type", "CreateTime")]);
    let (batch, before_ms) = (aged(DAY_MS, "a=1"), now_ms());
    let stamp_ms = stamped.offer(&broker, batch.clone()).log_append_time_ms;
    assert!((before_ms..=now_ms()).contains(&stamp_ms));
    assert_eq!(own.offer(&broker, batch.clone()).log_append_time_ms, -1);
    assert_eq!(own.offer(&broker, aged(-2 * HOUR_MS, "a=2")).error_code, InvalidTimestamp.code());

    crash(&mut broker);
    let time_of = |topic: &Topic| {
        let header = Header::parse(&topic.fetch_at(&broker, 0).records.unwrap()).unwrap();
        (header.is_log_append_time(), header.max_timestamp())
    };
    assert_eq!(time_of(&stamped), (true, stamp_ms));
    assert_eq!(time_of(&own), (false, Header::parse(&batch).unwrap().max_timestamp()));
    assert_eq!([&stamped, &own].map(|topic| topic.offset(&broker, Position::Time(before_ms))), [0, 1]);
}

#[test]
fn a_batch_may_be_as_large_as_the_limit_and_no_larger() {
    let (fitting, larger) = (aged(0, "a=12345"), aged(0, "a=123456"));
    let mut broker = start(&[&format!("message.max.bytes={}", fitting.len())]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("max.message.bytes", &larger.len().to_string())]);
    assert_eq!(by_default.offer(&broker, larger.clone()).error_code, MessageTooLarge.code());
    assert_eq!(by_default.offer(&broker, fitting).base_offset, 0);
    broker.restart();
    assert_eq!(own.offer(&broker, larger).base_offset, 0);
    assert_eq!(own.offer(&broker, aged(0, "a=1234567")).error_code, MessageTooLarge.code());
}
