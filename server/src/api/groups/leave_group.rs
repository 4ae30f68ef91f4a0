//! LeaveGroup: a member leaves, or an operator removes some.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::groups;

const FIRST_BATCHED_VERSION: i16 = 3;

pub struct LeaveGroup;

impl Api for LeaveGroup {
    type Request = LeaveGroupRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, request: &mut LeaveGroupRequest) -> Verdict<LeaveGroupResponse> {
        let is_denied = access.denies(Operation::Read, ResourceType::Group, &request.group_id);
        refuse_if(is_denied, || LeaveGroupResponse::default().with_error_code(GROUP_DENIED))
    }

    async fn handle(cx: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
        let batched = cx.version >= FIRST_BATCHED_VERSION;
        let leavers =
            if batched { request.members } else { vec![MemberIdentity::default().with_member_id(request.member_id)] };
        let group_id = request.group_id.clone();
        let members = groups::run(cx.coordinators(), &request.group_id, move |groups, turn| {
            let outcomes = groups.leave(turn, &group_id, &leavers)?;
            let members = leavers.into_iter().zip(outcomes).map(|(leaver, outcome)| {
                MemberResponse::default()
                    .with_member_id(leaver.member_id)
                    .with_group_instance_id(leaver.group_instance_id)
                    .with_error_code(code_of(&outcome))
            });
            Ok(members.collect::<Vec<_>>())
        });
        match members.await {
            Ok(members) if batched => LeaveGroupResponse::default().with_members(members),
            Ok(members) => LeaveGroupResponse::default().with_error_code(members[0].error_code),
            failed => LeaveGroupResponse::default().with_error_code(code_of(&failed)),
        }
    }
}
