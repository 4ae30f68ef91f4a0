//! SyncGroup: waits until the leader's assignment is durable.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use spool_coordinators::groups::GroupResponse;
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context};
use crate::coordinator::groups;

pub struct SyncGroup;

impl Api for SyncGroup {
    type Request = SyncGroupRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, request: &mut SyncGroupRequest) -> Verdict<SyncGroupResponse> {
        let is_denied = access.denies(Operation::Read, ResourceType::Group, &request.group_id);
        refuse_if(is_denied, || SyncGroupResponse::default().with_error_code(GROUP_DENIED))
    }

    async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
        let group_id = request.group_id.clone();
        match groups::hold(cx.coordinators(), &group_id, move |groups, turn, ticket| {
            groups.sync(turn, ticket, &request)
        })
        .await
        {
            Ok(GroupResponse::Sync(response)) => response,
            Ok(other) => unreachable!("SyncGroup was answered with {other:?}"),
            Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
        }
    }
}
