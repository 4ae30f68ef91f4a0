//! SyncGroup: waits until the leader's assignment is durable.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use spool_coordinators::groups::Reply;

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=5;

pub(super) async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    let group_id = request.group_id.clone();
    match groups::hold(&cx.shard, &group_id, move |groups, turn, ticket| groups.sync(turn, ticket, &request)).await {
        Ok(Reply::Sync(response)) => response,
        Ok(other) => unreachable!("SyncGroup was answered with {other:?}"),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}
