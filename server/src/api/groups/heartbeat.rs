//! Heartbeat: keeps a classic member's session alive, and tells it of a rebalance.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::groups;

pub struct Heartbeat;

impl Api for Heartbeat {
    type Request = HeartbeatRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    fn authorize(access: &Access, request: &mut HeartbeatRequest) -> Verdict<HeartbeatResponse> {
        let is_denied = access.denies(Operation::Read, ResourceType::Group, &request.group_id);
        refuse_if(is_denied, || HeartbeatResponse::default().with_error_code(GROUP_DENIED))
    }

    async fn handle(cx: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
        let group_id = request.group_id.clone();
        let outcome =
            groups::run(cx.coordinators(), &group_id, move |groups, turn| groups.heartbeat(turn, &request)).await;
        HeartbeatResponse::default().with_error_code(code_of(&outcome))
    }
}
