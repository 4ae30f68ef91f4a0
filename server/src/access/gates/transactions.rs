//! Gates of the APIs for producer ids and transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;
use spool_metadata::Operation::{ClusterAction, Describe, IdempotentWrite, Read, Write};
use spool_metadata::ResourceType::{Group, Topic, TransactionalId};

use super::{Access, CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, amend, refuse_if, sift};

/// From this version on, only brokers send AddPartitionsToTxn (KIP-890).
const FIRST_BETWEEN_BROKERS: i16 = 4;

pub(super) fn init_producer_id(
    access: &Access,
    request: &mut InitProducerIdRequest,
) -> Verdict<InitProducerIdResponse> {
    let (denied, code) = match &request.transactional_id {
        Some(id) => (access.denies(Write, TransactionalId, id), TRANSACTION_DENIED),
        // Whoever may write to some topic may do so idempotently (KIP-679).
        None => (!access.allows_on_any(Write, Topic) && access.denies_on_cluster(IdempotentWrite), CLUSTER_DENIED),
    };
    refuse_if(denied, || InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1))
}

/// One topic that is denied keeps the others out of the transaction too.
pub(super) fn add_partitions(
    access: &Access,
    request: &mut AddPartitionsToTxnRequest,
) -> Verdict<AddPartitionsToTxnResponse> {
    let response = AddPartitionsToTxnResponse::default();
    if access.version >= FIRST_BETWEEN_BROKERS {
        return refuse_if(access.denies_on_cluster(ClusterAction), || response.with_error_code(CLUSTER_DENIED));
    }
    let topics = &request.v3_and_below_topics;
    let transaction_denied = access.denies(Write, TransactionalId, &request.v3_and_below_transactional_id);
    refuse_if(transaction_denied || topics.iter().any(|topic| access.denies(Write, Topic, &topic.name)), || {
        let results = topics.iter().map(|topic| {
            let code = match access.allows(Write, Topic, &topic.name) {
                _ if transaction_denied => TRANSACTION_DENIED,
                true => ResponseError::OperationNotAttempted.code(),
                false => TOPIC_DENIED,
            };
            let refused = AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code);
            let partitions = topic.partitions.iter().map(|&index| refused.clone().with_partition_index(index));
            let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
            result.with_results_by_partition(partitions.collect())
        });
        response.with_results_by_topic_v3_and_below(results.collect())
    })
}

pub(super) fn add_offsets(access: &Access, request: &mut AddOffsetsToTxnRequest) -> Verdict<AddOffsetsToTxnResponse> {
    let refusal = |code| AddOffsetsToTxnResponse::default().with_error_code(code);
    if access.denies(Write, TransactionalId, &request.transactional_id) {
        return Verdict::Refuse(refusal(TRANSACTION_DENIED));
    }
    refuse_if(access.denies(Read, Group, &request.group_id), || refusal(GROUP_DENIED))
}

pub(super) fn end(access: &Access, request: &mut EndTxnRequest) -> Verdict<EndTxnResponse> {
    let denied = access.denies(Write, TransactionalId, &request.transactional_id);
    refuse_if(denied, || EndTxnResponse::default().with_error_code(TRANSACTION_DENIED))
}

pub(super) fn write_markers(access: &Access, request: &mut WriteTxnMarkersRequest) -> Verdict<WriteTxnMarkersResponse> {
    refuse_if(access.denies_on_cluster(ClusterAction), || {
        let denied = WritableTxnMarkerPartitionResult::default().with_error_code(CLUSTER_DENIED);
        let markers = request.markers.iter().map(|marker| {
            let topics = marker.topics.iter().map(|topic| {
                let partitions =
                    topic.partition_indexes.iter().map(|&index| denied.clone().with_partition_index(index));
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    })
}

pub(super) fn list(_: &Access, _: &mut ListTransactionsRequest) -> Verdict<ListTransactionsResponse> {
    amend(|access, response: &mut ListTransactionsResponse| {
        response.transaction_states.retain(|state| access.allows(Describe, TransactionalId, &state.transactional_id));
    })
}

pub(super) fn describe(
    access: &Access,
    request: &mut DescribeTransactionsRequest,
) -> Verdict<DescribeTransactionsResponse> {
    let refusals = sift(&mut request.transactional_ids, |id| {
        let denied = describe_transactions_response::TransactionState::default().with_error_code(TRANSACTION_DENIED);
        access.denies(Describe, TransactionalId, id).then(|| denied.with_transactional_id(id.clone()))
    });
    amend(move |access, response: &mut DescribeTransactionsResponse| {
        for state in &mut response.transaction_states {
            state.topics.retain(|topic| access.sees_topic(&topic.topic));
        }
        response.transaction_states.extend(refusals);
    })
}
