//! ConsumerGroupDescribe: the state and members of groups under the consumer protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use spool_coordinators::groups::{ALL_OPERATIONS, Refusal};

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=1;

pub(super) async fn handle(cx: &Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let mut described = Vec::new();
    for group_id in groups::without_repeats(request.group_ids, |id| id) {
        let id = group_id.clone();
        let group = match groups::run(&cx.shard, &group_id, move |groups, _| groups.describe_consumer(&id)).await {
            Ok(group) if request.include_authorized_operations => group.with_authorized_operations(ALL_OPERATIONS),
            Ok(group) => group,
            Err(Refusal { error, message }) => {
                DescribedGroup::default().with_error_code(error.code()).with_error_message(message)
            }
        };
        described.push(group.with_group_id(group_id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(described)
}
