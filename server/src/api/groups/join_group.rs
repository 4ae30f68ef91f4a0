//! JoinGroup: waits until the group's next generation is known.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use spool_coordinators::groups::GroupResponse;
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context};
use crate::coordinator::groups;

const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

pub struct JoinGroup;

impl Api for JoinGroup {
    type Request = JoinGroupRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=9;

    fn authorize(access: &Access, request: &mut JoinGroupRequest) -> Verdict<JoinGroupResponse> {
        let is_denied = access.denies(Operation::Read, ResourceType::Group, &request.group_id);
        refuse_if(is_denied, || JoinGroupResponse::default().with_error_code(GROUP_DENIED))
    }

    async fn handle(cx: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
        let (group_id, member_id, client) = (request.group_id.clone(), request.member_id.clone(), cx.group_client());
        let reply = groups::hold(cx.coordinators(), &group_id, move |groups, turn, ticket| {
            groups.join(turn, ticket, &client, &request)
        });
        let mut response = match reply.await {
            Ok(GroupResponse::Join(response)) => response,
            Ok(other) => unreachable!("JoinGroup was answered with {other:?}"),
            Err(error) => JoinGroupResponse::default().with_error_code(error.code()).with_member_id(member_id),
        };
        response.protocol_name.take_if(|name| name.is_empty() && cx.version >= FIRST_VERSION_WITH_NULL_PROTOCOL);
        response
    }
}
