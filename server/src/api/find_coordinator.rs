//! FindCoordinator: names this broker for every group, once `__consumer_offsets` exists.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use spool_wire::text;

use super::Context;
use crate::groups::{OFFSETS_TOPIC, Refusal};

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=6;
const FIRST_BATCHED_VERSION: i16 = 4;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const SHARE_KEY: i8 = 2;

pub(super) async fn handle(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match prepare(cx, request.key_type).await {
        Ok(()) => Coordinator::default()
            .with_node_id(BrokerId(cx.settings().node_id))
            .with_host(text(&cx.listener().advertised_host))
            .with_port(cx.listener().advertised_port.into())
            .with_error_message(None),
        Err(Refusal { error, message }) => Coordinator::default()
            .with_node_id(BrokerId(-1))
            .with_port(-1)
            .with_error_code(error.code())
            .with_error_message(message),
    };
    if cx.version >= FIRST_BATCHED_VERSION {
        let each = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(each.collect());
    }
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

async fn prepare(cx: &Context, key_type: i8) -> Result<(), Refusal> {
    // An error on which clients try again would have them hang, and hide the message.
    let unsupported = |message: &str| Err(Refusal::new(ResponseError::InvalidRequest, message));
    match key_type {
        GROUP_KEY if cx.image().topic(OFFSETS_TOPIC).is_some() => Ok(()),
        GROUP_KEY => create_offsets_topic(cx).await,
        TRANSACTION_KEY => {
            unsupported("Spool does not support transactions. Remove transactional.id from the producer.")
        }
        SHARE_KEY => unsupported("Spool does not support share groups."),
        _ => unsupported("The coordinator's key type is unknown."),
    }
}

async fn create_offsets_topic(cx: &Context) -> Result<(), Refusal> {
    let settings = cx.settings();
    let configs = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", settings.offsets_topic_segment_bytes.to_string()),
    ];
    let created = cx.controller().ensure_topic(OFFSETS_TOPIC, settings.offsets_topic_num_partitions, configs).await;
    created.map(drop).map_err(|refusal| {
        Refusal::new(
            ResponseError::CoordinatorNotAvailable,
            format!("Cannot create {OFFSETS_TOPIC}: {}", refusal.message),
        )
    })
}
