//! Small requests that would decompress or decode into much more.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use spool_client::Connection;
use spool_protocol::text;
use spool_records::{BatchBuilder, Codec};

use super::*;
use crate::support::{Pipeline, Requests, WITH_NAMES, produce_request};

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const TOO_LARGE: i16 = ResponseError::MessageTooLarge.code();

fn zeros(codec: Codec, mib: usize) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    builder.push(0, None, Some(&vec![0; mib << 20]));
    builder.finish().into()
}

/// The error codes for a request of 1 MB that is full of copies of the batch.
fn send_many(mut client: Connection, batch: &Bytes) -> Vec<i16> {
    let request = produce_request("t", std::iter::repeat_n((0, batch.clone()), (1_000_000 / batch.len()).min(2000)));
    let answers = client.send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partition_responses;
    assert!(!answers.is_empty() && answers.len() == request.topic_data[0].partition_data.len());
    answers.iter().map(|partition| partition.error_code).collect()
}

#[test]
fn bombs_in_every_codec_are_refused_from_many_clients_at_once() {
    let broker = broker_with(SMALL_MIB, 1);
    broker.connect().create_topic("t", 1);
    // Snappy cannot pack more than 20 MiB into a batch.
    let bombs = CODECS.map(|codec| zeros(codec, if codec == Codec::Snappy { 16 } else { sized(8, 200) }));
    let began = Instant::now();
    std::thread::scope(|scope| {
        for bomb in bombs.iter().cycle().take(sized(4, 100)) {
            let client = broker.connect();
            scope.spawn(|| assert!(send_many(client, bomb).iter().all(|&code| code == TOO_LARGE)));
        }
        serve_a_healthy_client(&broker, "healthy", 100);
    });
    println!("all were refused in {:.1?}", began.elapsed());
    assert_eq!(broker.connect().fetch("t", 0, 0), []);
    broker.process().assert_peak_within(SMALL_MIB);
}

#[test]
fn a_request_decompresses_only_in_proportion_to_its_size() {
    let broker = broker_with(SMALL_MIB, 1);
    broker.connect().create_topic("t", 1);
    let codes = send_many(broker.connect(), &zeros(Codec::Zstd, 3));
    let taken = codes.iter().take_while(|&&code| code == 0).count();
    assert!(codes.len() == 2000 && taken >= 2, "{taken} of {} were taken", codes.len());
    assert!(codes.iter().filter(|&&code| code == TOO_LARGE).count() > 1970);
}

#[test]
fn a_frame_or_a_list_past_what_the_memory_allows_closes_its_connection() {
    let broker = broker_with(SMALL_MIB, 1);
    let mut client = Pipeline::connect(broker.address());
    client.0.write_all(&10_000_000_u32.to_be_bytes()).unwrap();
    client.expect_closed();
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text(""))); 10_000];
    let mut client = Pipeline::connect(broker.address());
    client.send(1, 1, &MetadataRequest::default().with_topics(Some(topics)));
    client.expect_closed();
    let log = broker.process().log();
    assert!(log.contains("a request has 10000000 bytes") && log.contains("lists 10000 items"));
    serve_a_healthy_client(&broker, "healthy", 100);
}
