//! OffsetCommit: answered once the offsets are durable.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, refuse_topics};
use crate::api::{Api, Context, code_of};
use crate::coordinator::groups;

pub struct OffsetCommit;

impl Api for OffsetCommit {
    type Request = OffsetCommitRequest;
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    fn authorize(access: &Access, request: &mut OffsetCommitRequest) -> Verdict<OffsetCommitResponse> {
        let overall = access.denies(Operation::Read, ResourceType::Group, &request.group_id).then_some(GROUP_DENIED);
        refuse_topics!(
            access,
            request,
            overall,
            OffsetCommitResponse,
            OffsetCommitResponseTopic,
            OffsetCommitResponsePartition
        )
    }

    async fn handle(cx: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let request = Arc::new(request);
        let (sent, version) = (request.clone(), cx.version);
        let outcomes: Result<_, ResponseError> =
            groups::run(cx.coordinators(), &request.group_id, move |groups, turn| {
                Ok(groups.commit(turn, version, &sent))
            })
            .await;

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
}
