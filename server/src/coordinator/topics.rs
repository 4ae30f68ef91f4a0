//! Creates the coordinators' topics when they are first needed.

use std::cell::Cell;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use spool_metadata::{Refusal, Topic};
use spool_protocol::codes::{OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};

use crate::replica::Replicas;

thread_local! {
    /// The error that this shard last warned of.
    static WARNED: Cell<i16> = const { Cell::new(0) };
}

pub(crate) async fn offsets_topic(replicas: &Replicas) -> Result<Arc<Topic>, Refusal> {
    let settings = &replicas.settings;
    ensure(replicas, OFFSETS_TOPIC, settings.offsets_topic_num_partitions, settings.offsets_topic_segment_bytes, None)
        .await
}

pub(crate) async fn state_topic(replicas: &Replicas) -> Result<Arc<Topic>, Refusal> {
    let settings = &replicas.settings.transactions;
    ensure(replicas, TRANSACTION_STATE_TOPIC, settings.partitions, settings.segment_bytes, Some(settings.min_isr)).await
}

/// Returns the topic, creating it if needed. The controller picks the replication factor by the topic's name.
async fn ensure(
    replicas: &Replicas,
    name: &str,
    partitions: i32,
    segment_bytes: u64,
    min_isr: Option<usize>,
) -> Result<Arc<Topic>, Refusal> {
    if let Some(topic) = replicas.image().topic(name) {
        return Ok(topic.clone());
    }
    let mut configs = vec![
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", segment_bytes.to_string()),
    ];
    if let Some(min_isr) = min_isr {
        // A coordinator that forgot a decision could commit on some partitions and abort on others.
        configs.push(("unclean.leader.election.enable", "false".to_owned()));
        configs.push(("min.insync.replicas", min_isr.to_string()));
    }
    replicas.controller.ensure_topic(name, partitions, configs).await.map_err(|refusal| {
        // Clients retry silently, so only this warning tells the operator why.
        if WARNED.replace(refusal.code()) != refusal.code() {
            tracing::warn!("cannot create {name} yet: {refusal}");
        }
        Refusal::new(ResponseError::CoordinatorNotAvailable, format!("Cannot create {name}: {refusal}"))
    })
}
