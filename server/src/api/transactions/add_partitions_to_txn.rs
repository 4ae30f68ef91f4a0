//! AddPartitionsToTxn: from a producer up to version 3, and from a partition's leader after that (KIP-890).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, CLUSTER_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::transactions;

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_BETWEEN_BROKERS: i16 = 4;

pub struct AddPartitionsToTxn;

impl Api for AddPartitionsToTxn {
    type Request = AddPartitionsToTxnRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    /// One topic that is denied keeps the others out of the transaction too.
    fn authorize(access: &Access, request: &mut AddPartitionsToTxnRequest) -> Verdict<AddPartitionsToTxnResponse> {
        let response = AddPartitionsToTxnResponse::default();
        if access.version >= FIRST_BETWEEN_BROKERS {
            return refuse_if(access.denies_on_cluster(Operation::ClusterAction), || {
                response.with_error_code(CLUSTER_DENIED)
            });
        }
        let topics = &request.v3_and_below_topics;
        let transaction_denied =
            access.denies(Operation::Write, ResourceType::TransactionalId, &request.v3_and_below_transactional_id);
        refuse_if(
            transaction_denied
                || topics.iter().any(|topic| access.denies(Operation::Write, ResourceType::Topic, &topic.name)),
            || {
                let results = topics.iter().map(|topic| {
                    let code = match access.allows(Operation::Write, ResourceType::Topic, &topic.name) {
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
            },
        )
    }

    async fn handle(cx: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
        if cx.version < FIRST_BETWEEN_BROKERS {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(request.v3_and_below_transactional_id)
                .with_producer_id(request.v3_and_below_producer_id)
                .with_producer_epoch(request.v3_and_below_producer_epoch)
                .with_topics(request.v3_and_below_topics);
            return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(add(cx, &asked).await);
        }
        let mut results = Vec::new();
        for asked in request.transactions {
            let result = AddPartitionsToTxnResult::default().with_topic_results(add(cx, &asked).await);
            results.push(result.with_transactional_id(asked.transactional_id));
        }
        AddPartitionsToTxnResponse::default().with_results_by_transaction(results)
    }
}

async fn add(cx: &Context, asked: &AddPartitionsToTxnTransaction) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut outcomes = transactions::enrol(cx.coordinators(), asked.into()).await.into_iter();
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(&number, outcome)| {
            let outcome = outcome.map_err(|error| transactions::for_client(error, cx.version >= FIRST_WITH_FENCED));
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(number)
                .with_partition_error_code(code_of(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
