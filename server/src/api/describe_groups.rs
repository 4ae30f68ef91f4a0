//! DescribeGroups: the state and members of classic groups.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use spool_coordinators::groups::{ALL_OPERATIONS, Refusal};

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=6;
/// Before it, an unknown group is described as dead, with no error (KIP-1043).
const FIRST_VERSION_WITH_GROUP_ID_NOT_FOUND: i16 = 6;

pub(super) async fn handle(cx: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut described = Vec::new();
    for group_id in groups::without_repeats(request.groups, |id| id) {
        let id = group_id.clone();
        let outcome = groups::run(&cx.shard, &group_id, move |groups, _| groups.describe_classic(&id)).await;
        let mut group = outcome.unwrap_or_else(|refusal| refused(cx.version, refusal)).with_group_id(group_id);
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ALL_OPERATIONS;
        }
        described.push(group);
    }
    DescribeGroupsResponse::default().with_groups(described)
}

fn refused(version: i16, Refusal { error, message }: Refusal) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    match error {
        ResponseError::GroupIdNotFound if version < FIRST_VERSION_WITH_GROUP_ID_NOT_FOUND => dead,
        ResponseError::GroupIdNotFound => dead.with_error_code(error.code()).with_error_message(message),
        _ => DescribedGroup::default().with_error_code(error.code()),
    }
}
