//! DeleteGroups: removes empty groups together with their offsets.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Context, code_of};
use crate::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=2;

pub(super) async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for group_id in groups::without_repeats(request.groups_names, |id| id) {
        let id = group_id.clone();
        let outcome = groups::run(&cx.shard, &group_id, move |groups, turn| groups.delete(turn, &id)).await;
        results.push(DeletableGroupResult::default().with_group_id(group_id).with_error_code(code_of(&outcome)));
    }
    DeleteGroupsResponse::default().with_results(results)
}
