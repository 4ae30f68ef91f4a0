//! Floods of groups, members and offsets.

use kafka_protocol::ResponseError::{GroupMaxSizeReached, InvalidCommitOffsetSize, MemberIdRequired};
use kafka_protocol::messages::{DeleteGroupsRequest, ListGroupsRequest, OffsetCommitResponse};
use spool_client::Connection;
use spool_protocol::text;

use super::{assert_inside_memory, assert_names, crash_into_less_memory, flood, start};
use crate::support::{Broker, Requests, all_offsets, commit, commit_request, consumer_join, coordinator, join_request};

const PARTITIONS: i32 = 100;

/// With a group `old`, which has one offset.
fn start_with_a_group() -> (Broker, Connection) {
    let broker = start(&[]);
    let mut connection = coordinator(&broker);
    connection.create_topic("orders", PARTITIONS);
    assert_eq!(commit(&mut connection, &commit_request("old", [0], 1, ""), 9), [0]);
    (broker, connection)
}

fn assert_old_group_carries_on(broker: &Broker) {
    assert_names(Some(&broker.process().log()), "spool.memory.bytes");
    assert_eq!(commit(&mut broker.connect(), &commit_request("old", [0, 1], 2, ""), 9), [0, 0]);
    assert_inside_memory(broker);
}

fn first_code(response: &OffsetCommitResponse) -> i16 {
    response.topics[0].partitions[0].error_code
}

#[test]
fn a_flood_of_groups_with_offsets_is_refused_and_all_that_were_accepted_load_into_less_memory() {
    for (partitions, note) in [(1, String::new()), (10, "n".repeat(4096))] {
        let (mut broker, _) = start_with_a_group();
        let request = |nth| commit_request(&format!("g{nth}"), 0..partitions, 7, &note);
        let (accepted, refusal) = flood(&broker, 9, request, |response| first_code(response) != 0);
        assert_eq!(first_code(&refusal), InvalidCommitOffsetSize.code());
        assert_old_group_carries_on(&broker);

        crash_into_less_memory(&mut broker);
        let mut connection = broker.connect();
        let listed = connection.send(&ListGroupsRequest::default()).unwrap().groups;
        assert_eq!(listed.len(), accepted + 1);
        assert_eq!(all_offsets(&mut connection, &listed[0].group_id), vec![7; partitions as usize]);
        assert_eq!(commit(&mut connection, &commit_request("old", [0, 2], 3, ""), 9), [0, 0]);
        assert_eq!(commit(&mut connection, &commit_request("new", [0], 1, ""), 9), [InvalidCommitOffsetSize.code()]);
        assert_inside_memory(&broker);

        for some in listed.chunks(1000) {
            let names = some.iter().map(|group| group.group_id.clone());
            connection.send(&DeleteGroupsRequest::default().with_groups_names(names.collect())).unwrap();
        }
        assert_eq!(commit(&mut connection, &commit_request("new", [0], 1, ""), 9), [0]);
    }
}

#[test]
fn a_flood_of_classic_members_or_of_ids_that_are_never_used_is_refused() {
    for (version, welcome, metadata_bytes) in [(9, MemberIdRequired.code(), 0), (3, 0, 20_000)] {
        let (broker, _) = start_with_a_group();
        let request = |nth| {
            let mut request = join_request(&format!("g{nth}"));
            request.protocols[0].metadata = vec![0; metadata_bytes].into();
            request
        };
        let (_, refusal) = flood(&broker, version, request, |response| response.error_code != welcome);
        assert_eq!(refusal.error_code, GroupMaxSizeReached.code());
        assert_old_group_carries_on(&broker);
    }
}

#[test]
fn a_flood_of_consumers_with_long_subscriptions_is_refused() {
    let (broker, _) = start_with_a_group();
    let topics = (0..100).map(|nth| text(&format!("absent-{nth}"))).chain([text("orders")]);
    let joining = consumer_join("", "member").with_subscribed_topic_names(Some(topics.collect()));
    let request = |nth| joining.clone().with_group_id(text(&format!("g{nth}")));
    let (_, refusal) = flood(&broker, 1, request, |response| response.error_code != 0);
    assert_eq!(refusal.error_code, GroupMaxSizeReached.code());
    assert_names(refusal.error_message.as_deref(), "spool.memory.bytes");
    assert_old_group_carries_on(&broker);
}
