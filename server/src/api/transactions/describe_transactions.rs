//! DescribeTransactions: the state of transactional ids, and the partitions of their open transactions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{self, TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use spool_coordinators::transactions::Transaction;
use spool_metadata::{Operation, ResourceType};
use spool_protocol::text;

use crate::api::authorization::{Access, TRANSACTION_DENIED, Verdict, amend, sift};
use crate::api::{Api, Context};
use crate::coordinator::transactions;

pub struct DescribeTransactions;

impl Api for DescribeTransactions {
    type Request = DescribeTransactionsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(access: &Access, request: &mut DescribeTransactionsRequest) -> Verdict<DescribeTransactionsResponse> {
        let refusals = sift(&mut request.transactional_ids, |id| {
            let denied =
                describe_transactions_response::TransactionState::default().with_error_code(TRANSACTION_DENIED);
            access
                .denies(Operation::Describe, ResourceType::TransactionalId, id)
                .then(|| denied.with_transactional_id(id.clone()))
        });
        amend(move |access, response: &mut DescribeTransactionsResponse| {
            for state in &mut response.transaction_states {
                state.topics.retain(|topic| access.sees_topic(&topic.topic));
            }
            response.transaction_states.extend(refusals);
        })
    }

    async fn handle(cx: &Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        // A response can be far larger than its request, so repeated ids are dropped.
        let mut seen = BTreeSet::new();
        for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
            let described = look_up(cx, &id).await;
            let state = described.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
            states.push(state.with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }
}

async fn look_up(cx: &Context, id: &str) -> Result<TransactionState, ResponseError> {
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let wanted = id.to_owned();
    let described = transactions::run(cx.coordinators(), id, move |coordinator, _| {
        coordinator.get(&wanted).map(describe).ok_or(ResponseError::TransactionalIdNotFound)
    });
    described.await
}

fn describe(transaction: &Transaction) -> TransactionState {
    let topics = transaction.partitions.iter().map(|(name, partitions)| {
        TopicData::default().with_topic(text(name)).with_partitions(partitions.iter().copied().collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.state().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
