//! What several handlers have in common.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use anyhow::Result;
use futures::FutureExt;
use futures::future::ready;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use spool_engine::PartitionId;
use spool_metadata::{Image, Refusal, check_topic_name, is_internal_topic};
use spool_protocol::{encode_response, text};

use super::PendingResponse;
use crate::transport::Piece;

/// Every operation that applies to a topic, as bits numbered by Kafka's ACL operations. Authorization narrows them.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// The value for authorized operations, which a client gets only by asking.
pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked { operations } else { i32::MIN }
}

pub fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn node_ids(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

pub fn invalid_request(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

/// An outcome's error code and message.
pub fn status<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code(), Some(text(&refusal.message))))
}

/// Why a lookup of this name found no topic.
pub fn no_such_topic(name: &str) -> Refusal {
    check_topic_name(name).err().unwrap_or_else(Refusal::unknown_topic)
}

pub fn locate(image: &Image, name: &str, partition: i32) -> Result<PartitionId, Refusal> {
    let unknown = |message| Refusal::new(ResponseError::UnknownTopicOrPartition, message);
    let topic = image.topic(name).ok_or_else(|| unknown(format!("No such topic as {name:.300}")))?;
    topic.partition(partition).ok_or_else(|| unknown(format!("No such partition as {name}-{partition}")))?;
    Ok(PartitionId { topic: topic.id, partition })
}

/// Rejects internal topics. Deleting one would lose the coordinators' state, and adding partitions would remap its
/// keys.
pub fn require_ordinary_topic(name: &str) -> Result<(), Refusal> {
    if is_internal_topic(name) {
        return Err(invalid_request(format!("{name} holds the broker's own state, and cannot be deleted or grown.")));
    }
    Ok(())
}

/// Keeps the first item for each key, in order. An item whose key was repeated gets INVALID_REQUEST.
pub fn distinct<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K, warning: &str) -> Vec<(T, Result<(), Refusal>)> {
    let mut positions = HashMap::new();
    let mut kept = Vec::new();
    for item in items {
        match positions.entry(key(&item)) {
            Entry::Vacant(position) => {
                position.insert(kept.len());
                kept.push((item, Ok(())));
            }
            Entry::Occupied(position) => kept[*position.get()].1 = Err(invalid_request(warning)),
        }
    }
    kept
}

pub fn reply_now(
    correlation_id: i32,
    version: i16,
    response: &(impl Encodable + HeaderVersion),
) -> Result<PendingResponse> {
    let frame = encode_response(correlation_id, version, response)?;
    Ok(ready(Ok(vec![Piece::Memory(frame)])).boxed_local())
}

/// The wire's code for an outcome.
pub fn code_of<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
