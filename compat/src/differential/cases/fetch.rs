//! Reading batches, with and without a session.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::*;
use spool_records::{Codec, batches};

use super::Probe;
use super::produce::{FOR_EVER, TIME, append, batch};
use crate::differential::probe::Topic;

fn at(partition: i32, fetch_offset: i64) -> FetchPartition {
    make!(FetchPartition { partition, fetch_offset, partition_max_bytes: 1 << 20 })
}

fn request(version: i16, topic: &Topic, partitions: Vec<FetchPartition>) -> FetchRequest {
    let topic = match version {
        13.. => make!(FetchTopic { topic_id: topic.id, partitions }),
        _ => make!(FetchTopic { topic: topic.name.clone(), partitions }),
    };
    make!(FetchRequest { topics: vec![topic] })
}

/// Kafka fills a limit with part of the next batch, which clients drop.
fn whole_batches(response: &mut FetchResponse) {
    let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    for records in partitions.filter_map(|partition| partition.records.as_mut()) {
        records.truncate(batches(records).map_while(Result::ok).map(|batch| batch.bytes().len()).sum());
    }
}

pub fn fetch(probe: &mut Probe) {
    let (topic, version) = (probe.topic("a", 3, &[FOR_EVER]), probe.version);
    for (partition, codec) in
        [(0, Codec::None), (0, Codec::Gzip), (0, Codec::Lz4), (1, Codec::Snappy), (2, Codec::Zstd)]
    {
        append(probe, &topic, partition, batch(codec, &[TIME, TIME + 1]));
    }
    let from = |partitions| request(version, &topic, partitions);
    let both = || from(vec![at(0, 0), at(1, 0)]);
    let mut requests = vec![
        ("from the start", both()),
        ("inside a batch", from(vec![at(0, 3)])),
        ("at the end", from(vec![at(0, 6)])),
        ("waiting in vain", from(vec![at(0, 6)]).with_min_bytes(1).with_max_wait_ms(10)),
        ("past the end", from(vec![at(0, 7)])),
        ("negative offset", from(vec![at(0, -1)])),
        ("missing partition", from(vec![at(7, 0), at(-1, 0)])),
        ("missing topic", request(version, &probe.missing_topic(), vec![at(0, 0)])),
        ("nothing", FetchRequest::default()),
        ("committed only", both().with_isolation_level(1)),
        ("zstd", from(vec![at(2, 0)])),
        ("partition limit", from(vec![at(0, 0).with_partition_max_bytes(100)])),
        ("partition limit below one batch", from(vec![at(0, 0).with_partition_max_bytes(1)])),
        ("response limit below one batch", both().with_max_bytes(1)),
    ];
    if version >= 9 {
        requests.push(("current epoch", from(vec![at(1, 0).with_current_leader_epoch(0)])));
        requests.push(("future epoch", from(vec![at(1, 0).with_current_leader_epoch(5)])));
    }
    for (label, request) in requests {
        probe.ask_about(label, request, whole_batches);
    }
    if version >= 7 {
        session(probe, &topic);
    }
}

fn session(probe: &mut Probe, topic: &Topic) {
    let version = probe.version;
    let from = |partitions| request(version, topic, partitions);
    let session_id = probe.ask("session starts", from(vec![at(0, 6), at(1, 2)]).with_session_epoch(0)).session_id;
    let next = |session_epoch| make!(FetchRequest { session_id, session_epoch });
    probe.ask("session without news", next(1));
    append(probe, topic, 1, batch(Codec::None, &[TIME]));
    probe.ask("session with news", next(2));
    probe.ask("session repeats what was not passed", next(3));
    probe.ask("session moves on", next(4).with_topics(from(vec![at(1, 3)]).topics));
    let forgotten = match version {
        13.. => make!(ForgottenTopic { topic_id: topic.id, partitions: vec![0] }),
        _ => make!(ForgottenTopic { topic: topic.name.clone(), partitions: vec![0] }),
    };
    append(probe, topic, 0, batch(Codec::None, &[TIME]));
    probe.ask("session forgets", next(5).with_forgotten_topics_data(vec![forgotten]));
    probe.ask("session with a wrong epoch", next(99));
    probe.ask("session ends", next(-1));
    probe.ask("session has ended", next(6));
}
