//! ConsumerGroupHeartbeat: membership under the consumer protocol (KIP-848).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use spool_coordinators::groups::Refusal;

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=1;

pub(super) async fn handle(cx: &Context, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let (group_id, client) = (request.group_id.clone(), cx.group_client());
    let outcome =
        groups::run(&cx.shard, &group_id, move |groups, turn| groups.consumer_heartbeat(turn, &client, &request));
    outcome.await.unwrap_or_else(|Refusal { error, message }| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()).with_error_message(message)
    })
}
