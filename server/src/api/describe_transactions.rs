//! DescribeTransactions: the state of transactional ids, and the partitions of their open transactions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use spool_coordinators::transactions::Transaction;
use spool_protocol::text;

use super::Context;
use crate::coordinator::transactions;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=0;

pub(super) async fn handle(cx: &Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    // An answer can be far larger than its question, so repeats are dropped.
    let mut seen = BTreeSet::new();
    for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        let described = look_up(cx, &id).await;
        let state = described.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn look_up(cx: &Context, id: &str) -> Result<TransactionState, ResponseError> {
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let wanted = id.to_owned();
    let described = transactions::run(&cx.shard, id, move |coordinator, _| {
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
