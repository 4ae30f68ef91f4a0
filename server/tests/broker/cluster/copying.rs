//! Replicas that are copied again: after a lost disk, after damage, and to another broker.

use std::fs::File;

use spool_client::Position;

use super::replicas::{Named, fetch, records_of, send, unless_transient};
use super::traffic::Traffic;
use super::{SETTINGS, STEADY_LEADERS};
use crate::support::{Nodes, Requests, batch_of, eventually, produce_request, wait_until};

/// Writes more than one fetch carries, and returns the values.
fn fill(nodes: &Nodes, partition: Named) -> Vec<String> {
    let values: Vec<_> = (0..30).map(|number| format!("{number:>60000}")).collect();
    values.chunks(3).for_each(|values| _ = nodes.write(partition, values));
    values
}

#[test]
fn a_leader_that_returns_with_an_empty_disk_is_copied_again() {
    let mut nodes = Nodes::start(3, SETTINGS);
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    let values = fill(&nodes, chat);
    nodes.kill(1);
    nodes.wipe(1);
    nodes.restart(1);
    assert!(nodes.identical_values(chat) == values);
}

#[test]
fn a_replica_with_a_shortened_segment_is_copied_again() {
    let mut nodes = Nodes::start(3, SETTINGS);
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    let values = fill(&nodes, chat);
    nodes.stop(1);
    File::options().write(true).open(&nodes.segments(1, chat)[0]).unwrap().set_len(100_000).unwrap();
    nodes.restart(1);
    assert!(nodes.identical_values(chat) == values);
}

#[test]
fn a_leader_drops_what_nobody_copied_when_it_returns_as_a_follower() {
    let patient = [STEADY_LEADERS, "broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000"];
    let mut nodes = Nodes::start_apart(1, 2, &patient);
    let chat = nodes.place("chat", &[1, 2], &[]);
    nodes.write(chat, &["on both"]);
    nodes.pause(2);
    // The follower's last fetch may still be answered, but no later one.
    for value in ["perhaps copied", "on 1 alone"] {
        let request = produce_request("chat", [(0, batch_of(&[value]))]).with_timeout_ms(300);
        assert!(send(&mut nodes.client(), chat, &request).unwrap_err().is_retriable());
    }
    nodes.kill(1);
    nodes.resume(2);
    nodes.await_without(chat, 1);
    nodes.write(chat, &["instead"]);

    nodes.restart(1);
    let mut values = nodes.identical_values(chat);
    values.retain(|value| value != "perhaps copied");
    assert_eq!(values, ["on both", "instead"]);
}

#[test]
fn a_follower_that_is_behind_the_leaders_first_offset_starts_there() {
    let mut nodes = Nodes::start_apart(1, 2, SETTINGS);
    let chat = nodes.place("chat", &[1, 2], &[]);
    nodes.write(chat, &["0"]);
    nodes.stop(2);
    nodes.await_without(chat, 2);
    ["1", "2", "3"].iter().for_each(|value| _ = nodes.write(chat, &[value]));
    assert_eq!(nodes.connect(1).delete_before("chat", 0, 3), Ok(3));

    nodes.restart(2);
    nodes.make_leader(chat, 2);
    let mut client = nodes.client();
    let read = eventually("the record is read", || {
        unless_transient(fetch(&mut client, chat, 3)).filter(|log| !log.is_empty())
    });
    assert_eq!(records_of(&read), [(3, "3".to_owned())]);
    assert_eq!(client.list_offsets("chat", [0], Position::Earliest).unwrap()[&0], 3);
}

#[test]
fn a_partition_moves_to_other_brokers_and_back_under_traffic() {
    let mut nodes = Nodes::start(3, SETTINGS);
    let chat = nodes.place("chat", &[1], &[]);
    let traffic = Traffic::start(&nodes, &[chat]);
    // A clean stop puts the records into a segment.
    nodes.restart(1);
    assert!(!nodes.segments(1, chat).is_empty());

    nodes.reassign(chat, &[2, 3]);
    nodes.await_without(chat, 1);
    traffic.carries_on();
    wait_until("broker 1 has dropped its copy", || nodes.segments(1, chat).is_empty());
    nodes.reassign(chat, &[1, 2]);
    let written = traffic.finish();
    assert_eq!(nodes.identical_values(chat), written);
}
