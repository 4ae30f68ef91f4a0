//! JoinGroup: waits until the group's next generation is known.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use spool_coordinators::groups::Reply;

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=9;
const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

pub(super) async fn handle(cx: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group_id, member_id, client) = (request.group_id.clone(), request.member_id.clone(), cx.group_client());
    let reply =
        groups::hold(&cx.shard, &group_id, move |groups, turn, ticket| groups.join(turn, ticket, &client, &request));
    let mut response = match reply.await {
        Ok(Reply::Join(response)) => response,
        Ok(other) => unreachable!("JoinGroup was answered with {other:?}"),
        Err(error) => JoinGroupResponse::default().with_error_code(error.code()).with_member_id(member_id),
    };
    response.protocol_name.take_if(|name| name.is_empty() && cx.version >= FIRST_VERSION_WITH_NULL_PROTOCOL);
    response
}
