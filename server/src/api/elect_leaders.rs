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
    if !ELECTION_TYPES.contains(&request.election_type) {
        return ElectLeadersResponse::default().with_error_code(ResponseError::InvalidRequest.code());
    }
    let image = cx.image();
    let results = match request.topic_partitions {
        // When asked about every partition, Kafka leaves out those that need no election.
        None => image.topics().map(|topic| ReplicaElectionResult::default().with_topic(text(&topic.name))).collect(),
        Some(topics) => topics.into_iter().map(|asked| elect(&image, asked)).collect(),
    };
    ElectLeadersResponse::default().with_replica_election_results(results)
}

fn elect(image: &Image, asked: TopicPartitions) -> ReplicaElectionResult {
    let name = asked.topic.as_str();
    let count = image.topic(name).map(|topic| topic.partitions.len() as i32);
    let results = asked.partitions.iter().map(|&partition| {
        let (error, message) = match count {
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
