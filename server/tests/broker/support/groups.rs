//! Requests to a group coordinator.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use spool_client::Connection;
use spool_protocol::text;

use super::Broker;

/// Connects, and has the broker make its offsets topic.
pub fn coordinator(broker: &Broker) -> Connection {
    let mut connection = broker.connect();
    let found = connection.send_version(&FindCoordinatorRequest::default().with_key(text("any")), 0).unwrap();
    assert_eq!(found.error_code, 0, "{found:?}");
    connection
}

/// The state of each group, in order of id.
pub fn group_states(connection: &mut Connection) -> Vec<String> {
    let listed = connection.send(&ListGroupsRequest::default()).unwrap();
    assert_eq!(listed.error_code, 0);
    listed.groups.iter().map(|group| group.group_state.to_string()).collect()
}

pub fn join_request(group: &str) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("plain")).with_metadata(Bytes::from("wishes"));
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(120_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("workers"))
        .with_protocols(vec![protocol])
}

/// Subscribes to `orders`.
pub fn consumer_join(group: &str, member_id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member_id))
        .with_rebalance_timeout_ms(120_000)
        .with_subscribed_topic_names(Some(vec![text("orders")]))
        .with_topic_partitions(Some(Vec::new()))
}

/// Commits `offset` for these partitions of `orders`.
pub fn commit_request(
    group: &str,
    partitions: impl IntoIterator<Item = i32>,
    offset: i64,
    note: &str,
) -> OffsetCommitRequest {
    let template = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let template = template.with_committed_metadata(Some(text(note)));
    let partitions = partitions.into_iter().map(|index| template.clone().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default().with_name(text("orders")).with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

/// Returns each partition's error code.
pub fn commit(connection: &mut Connection, request: &OffsetCommitRequest, version: i16) -> Vec<i16> {
    let response = connection.send_version(request, version).unwrap();
    response.topics[0].partitions.iter().map(|partition| partition.error_code).collect()
}

pub fn all_offsets(connection: &mut Connection, group: &str) -> Vec<i64> {
    let group = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(None);
    let fetched = connection.send(&OffsetFetchRequest::default().with_groups(vec![group])).unwrap().groups.remove(0);
    assert_eq!(fetched.error_code, 0);
    fetched.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.committed_offset).collect()
}
