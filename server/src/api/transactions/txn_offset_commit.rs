//! TxnOffsetCommit: stores offsets that take effect when their transaction commits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use spool_coordinators::partition_for;
use spool_coordinators::transactions::{Outcomes, ProducerIdAndEpoch};
use spool_metadata::{Operation, ResourceType};
use spool_protocol::codes::OFFSETS_TOPIC;
use spool_protocol::text;

use crate::api::authorization::{Access, GROUP_DENIED, TRANSACTION_DENIED, Verdict, refuse_topics};
use crate::api::{Api, Context, code_of};
use crate::coordinator::groups;
use crate::coordinator::transactions::admission::{self, Protocol};

const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_ADDING_IMPLICITLY: i16 = 5;

pub struct TxnOffsetCommit;

impl Api for TxnOffsetCommit {
    type Request = TxnOffsetCommitRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, request: &mut TxnOffsetCommitRequest) -> Verdict<TxnOffsetCommitResponse> {
        let overall = (access
            .denies(Operation::Write, ResourceType::TransactionalId, &request.transactional_id)
            .then_some(TRANSACTION_DENIED))
        .or_else(|| access.denies(Operation::Read, ResourceType::Group, &request.group_id).then_some(GROUP_DENIED));
        refuse_topics!(
            access,
            request,
            overall,
            TxnOffsetCommitResponse,
            TxnOffsetCommitResponseTopic,
            TxnOffsetCommitResponsePartition
        )
    }

    async fn handle(cx: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
        let request = Arc::new(request);
        let outcomes = commit(cx, &request).await;
        let overall = code_of(&outcomes);
        let mut codes = outcomes.iter().flatten().map(code_of);
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(codes.next().unwrap_or(overall))
            });
            TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}

async fn commit(cx: &Context, request: &Arc<TxnOffsetCommitRequest>) -> Result<Outcomes, ResponseError> {
    let (coordinators, group_id) = (cx.coordinators(), &request.group_id);
    let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let checked = groups::run(coordinators, group_id, move |groups, _| {
        Ok::<_, ResponseError>(groups.producer_status(producer.id))
    })
    .await?;
    if !checked.is_open_for(producer.epoch) {
        let protocol = Protocol {
            adds_implicitly: cx.version >= FIRST_ADDING_IMPLICITLY,
            knows_abortable: cx.version >= FIRST_WITH_ABORTABLE,
            try_again: ResponseError::CoordinatorLoadInProgress,
        };
        let count = cx.image().topic(OFFSETS_TOPIC).ok_or(ResponseError::NotCoordinator)?.partitions.len();
        let partitions = vec![(text(OFFSETS_TOPIC), partition_for(group_id, count) as i32)];
        let id = &request.transactional_id;
        admission::confirm(coordinators, id, producer, protocol, partitions, checked.coordinator_epoch).await[0]?;
    }
    let sent = request.clone();
    groups::run(coordinators, group_id, move |groups, turn| Ok(groups.commit_in_transaction(turn, &sent, checked)))
        .await
}
