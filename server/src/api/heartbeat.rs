//! Heartbeat: keeps a classic member's session alive, and tells it of a rebalance.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Context, code_of};
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=4;

pub(super) async fn handle(cx: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let group_id = request.group_id.clone();
    let outcome = groups::run(&cx.shard, &group_id, move |groups, turn| groups.heartbeat(turn, &request)).await;
    HeartbeatResponse::default().with_error_code(code_of(&outcome))
}
