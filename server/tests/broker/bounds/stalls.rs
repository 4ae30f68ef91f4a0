//! Clients that stop in the middle of a request or of a response.

use std::io::Write;
use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use spool_protocol::encode_request;

use super::*;
use crate::support::{Broker, Pipeline, Requests, WITH_NAMES, batch_of, fetch_request, produce_request};

const LARGE_BYTES: usize = 900_000;

/// Each client writes as much of `bytes` as the kernel takes, and then does nothing more.
fn stalled_after(broker: &Broker, bytes: &[u8]) -> Vec<Pipeline> {
    let stall = |_| {
        let mut client = Pipeline::connect(broker.address());
        client.0.set_write_timeout(Some(Duration::from_millis(10))).unwrap();
        client.0.write_all(bytes).ok();
        client
    };
    (0..sized(100, 400)).map(stall).collect()
}

/// The kernel would otherwise take several responses for each client.
fn with_small_send_buffers() -> Broker {
    let [memory, shards] = limits(SMALL_MIB, 1);
    Broker::start_with(&[&memory, &shards, "socket.send.buffer.bytes=16384"])
}

fn repeated(version: i16, request: &impl Request, times: usize) -> Vec<u8> {
    encode_request(1, "test", version, request).unwrap().repeat(times)
}

fn assert_others_are_served(broker: &Broker) {
    serve_a_healthy_client(broker, "small", 100);
    serve_a_healthy_client(broker, "large", LARGE_BYTES);
    broker.process().wait_for_log("stalled connections");
    broker.process().assert_peak_within(SMALL_MIB);
}

#[test]
fn frames_that_never_finish_do_not_keep_out_the_others() {
    let broker = broker_with(SMALL_MIB, 1);
    let frame = repeated(WITH_NAMES, &produce_request("t", [(0, batch_of(&[vec![0; LARGE_BYTES]]))]), 1);
    let _stalled = stalled_after(&broker, &frame[..frame.len() - 1]);
    assert_others_are_served(&broker);
}

#[test]
fn consumers_that_never_read_do_not_keep_out_the_others() {
    let mut broker = with_small_send_buffers();
    let mut producer = broker.connect();
    producer.create_topic("t", 50);
    // Pieces this small are copied from the disk, and not sent from their files.
    (0..50).for_each(|partition| assert_eq!(producer.produce("t", partition, &[vec![0; 20_000]]), 0));
    broker.restart();
    let _stalled = stalled_after(&broker, &repeated(WITH_NAMES, &fetch_request("t", (0..50).map(|nth| (nth, 0))), 4));
    assert_others_are_served(&broker);
}

#[test]
fn clients_that_never_read_their_metadata_do_not_keep_out_the_others() {
    let broker = with_small_send_buffers();
    broker.connect().create_topic("t", 1000);
    let _stalled = stalled_after(&broker, &repeated(8, &MetadataRequest::default().with_topics(None), 10));
    broker.process().wait_for_log("stalled connections");
    assert_others_are_served(&broker);
}

#[test]
fn a_client_may_pause_as_long_as_nobody_needs_its_memory() {
    let broker = broker_with(SMALL_MIB, 1);
    broker.connect().create_topic("t", 1);
    let request = produce_request("t", [(0, batch_of(&[vec![0; LARGE_BYTES]]))]);
    let (frame, mut client) = (repeated(WITH_NAMES, &request, 1), Pipeline::connect(broker.address()));
    client.0.write_all(&frame[..1000]).unwrap();
    // Longer than the broker takes to count a transfer as stalled.
    std::thread::sleep(Duration::from_secs(3));
    client.0.write_all(&frame[1000..]).unwrap();
    let (_, response) = client.receive::<ProduceRequest>(WITH_NAMES);
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
}

#[test]
fn long_polls_on_many_partitions_do_not_keep_out_the_others() {
    let broker = broker_with(SMALL_MIB, 1);
    broker.connect().create_topic("t", 1000);
    let poll = fetch_request("t", (0..1000).map(|nth| (nth, 0))).with_session_epoch(0);
    let poll = poll.with_min_bytes(1).with_max_wait_ms(300_000);
    let mut waiting = stalled_after(&broker, &repeated(WITH_NAMES, &poll, 1));
    serve_a_healthy_client(&broker, "large", LARGE_BYTES);
    let (_, last) = waiting.last_mut().unwrap().receive::<FetchRequest>(WITH_NAMES);
    assert_eq!((last.error_code, last.session_id), (0, 0));
    broker.process().assert_peak_within(SMALL_MIB);
}
