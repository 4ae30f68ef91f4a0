//! ElectLeaders. With one broker, every partition is already led by its preferred replica.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use spool_wire::text;

use super::Context;
use crate::metadata::Image;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=2;
/// Preferred and unclean.
const ELECTION_TYPES: RangeInclusive<i8> = 0..=1;

pub(super) async fn handle(cx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let is_valid = ELECTION_TYPES.contains(&request.election_type);
    let image = cx.image();
    let results = match request.topic_partitions {
        // When asked about every partition, Kafka leaves out those that need no election.
        None => image.topics().map(|topic| ReplicaElectionResult::default().with_topic(text(&topic.name))).collect(),
        Some(topics) => topics.into_iter().map(|asked| elect(&image, asked, is_valid)).collect(),
    };
    // Version 0 has no election type, so it never needs the error code that it lacks.
    let code = if is_valid { 0 } else { ResponseError::InvalidRequest.code() };
    ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results)
}

fn elect(image: &Image, asked: TopicPartitions, is_valid: bool) -> ReplicaElectionResult {
    let name = asked.topic.as_str();
    let count = image.topic(name).map(|topic| topic.partitions.len() as i32);
    let results = asked.partitions.iter().map(|&partition| {
        let (error, message) = match count {
            _ if !is_valid => (ResponseError::InvalidRequest, "Unknown election type".into()),
            None => (ResponseError::UnknownTopicOrPartition, format!("No such topic as {name:.300}")),
            Some(count) if !(0..count).contains(&partition) => {
                (ResponseError::UnknownTopicOrPartition, format!("No such partition as {name}-{partition}"))
            }
            Some(_) => (ResponseError::ElectionNotNeeded, "Leader election not needed for topic partition.".into()),
        };
        let result = PartitionResult::default().with_partition_id(partition);
        result.with_error_code(error.code()).with_error_message(Some(text(&message)))
    });
    ReplicaElectionResult::default().with_partition_result(results.collect()).with_topic(asked.topic)
}
