//! Fetch and ListOffsets: waiting, limits, sessions and reads from disk.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsRequest};
use spool_protocol::text;
use spool_records::{BatchBuilder, Codec, batches};

use crate::support::{Broker, Pipeline, Requests, WITH_NAMES, fetch_request};

/// Longer than any test waits, so an answer proves that the fetch was woken.
const FOR_EVER_MS: i32 = 300_000;

/// Each partition of a response, with the base offsets of its batches.
fn contents(response: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    assert_eq!(response.error_code, 0);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let bases = |bytes: &[u8]| batches(bytes).map(|batch| batch.unwrap().header().base_offset()).collect();
    partitions.map(|partition| (partition.partition_index, bases(partition.records.as_ref().unwrap()))).collect()
}

fn waiting(request: FetchRequest, min_bytes: i32) -> FetchRequest {
    request.with_min_bytes(min_bytes).with_max_wait_ms(FOR_EVER_MS)
}

#[test]
fn every_version_gives_the_same_records() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let id = client.create_topic("t", 2);
    client.produce("t", 0, &["small"]);
    client.produce("t", 0, &[vec![7; 50_000]]);
    for version in 4..=18 {
        let mut request = fetch_request("t", [(0, 0), (1, 0), (2, 0)]);
        request.topics[0].topic_id = id;
        let response = client.send_version(&request, version).unwrap();
        assert_eq!(contents(&response), [(0, vec![0, 1]), (1, vec![]), (2, vec![])], "version {version}");
        let partitions = &response.responses[0].partitions;
        assert_eq!((partitions[0].high_watermark, partitions[0].last_stable_offset), (2, 2));
        assert_eq!(partitions[2].error_code, ResponseError::UnknownTopicOrPartition.code());
    }
}

#[test]
fn a_waiting_fetch_is_woken_from_either_shard_once_it_has_enough() {
    let broker = Broker::start();
    let (mut client, mut consumer) = (broker.connect(), Pipeline::connect(broker.address()));
    client.create_topic("t", 2);
    for partition in 0..2 {
        consumer.send(0, WITH_NAMES, &waiting(fetch_request("t", [(partition, 0)]), 1000));
        client.produce("t", partition, &["too little"]);
        client.produce("t", partition, &[vec![0; 1000]]);
        assert_eq!(contents(&consumer.receive::<FetchRequest>(WITH_NAMES).1), [(partition, vec![0, 1])]);
    }
    let timing_out = waiting(fetch_request("t", [(0, 2)]), 1).with_max_wait_ms(20);
    assert_eq!(contents(&client.send_version(&timing_out, WITH_NAMES).unwrap()), [(0, vec![])]);
    let beyond = client.send_version(&waiting(fetch_request("t", [(0, 3)]), 1), WITH_NAMES).unwrap();
    assert_eq!(beyond.responses[0].partitions[0].error_code, ResponseError::OffsetOutOfRange.code());

    consumer.send(0, WITH_NAMES, &waiting(fetch_request("t", [(0, 2), (1, 2)]), 1));
    client.delete_topic("t");
    let (_, response) = consumer.receive::<FetchRequest>(WITH_NAMES);
    assert!(response.responses[0].partitions.iter().any(|partition| partition.error_code != 0));
}

#[test]
fn limits_hold_across_shards_except_for_the_first_batch() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("t", 2);
    for partition in [0, 0, 0, 1] {
        client.produce("t", partition, &[vec![0; 1000]]);
    }
    for _from_memory_then_from_disk in 0..2 {
        let mut fetch = |max_bytes, partition_max_bytes| {
            let mut request = fetch_request("t", [(0, 0), (1, 0)]).with_max_bytes(max_bytes);
            request.topics[0].partitions.iter_mut().for_each(|wanted| wanted.partition_max_bytes = partition_max_bytes);
            contents(&client.send_version(&request, WITH_NAMES).unwrap())
        };
        assert_eq!(fetch(1, 9000), [(0, vec![0]), (1, vec![])]);
        assert_eq!(fetch(9000, 1), [(0, vec![0]), (1, vec![])]);
        assert_eq!(fetch(2500, 9000), [(0, vec![0, 1]), (1, vec![])]);
        assert_eq!(fetch(9000, 2500), [(0, vec![0, 1]), (1, vec![0])]);
        broker.restart();
        client = broker.connect();
    }
}

#[test]
fn a_session_hears_only_of_partitions_with_news() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    producer.create_topic("t", 1000);
    let full = fetch_request("t", (0..1000).map(|partition| (partition, 0))).with_session_epoch(0);
    let response = consumer.send_version(&full, WITH_NAMES).unwrap();
    assert_eq!(contents(&response).len(), 1000);
    let mut next = |request: FetchRequest, epoch| {
        consumer
            .send_version(&request.with_session_id(response.session_id).with_session_epoch(epoch), WITH_NAMES)
            .unwrap()
    };

    assert_eq!(contents(&next(FetchRequest::default(), 1)), []);
    producer.produce("t", 777, &["a"]);
    assert_eq!(contents(&next(waiting(FetchRequest::default(), 1), 2)), [(777, vec![0])]);
    let forgotten = ForgottenTopic::default().with_topic(text("t")).with_partitions(vec![4]);
    assert_eq!(contents(&next(fetch_request("t", [(777, 1)]).with_forgotten_topics_data(vec![forgotten]), 3)), []);
    producer.produce("t", 4, &["unwanted"]);
    producer.produce("t", 6, &["b"]);
    assert_eq!(contents(&next(waiting(FetchRequest::default(), 1), 4)), [(6, vec![0])]);
    assert_eq!(next(FetchRequest::default(), 9).error_code, ResponseError::InvalidFetchSessionEpoch.code());

    let elsewhere = FetchRequest::default().with_session_id(response.session_id).with_session_epoch(5);
    let refused = producer.send_version(&elsewhere, WITH_NAMES).unwrap();
    assert_eq!(refused.error_code, ResponseError::FetchSessionIdNotFound.code());
}

#[test]
fn a_session_of_few_or_many_topics_hears_that_one_was_deleted_and_made_again() {
    for count in [2, 300] {
        let broker = Broker::start();
        let (mut admin, mut consumer) = (broker.connect(), broker.connect());
        let names: Vec<_> = (0..count).map(|nth| format!("t{nth}")).collect();
        names.iter().for_each(|name| _ = admin.create_topic(name, 1));
        let topics = names.iter().flat_map(|name| fetch_request(name, [(0, 0)]).topics);
        let full = fetch_request("", []).with_topics(topics.collect()).with_session_epoch(0);
        let session = consumer.send_version(&full, WITH_NAMES).unwrap().session_id;
        let mut next = |epoch| {
            let request = FetchRequest::default().with_session_id(session).with_session_epoch(epoch);
            consumer.send_version(&request, WITH_NAMES).unwrap()
        };
        admin.delete_topic("t1");
        admin.create_topic("t1", 1);
        admin.produce("t1", 0, &["a"]);
        assert_eq!(contents(&next(1)), [(0, vec![0])]);
        admin.delete_topic("t0");
        let gone = next(2).responses.into_iter().find(|topic| topic.topic.as_str() == "t0").unwrap();
        assert_eq!(gone.partitions[0].error_code, ResponseError::UnknownTopicOrPartition.code());
    }
}

#[test]
fn a_session_at_the_tail_of_either_shard_gets_what_it_asks_for_as_soon_as_it_is_acknowledged() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.connect(), Pipeline::connect(broker.address()));
    producer.create_topic("t", 2);
    consumer.send(0, WITH_NAMES, &fetch_request("t", [(0, 0), (1, 0)]).with_session_epoch(0));
    let session = consumer.receive::<FetchRequest>(WITH_NAMES).1.session_id;
    let (mut random, mut ends, mut epochs) = (fastrand::Rng::with_seed(1), [0, 0], 1..);
    let mut ask = |consumer: &mut Pipeline, request: FetchRequest| {
        consumer.send(0, WITH_NAMES, &request.with_session_id(session).with_session_epoch(epochs.next().unwrap()));
    };
    for round in 0..200 {
        let (partition, waits, repeats) = (random.i32(0..2), random.bool(), random.bool());
        let at_ends = fetch_request("t", (0..).zip(ends));
        // Some batches are too large to be read ahead.
        let value = vec![0; if random.u8(0..10) == 0 { 300_000 } else { 10 }];
        if waits {
            ask(&mut consumer, waiting(at_ends, 1));
            producer.produce("t", partition, &[value]);
        } else {
            producer.produce("t", partition, &[value]);
            ask(&mut consumer, at_ends);
        }
        let expected = [(partition, vec![ends[partition as usize]])];
        assert_eq!(contents(&consumer.receive::<FetchRequest>(WITH_NAMES).1), expected, "round {round}");
        if repeats {
            ask(&mut consumer, FetchRequest::default());
            assert_eq!(contents(&consumer.receive::<FetchRequest>(WITH_NAMES).1), expected, "round {round}, again");
        }
        ends[partition as usize] += 1;
    }
}

#[test]
fn old_records_reach_a_slow_reader_whole_while_the_log_grows() {
    let broker = Broker::start_with(&["spool.tail.cache.bytes=1048576", "socket.send.buffer.bytes=8192"]);
    let mut client = broker.connect();
    client.create_topic_with("t", 1, &[("segment.bytes", "2000000")]);
    let mut expected = Vec::new();
    for round in 0..3 {
        for n in 0..40 {
            let value = format!("{round}-{n}.").repeat(if n % 3 == 0 { 30_000 } else { 300 });
            expected.push((client.produce("t", 0, &[&value]), value));
        }
        assert!(client.fetch("t", 0, 0) == expected && client.fetch("t", 0, 17) == expected[17..]);
    }
}

#[test]
fn offsets_are_found_by_time_before_and_after_a_restart() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("t", 1);
    for times in [[100, 300], [200, 250], [900, 400]] {
        let mut builder = BatchBuilder::new(Codec::Lz4);
        times.iter().for_each(|&time| builder.push(time, None, None));
        client.produce_batch("t", 0, builder.finish().into());
    }
    for _from_memory_then_from_disk in 0..2 {
        let found = [-2, -1, -3, 0, 150, 301, 901].map(|time| {
            let partitions = vec![ListOffsetsPartition::default().with_timestamp(time)];
            let topics = vec![ListOffsetsTopic::default().with_name(text("t")).with_partitions(partitions)];
            let response = client.send(&ListOffsetsRequest::default().with_topics(topics)).unwrap();
            (response.topics[0].partitions[0].offset, response.topics[0].partitions[0].timestamp)
        });
        assert_eq!(found, [(0, -1), (6, -1), (4, 900), (0, 100), (1, 300), (4, 900), (-1, -1)]);
        broker.restart();
        client = broker.connect();
    }
}
