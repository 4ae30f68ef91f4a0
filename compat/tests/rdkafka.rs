//! librdkafka, through the rdkafka crate, against a broker with two shards.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic};
use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use spool_compat::{Broker, StoredTopic};
use spool_records::Codec;

const PATIENCE: Duration = Duration::from_secs(60);
const TOPIC: &str = "orders";
const PARTITIONS: i32 = 4;

/// A broker that has the topic.
struct World(Broker);

impl World {
    fn new() -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_spool-compat"));
        let world = Self(Broker::spool(program, Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap());
        assert_eq!(world.create(TOPIC), Ok(()));
        world
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.0.address());
        for (key, value) in settings {
            config.set(*key, *value);
        }
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config(&[]).create().unwrap()
    }

    fn create(&self, name: &str) -> Result<(), RDKafkaErrorCode> {
        let topic = NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(1));
        let mut results = block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap();
        results.remove(0).map(drop).map_err(|(_, code)| code)
    }

    fn stored(&self) -> StoredTopic {
        StoredTopic::new(&self.0, TOPIC, PARTITIONS).unwrap()
    }

    /// Spreads the values over the partitions in turn.
    fn produce(&self, settings: &[(&str, &str)], values: &[String]) {
        let producer: BaseProducer = self.config(settings).create().unwrap();
        for (value, partition) in values.iter().zip((0..PARTITIONS).cycle()) {
            producer.send(BaseRecord::<(), _>::to(TOPIC).partition(partition).payload(value)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    fn member(&self, settings: &[(&str, &str)]) -> BaseConsumer {
        let usual = [("group.id", "billing"), ("auto.offset.reset", "earliest"), ("enable.auto.commit", "false")];
        let consumer: BaseConsumer = self.config(&[&usual, settings].concat()).create().unwrap();
        consumer.subscribe(&[TOPIC]).unwrap();
        consumer
    }
}

/// They shrink under every codec, without which librdkafka would send them uncompressed.
fn values(label: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{label}-{number:04}-{}", "abc".repeat(100))).collect()
}

fn poll(consumer: &BaseConsumer) -> Option<OwnedMessage> {
    consumer.poll(Duration::from_millis(50)).map(|message| message.unwrap().detach())
}

fn receive(consumer: &BaseConsumer, count: usize) -> Vec<OwnedMessage> {
    let deadline = Instant::now() + PATIENCE;
    let polls = std::iter::repeat_with(|| {
        assert!(Instant::now() < deadline, "fewer than {count} records came");
        poll(consumer)
    });
    polls.flatten().take(count).collect()
}

fn expect_values(consumer: &BaseConsumer, expected: &[String]) {
    let messages = receive(consumer, expected.len());
    let received: BTreeSet<_> = messages.iter().map(|message| message.payload().unwrap()).collect();
    assert_eq!(received, expected.iter().map(String::as_bytes).collect());
}

#[test]
fn keys_headers_timestamps_and_nulls_come_back_as_sent() {
    let world = World::new();
    let headers = [("trace", Some(&b"a"[..])), ("trace", Some(b"b")), ("empty", Some(b"")), ("null", None)];
    let some = |bytes: &'static [u8]| Some(bytes);
    let records = [(some(b"key"), some(b"\0\xff")), (some(b"gone"), None), (None, some(b"")), (some(b""), some(b"v"))];
    let timestamp = 1_700_000_000_000;

    let producer: BaseProducer = world.config(&[]).create().unwrap();
    for (key, payload) in records {
        let all = headers.iter().fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
        let record = BaseRecord::to(TOPIC).partition(1).timestamp(timestamp).headers(all);
        producer.send(BaseRecord { key, payload, ..record }).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    for (offset, message) in receive(&world.member(&[]), records.len()).iter().enumerate() {
        assert_eq!((message.partition(), message.offset()), (1, offset as i64));
        assert_eq!((message.key(), message.payload()), records[offset]);
        assert_eq!(message.timestamp().to_millis(), Some(timestamp));
        let received: Vec<_> = message.headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
        assert_eq!(received, headers);
    }
}

#[test]
fn every_codec_is_stored_as_sent_and_read_back() {
    let world = World::new();
    let (mut stored, consumer) = (world.stored(), world.member(&[]));
    for codec in Codec::ALL {
        let values = values(&codec.to_string(), 100);
        world.produce(&[("compression.type", &codec.to_string())], &values);
        expect_values(&consumer, &values);
        let mut codecs: Vec<_> = stored.new_batches().unwrap().iter().map(|batch| batch.codec()).collect();
        codecs.dedup();
        assert_eq!(codecs, [codec]);
    }
}

#[test]
fn an_idempotent_producer_keeps_its_order_over_many_batches() {
    let world = World::new();
    let values = values("once", 1000);
    world.produce(&[("enable.idempotence", "true"), ("batch.num.messages", "10")], &values);

    let batches = world.stored().new_batches().unwrap();
    assert_eq!(batches.iter().map(|batch| batch.record_count()).sum::<i32>(), 1000);
    for batch in batches {
        assert!(batch.producer_id() >= 0);
        assert_eq!(i64::from(batch.base_sequence()), batch.base_offset());
    }
    for message in receive(&world.member(&[]), values.len()) {
        let sent = &values[(message.offset() as i32 * PARTITIONS + message.partition()) as usize];
        assert_eq!(message.payload(), Some(sent.as_bytes()));
    }
}

#[test]
fn a_group_resumes_where_it_committed() {
    for protocol in ["classic", "consumer"] {
        let world = World::new();
        for round in ["first", "second"] {
            let values = values(round, 40);
            world.produce(&[], &values);
            let consumer = world.member(&[("group.protocol", protocol)]);
            expect_values(&consumer, &values);
            consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        }
    }
}

#[test]
fn two_members_share_the_partitions() {
    for assignor in ["range", "cooperative-sticky"] {
        let world = World::new();
        let settings = [("partition.assignment.strategy", assignor), ("heartbeat.interval.ms", "100")];
        let members = [world.member(&settings), world.member(&settings)];
        let share = |member: &BaseConsumer| -> BTreeSet<_> {
            assert!(poll(member).is_none());
            member.assignment().unwrap().elements().iter().map(|element| element.partition()).collect()
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            let [first, second] = members.each_ref().map(share);
            if first.len() == 2 && second.len() == 2 {
                assert!(first.is_disjoint(&second));
                break;
            }
            assert!(Instant::now() < deadline, "the {assignor} shares stayed {first:?} and {second:?}");
        }
    }
}

#[test]
fn topics_are_administered() {
    let world = World::new();
    let (admin, options) = (world.admin(), AdminOptions::new());
    let partitions = || {
        let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().find(|topic| topic.name() == TOPIC).map(|topic| topic.partitions().len())
    };
    assert_eq!(world.create(TOPIC), Err(RDKafkaErrorCode::TopicAlreadyExists));
    assert_eq!(world.create("no spaces"), Err(RDKafkaErrorCode::InvalidTopic));

    let change = AlterConfig::new(ResourceSpecifier::Topic(TOPIC)).set("retention.ms", "3600000");
    block_on(admin.alter_configs([&change], &options)).unwrap().remove(0).unwrap();
    let described = block_on(admin.describe_configs([&change.specifier], &options)).unwrap().remove(0).unwrap();
    assert_eq!(described.get("retention.ms").unwrap().value.as_deref(), Some("3600000"));

    world.produce(&[], &values("old", 40));
    let mut cut = TopicPartitionList::new();
    cut.add_partition_offset(TOPIC, 0, Offset::Offset(7)).unwrap();
    block_on(admin.delete_records(&cut, &options)).unwrap();
    assert_eq!(admin.inner().fetch_watermarks(TOPIC, 0, PATIENCE).unwrap(), (7, 10));

    block_on(admin.create_partitions([&NewPartitions::new(TOPIC, 6)], &options)).unwrap().remove(0).unwrap();
    assert_eq!(partitions(), Some(6));
    block_on(admin.delete_topics(&[TOPIC], &options)).unwrap().remove(0).unwrap();
    assert_eq!(partitions(), None);
}
