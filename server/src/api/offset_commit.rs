//! OffsetCommit: answered once the offsets are durable.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Context, code_of};
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 2..=9;

pub(super) async fn handle(cx: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let request = Arc::new(request);
    let (sent, version) = (request.clone(), cx.version);
    let outcomes: Result<_, ResponseError> =
        groups::run(&cx.shard, &request.group_id, move |groups, turn| Ok(groups.commit(turn, version, &sent))).await;

    let overall = code_of(&outcomes);
    let mut codes = outcomes.iter().flatten().map(code_of);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(codes.next().unwrap_or(overall))
        });
        OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
