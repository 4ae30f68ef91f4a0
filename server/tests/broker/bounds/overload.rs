//! Far more load than the broker can carry: producers that never pause, and readers that lag behind them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::ProduceRequest;
use spool_client::Connection;
use spool_records::batches;

use super::*;
use crate::security::{Authority, connect};
use crate::support::{Broker, Nodes, Requests, WITH_NAMES, batch_of, eventually, fetch_request, produce_request};

const READERS: usize = 8;
const IN_FLIGHT: usize = 3;
const REQUEST_BYTES: usize = 900_000;

type Connect<'a> = &'a dyn Fn() -> Connection;

/// Every request has one record for each partition, as with keys. All must be acknowledged, and read back.
fn overload(connect: Connect, partitions: &[i32]) {
    let (producers, requests) = sized((40, 3), (100, 15));
    let batch = batch_of(&[vec![7; REQUEST_BYTES / partitions.len()]]);
    let request = produce_request("t", partitions.iter().map(|&partition| (partition, batch.clone())));
    let (request, is_done) = (request.with_timeout_ms(120_000), AtomicBool::new(false));
    let patient = || {
        let mut client = connect();
        client.set_timeout(std::time::Duration::from_secs(120)).unwrap();
        client
    };
    let began = Instant::now();
    std::thread::scope(|scope| {
        let (clients, request): (Vec<_>, _) = ((0..producers).map(|_| patient()).collect(), &request);
        let start = |client| scope.spawn(move || produce(client, request, requests));
        let producers: Vec<_> = clients.into_iter().map(start).collect();
        let end = (producers.len() * requests) as i64;
        for share in partitions.chunks(partitions.len().div_ceil(READERS)) {
            let (client, is_done) = (patient(), &is_done);
            scope.spawn(move || assert!(consume(client, share, is_done).iter().all(|&offset| offset == end)));
        }
        let (mut healthy, asked) = (patient(), Instant::now());
        assert!(!healthy.topics().is_empty());
        println!("a healthy client took {:.2?}", asked.elapsed());
        let outcomes: Vec<_> = producers.into_iter().map(|producer| producer.join()).collect();
        is_done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    println!("{} MB in and out in {:.1?}", producers * requests * REQUEST_BYTES / 1_000_000, began.elapsed());
}

fn produce(mut client: Connection, request: &ProduceRequest, count: usize) {
    let mut unanswered = VecDeque::new();
    for left in (0..count).rev() {
        unanswered.push_back(client.write_request(request, WITH_NAMES).unwrap());
        while (left == 0 || unanswered.len() >= IN_FLIGHT)
            && let Some(id) = unanswered.pop_front()
        {
            let response = client.read_response::<ProduceRequest>(id, WITH_NAMES).unwrap();
            response.responses[0].partition_responses.iter().for_each(|answer| assert_eq!(answer.error_code, 0));
        }
    }
}

/// Reads every offset in order, and returns each partition's end.
fn consume(mut client: Connection, partitions: &[i32], is_done: &AtomicBool) -> Vec<i64> {
    let mut offsets = vec![0; partitions.len()];
    loop {
        let mut is_at_end = is_done.load(Relaxed);
        let request = fetch_request("t", partitions.iter().copied().zip(offsets.iter().copied()));
        let response = client.send_up_to(&request.with_min_bytes(1).with_max_wait_ms(200), WITH_NAMES).unwrap();
        for answer in &response.responses[0].partitions {
            assert_eq!(answer.error_code, 0);
            let offset = &mut offsets[partitions.binary_search(&answer.partition_index).unwrap()];
            for batch in batches(answer.records.as_ref().unwrap()).map(Result::unwrap) {
                assert_eq!((batch.check_crc(), batch.header().base_offset()), (Ok(()), *offset));
                *offset += 1;
            }
            is_at_end &= *offset == answer.high_watermark;
        }
        if is_at_end {
            return offsets;
        }
    }
}

fn overload_alone(broker: &Broker, connect: Connect, partitions: i32, memory_mib: usize) {
    connect().create_topic("t", partitions);
    overload(connect, &Vec::from_iter(0..partitions));
    broker.process().assert_peak_within(memory_mib);
}

#[test]
fn one_shard_with_small_batches() {
    let broker = broker_with(SMALL_MIB, 1);
    overload_alone(&broker, &|| broker.connect(), sized(64, 512), SMALL_MIB);
}

#[test]
fn two_shards_with_large_batches() {
    let broker = broker_with(256, 2);
    overload_alone(&broker, &|| broker.connect(), 8, 256);
}

#[test]
fn with_the_least_memory_at_which_the_allocator_keeps_what_is_freed() {
    let broker = broker_with(512, 1);
    overload_alone(&broker, &|| broker.connect(), sized(16, 512), 512);
}

#[test]
fn over_tls() {
    let authority = Authority::new("ca");
    let broker = authority.broker("SSL", &limits(SMALL_MIB, 1).each_ref().map(String::as_str));
    let connect = || connect(broker.address(), &["security.protocol=SSL", &authority.truststore()]).unwrap();
    overload_alone(&broker, &connect, sized(16, 128), SMALL_MIB);
}

#[test]
fn followers_fetch_although_writes_that_wait_for_them_have_filled_the_memory() {
    let [memory, shards] = limits(SMALL_MIB, 1);
    let mut nodes = Nodes::start(3, &[&memory, &shards, "default.replication.factor=3", "min.insync.replicas=3"]);
    nodes.connect(1).create_topic("t", sized(48, 384));
    let led_by_one = eventually("every broker knows the topic", || {
        let known = [1, 2, 3].map(|id| nodes.connect(id).topics().pop());
        let [Some(topic), Some(_), Some(_)] = known else { return None };
        let led = topic.partitions.into_iter().filter(|partition| partition.leader_id.0 == 1);
        Some(led.map(|partition| partition.partition_index).collect::<Vec<_>>())
    });
    let address = nodes.address(1).to_owned();
    overload(&|| Connection::connect(&address).unwrap(), &led_by_one);
    (1..=3).for_each(|id| nodes.process(id).assert_peak_within(SMALL_MIB));
}
