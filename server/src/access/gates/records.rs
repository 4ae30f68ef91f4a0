//! Gates of the APIs that write, read and look into partitions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use spool_metadata::Operation::{ClusterAction, Delete, Describe, Read, Write};
use spool_metadata::ResourceType::{Topic, TransactionalId};
use spool_protocol::text;

use super::{Access, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, append, message, refuse_if, sift};
use crate::api::Context;

const FIRST_PRODUCE_WITH_TOPIC_IDS: i16 = 13;
const CONSUMER: BrokerId = BrokerId(-1);

/// Takes out the topics that may not be written, and returns what the response must say of them.
pub fn check_produce(cx: &Context, request: &mut ProduceRequest) -> Vec<TopicProduceResponse> {
    let Some(access) = Access::of(cx) else { return Vec::new() };
    // The handler refuses a transactional batch in a request that names no transaction.
    let transaction_denied =
        request.transactional_id.as_ref().is_some_and(|id| access.denies(Write, TransactionalId, id));
    sift(&mut request.topic_data, |topic| {
        let name = match access.version {
            FIRST_PRODUCE_WITH_TOPIC_IDS.. => access.image.topic_by_id(topic.topic_id).map(|known| known.name.as_str()),
            _ => Some(topic.name.as_str()),
        };
        let code = match name {
            _ if transaction_denied => TRANSACTION_DENIED,
            None => ResponseError::UnknownTopicId.code(),
            Some(name) => access.denies(Write, Topic, name).then_some(TOPIC_DENIED)?,
        };
        let partitions = topic.partition_data.iter().map(|data| {
            PartitionProduceResponse::default().with_index(data.index).with_error_code(code).with_base_offset(-1)
        });
        // The name is copied, so that the frame is freed while the reply waits.
        let response = TopicProduceResponse::default().with_name(text(&topic.name)).with_topic_id(topic.topic_id);
        Some(response.with_partition_responses(partitions.collect()))
    })
}

/// The answer to a client that poses as a replica. Topics are checked by the session, whose requests
/// do not repeat them.
pub fn check_fetch(cx: &Context, request: &FetchRequest) -> Option<FetchResponse> {
    let is_consumer = request.replica_id == CONSUMER && request.replica_state.replica_id == CONSUMER;
    if is_consumer || !Access::of(cx)?.denies_on_cluster(ClusterAction) {
        return None;
    }
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let data = PartitionData::default().with_partition_index(asked.partition);
            data.with_error_code(TOPIC_DENIED).with_high_watermark(-1)
        });
        let response = FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
        response.with_partitions(partitions.collect())
    });
    Some(FetchResponse::default().with_responses(topics.collect()))
}

pub(super) fn list_offsets(access: &Access, request: &mut ListOffsetsRequest) -> Verdict<ListOffsetsResponse> {
    let refusal = |topic: &list_offsets_request::ListOffsetsTopic| {
        let denied = ListOffsetsPartitionResponse::default().with_error_code(TOPIC_DENIED);
        let partitions =
            topic.partitions.iter().map(|asked| denied.clone().with_partition_index(asked.partition_index));
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    };
    if request.replica_id != CONSUMER {
        return refuse_if(access.denies_on_cluster(ClusterAction), || {
            ListOffsetsResponse::default().with_topics(request.topics.iter().map(refusal).collect())
        });
    }
    let refusals =
        sift(&mut request.topics, |topic| access.denies(Describe, Topic, &topic.name).then(|| refusal(topic)));
    append(refusals, |response| &mut response.topics)
}

pub(super) fn offset_for_leader_epoch(
    access: &Access,
    request: &mut OffsetForLeaderEpochRequest,
) -> Verdict<OffsetForLeaderEpochResponse> {
    if access.allows_on_cluster(ClusterAction) {
        return Verdict::Pass;
    }
    let refusals = sift(&mut request.topics, |topic| {
        let denied = EpochEndOffset::default().with_error_code(TOPIC_DENIED);
        let partitions = topic.partitions.iter().map(|asked| denied.clone().with_partition(asked.partition));
        access.denies(Describe, Topic, &topic.topic).then(|| {
            OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
        })
    });
    append(refusals, |response| &mut response.topics)
}

pub(super) fn delete(access: &Access, request: &mut DeleteRecordsRequest) -> Verdict<DeleteRecordsResponse> {
    let refusals = sift(&mut request.topics, |topic| {
        let denied = DeleteRecordsPartitionResult::default().with_error_code(TOPIC_DENIED).with_low_watermark(-1);
        let partitions =
            topic.partitions.iter().map(|asked| denied.clone().with_partition_index(asked.partition_index));
        access.denies(Delete, Topic, &topic.name).then(|| {
            DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        })
    });
    append(refusals, |response| &mut response.topics)
}

pub(super) fn describe_producers(
    access: &Access,
    request: &mut DescribeProducersRequest,
) -> Verdict<DescribeProducersResponse> {
    let refusals = sift(&mut request.topics, |topic| {
        let denied =
            PartitionResponse::default().with_error_code(TOPIC_DENIED).with_error_message(message(TOPIC_DENIED));
        let partitions = topic.partition_indexes.iter().map(|&index| denied.clone().with_partition_index(index));
        (access.denies(Read, Topic, &topic.name))
            .then(|| TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect()))
    });
    append(refusals, |response| &mut response.topics)
}
