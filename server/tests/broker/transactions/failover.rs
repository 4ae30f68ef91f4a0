//! Transactions and groups on three brokers, of which one fails.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::JoinGroupRequest;

use super::client::{GROUP, To};
use super::*;
use crate::support::{Nodes, group_states, join_request, wait_until};

const PARTITIONS: i32 = 3;

/// Each broker leads one partition of `orders`.
fn start_three(copies: i16, overrides: &[&str]) -> (Nodes, Client) {
    let nodes = Nodes::start(3, &[&SMALL_TOPICS, overrides].concat());
    let mut client = Client::connect(&nodes.addresses());
    client.create_orders(PARTITIONS, copies, &[]);
    (nodes, client)
}

fn send_to_all(producer: &mut Producer, client: &mut Client, record: &str, offset: i64) {
    (0..PARTITIONS).for_each(|partition| producer.send(client, partition, record));
    producer.send_offset(client, offset, None).unwrap();
}

#[test]
fn open_transactions_go_on_while_each_broker_is_killed_in_turn() {
    let (mut nodes, mut client) = start_three(3, &[]);
    let mut producers = BOTH.map(|protocol| Producer::start(&mut client, &format!("{protocol:?}"), protocol));
    for victim in 1..=3 {
        // Whichever it is, it leads a partition, and once each it coordinates the transaction and the group.
        let [kept, dropped] = &mut producers;
        send_to_all(dropped, &mut client, "dropped", 0);
        send_to_all(kept, &mut client, "before", 0);
        nodes.kill(victim);
        assert_eq!(client.offset(true), Err(UnstableOffsetCommit));
        send_to_all(kept, &mut client, "after", victim.into());
        let mut late = dropped.clone();
        dropped.finish(&mut client, ABORT);
        kept.finish(&mut client, COMMIT);
        assert_eq!(client.offset(true), Ok(victim.into()));
        for partition in 0..PARTITIONS {
            assert!(late.produce(&mut client, partition, "late").is_err());
            assert_eq!(client.committed(partition), vec!["before after"; victim as usize].join(" "));
        }
        nodes.restart(victim);
        wait_until("every replica is in sync", || {
            let topics = client.0.topics().unwrap();
            topics.iter().flat_map(|topic| &topic.partitions).all(|partition| partition.in_sync_replicas.len() == 3)
        });
        producers.reverse();
    }
}

#[test]
fn markers_wait_for_a_partition_that_is_away_and_outlive_their_coordinator() {
    let (mut nodes, mut client) = start_three(1, &[]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    (0..PARTITIONS).for_each(|partition| producer.send(&mut client, partition, "a"));
    let coordinator = client.node(To::Coordinator("one"));
    let away = coordinator % 3 + 1;
    nodes.kill(away);
    producer.end(&mut client, COMMIT).unwrap();
    assert_eq!(client.describe("one").unwrap().transaction_state.as_str(), "PrepareCommit");

    nodes.kill(coordinator);
    nodes.start_all();
    client.wait_for_markers("one");
    (0..PARTITIONS).for_each(|partition| assert_eq!(client.committed(partition), "a"));
}

#[test]
fn the_next_coordinator_times_a_transaction_out() {
    let (mut nodes, mut client) = start_three(3, &[]);
    let mut producer = Producer::start_with_timeout(&mut client, "one", Protocol::First, 10_000);
    send_to_all(&mut producer, &mut client, "abandoned", 5);
    nodes.kill(client.node(To::Coordinator("one")));
    client.wait_for_markers("one");
    assert_eq!((client.offset(true), producer.end(&mut client, COMMIT)), (Ok(-1), Err(ProducerFenced)));
    for partition in 0..PARTITIONS {
        let (stable, end) = client.ends(partition);
        assert_eq!((client.committed(partition).as_str(), stable), ("", end));
    }
}

#[test]
fn a_coordinator_that_was_paused_sends_its_waiting_members_away() {
    let (mut nodes, mut client) = start_three(3, &["group.initial.rebalance.delay.ms=600000"]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    producer.send_offset(&mut client, 5, None).unwrap();
    producer.finish(&mut client, COMMIT);
    let join = join_request(GROUP).with_session_timeout_ms(600_000).with_rebalance_timeout_ms(600_000);
    let old = client.node(To::GroupCoordinator);
    let mut member = nodes.connect(old);
    let waiting = member.write_request(&join, 3).unwrap();
    wait_until("the member waits", || group_states(&mut nodes.connect(old)) == ["PreparingRebalance"]);

    nodes.pause(old);
    let mut client = Client::connect(nodes.address(old % 3 + 1));
    wait_until("another broker coordinates", || client.node(To::GroupCoordinator) != old);
    assert_eq!(client.offset(true), Ok(5));
    nodes.resume(old);
    assert_eq!(member.read_response::<JoinGroupRequest>(waiting, 3).unwrap().error_code, NotCoordinator.code());
}
