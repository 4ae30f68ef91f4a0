//! ListGroups: the groups that this broker coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=5;

pub(super) async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut listed = match groups::list(&cx.shard).await {
        Ok(listed) => listed,
        Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
    };
    let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    listed.retain(|group| states(&group.group_state) && types(&group.group_type));
    ListGroupsResponse::default().with_groups(listed)
}

/// An empty filter lets everything pass. Case and surrounding spaces do not count.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: BTreeSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
