//! Committed offsets over the wire.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetFetchRequest};
use spool_protocol::text;

use crate::support::{Broker, Requests, all_offsets, commit, commit_request, coordinator, group_states, wait_until};

#[test]
fn offsets_are_committed_and_fetched_in_every_version() {
    let broker = Broker::start();
    let mut connection = coordinator(&broker);
    connection.create_topic("orders", 2);
    let wanted = OffsetFetchRequestTopic::default().with_name(text("orders")).with_partition_indexes(vec![0, 1]);
    let fetch = OffsetFetchRequest::default().with_group_id(text("a")).with_topics(Some(vec![wanted]));
    for version in 2..=9 {
        let codes = commit(&mut connection, &commit_request("a", [0, 2], version.into(), "note"), version);
        assert_eq!(codes, [0, ResponseError::UnknownTopicOrPartition.code()]);
        assert_eq!(all_offsets(&mut connection, "a"), [i64::from(version)]);
        let partitions = connection.send_version(&fetch, (version - 1).min(7)).unwrap().topics.remove(0).partitions;
        let found: Vec<_> = partitions.iter().map(|p| (p.committed_offset, p.metadata.as_deref())).collect();
        assert_eq!(found, [(version.into(), Some("note")), (-1, Some(""))]);
    }
}

#[test]
fn acknowledged_commits_and_deletions_survive_a_crash() {
    let mut broker = Broker::start();
    let mut connection = coordinator(&broker);
    connection.create_topic("orders", 400);
    for group in 0..20 {
        assert_eq!(commit(&mut connection, &commit_request(&format!("g{group}"), 0..2, group, ""), 9), [0, 0]);
    }
    // This takes several batches.
    assert_eq!(commit(&mut connection, &commit_request("wide", 0..400, 9, &"n".repeat(4096)), 9), [0; 400]);
    let topic = OffsetDeleteRequestTopic::default().with_name(text("orders"));
    let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let deleted = connection.send(&OffsetDeleteRequest::default().with_group_id(text("g0")).with_topics(vec![topic]));
    assert_eq!(deleted.unwrap().topics[0].partitions[0].error_code, 0);

    broker.crash_and_restart();
    let mut connection = broker.connect();
    assert_eq!(all_offsets(&mut connection, "wide"), [9; 400]);
    assert_eq!(all_offsets(&mut connection, "g0"), [0]);
    for group in 1..20 {
        assert_eq!(all_offsets(&mut connection, &format!("g{group}")), [group; 2]);
    }
}

#[test]
fn a_new_topic_of_the_same_name_starts_without_offsets() {
    let mut broker = Broker::start();
    let mut connection = coordinator(&broker);
    connection.create_topic("orders", 1);
    assert_eq!(commit(&mut connection, &commit_request("a", [0], 5, ""), 9), [0]);
    connection.delete_topic("orders");
    connection.create_topic("orders", 1);
    assert!(all_offsets(&mut connection, "a").is_empty());
    broker.restart();
    assert!(group_states(&mut broker.connect()).is_empty());
}

#[test]
fn expired_offsets_are_removed_unasked() {
    let broker = Broker::start_with(&["offsets.retention.check.interval.ms=50"]);
    let mut connection = coordinator(&broker);
    connection.create_topic("orders", 2);
    assert_eq!(commit(&mut connection, &commit_request("a", [0], 5, "").with_retention_time_ms(100), 2), [0]);
    assert_eq!(commit(&mut connection, &commit_request("a", [1], 6, ""), 2), [0]);
    wait_until("the first offset is gone", || all_offsets(&mut connection, "a") == [6]);
}
